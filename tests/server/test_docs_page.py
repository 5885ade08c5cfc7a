import numpy as np
import pytest
from playwright.sync_api import expect

from helpers import npy


@pytest.mark.parametrize("route", ["/refine", "/detect"])
def test_the_examples_are_accepted(http, route):
    content = http.get("/openapi.json").json()["paths"][route]["post"]["requestBody"]["content"]
    fields = content["multipart/form-data"]["schema"]["properties"]["request"]["default"]

    assert http.post(route, json=content["application/json"]["example"]).status_code == 200
    assert http.post(route, files={"features": npy(np.zeros((9, 16)))}, data={"request": fields}).status_code == 200


def test_try_it_out_works_in_a_browser_without_the_internet(url, page):
    page.goto(f"{url}/docs")
    page.get_by_text("/refine", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response(f"{url}/refine") as reply:
        page.get_by_role("button", name="Execute").click()

    assert reply.value.json()["segments"][0]["id"] == "a"
    expect(page.locator(".errors-wrapper")).to_have_count(0)
    assert page.elsewhere == []
