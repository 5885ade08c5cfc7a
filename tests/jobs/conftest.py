import pytest
from sites import Site


@pytest.fixture
def site(tmp_path, demo):
    with Site(tmp_path, demo.model) as site:
        yield site
