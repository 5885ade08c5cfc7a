import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from helpers import free_port, listening, needs, until

USER, PASSWORD, TOKEN = "lead@example.com", "only-for-this-test", "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    """A real Label Studio on the loopback address, which reports to nobody."""
    program = Path(__file__).parents[2] / ".label-studio" / "bin" / "label-studio"
    needs(program.exists(), "Label Studio is not installed; make test-tools installs it")
    folder, port = tmp_path_factory.mktemp("studio"), free_port()
    quiet = {"COLLECT_ANALYTICS": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": "", "LATEST_VERSION_CHECK": "false"}
    local = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}
    places = dict.fromkeys(
        ("LABEL_STUDIO_BASE_DATA_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), str(folder)
    )
    command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--port", str(port)]
    command += ["--username", USER, "--password", PASSWORD, "--user-token", TOKEN, "--enable-legacy-api-token"]
    url = f"http://127.0.0.1:{port}"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=os.environ | quiet | local | places, stdout=log, stderr=log) as process,
        httpx.Client(base_url=f"{url}/api", headers={"Authorization": f"Token {TOKEN}"}, timeout=120) as http,
    ):

        def api(method, route, **parts):
            reply = http.request(method, route, **parts)
            assert reply.is_success, reply.text
            return reply.json()

        def wait():
            until(lambda: listening(port) or process.poll() is not None, 400)
            assert process.poll() is None, (folder / "log").read_text()

        try:
            yield SimpleNamespace(url=url, api=api, wait=wait, token=TOKEN, user=USER, password=PASSWORD)
        finally:
            process.terminate()
