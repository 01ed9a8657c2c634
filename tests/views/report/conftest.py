import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import unavailable


@pytest.fixture(scope="module")
def tab():
    """A page of Chromium, and its requests and errors. Tests share it, as a new one is slow to start."""
    paths = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (path := next(paths, None)):
        unavailable("no Chromium; run scripts/setup --dev")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])
        page, heard = browser.new_page(offline=True), []
        page.on("request", lambda request: heard.append(request.url))
        page.on("console", lambda message: message.type == "error" and heard.append(message.text))
        page.on("pageerror", lambda error: heard.append(error))
        yield page, heard


@pytest.fixture
def visit(tab):
    """Opens a file, which must ask for nothing else and cause no error."""
    page, heard = tab
    heard.clear()

    def open_(file):
        page.set_viewport_size({"width": 1280, "height": 720})
        page.mouse.move(0, 0)
        page.goto(file.as_uri())
        return page

    yield open_
    assert heard == [page.url]
