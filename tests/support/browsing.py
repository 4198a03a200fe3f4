"""Headless Chromium, for the tests of pages."""

import os
import shutil

import pytest

TOO_WIDE = """[...document.querySelectorAll("body *")]
    .filter(node => !node.ownerSVGElement && node.getBoundingClientRect().right > innerWidth)
    .map(node => node.cloneNode().outerHTML)"""
BROWSER = next(filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser():
    if not os.environ.get("GEMMBENCH_NEED_BROWSER"):
        pytest.importorskip("playwright")
        if not BROWSER:
            pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture
def page(browser):
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.on(
        "request", lambda request: request.url.startswith(("file:", "data:")) or trouble.append(request.url)
    )
    yield page
    page.close()
    assert trouble == []


def column(page, title):
    return page.locator(f"#rows td[data-title='{title}']").all_inner_texts()
