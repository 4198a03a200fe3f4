"""The report and the dashboard, in headless Chromium."""

import os
import shutil

import pytest

import gemmbench
from gemmbench import InputError, Problem
from helpers import edit_json, store_run

LABEL = "</script><script>console.error(1)</script><img src=x>=1+1"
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


def column(page, index):
    return page.locator(f"#rows tbody td:nth-child({index})").all_inner_texts()


def test_the_report(page, tmp_path):
    results = {Problem(1, 64, 64): {"a": 100.0, "b": 9.0}, Problem(2, 64, 64): {"a": 20.0, "b": "wrong"}}
    moved = tmp_path / "alone.html"
    gemmbench.write_report(store_run(tmp_path / "run", results, label=LABEL)).rename(moved)
    page.goto(moved.as_uri())
    assert column(page, 1)[0] == f"{LABEL} 1x64x64 bf16"
    assert "11.111x" in page.inner_text("#headlines")
    assert page.locator("#winners td").all_inner_texts() == ["b\n11.11x", "a\nalone"]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True, True]
    assert "b says no" in page.inner_text("#failures + table")

    page.click("#rows th:has-text('\u00b5s') button")
    assert column(page, 4) == ["9.00", "20.00", "100.0", ""]
    page.click("#rows th:has-text('\u00b5s') button")
    assert column(page, 4) == ["100.0", "20.00", "9.00", ""]
    page.fill("#filter", "2x64 WRONG")
    assert (column(page, 2), page.inner_text("#count")) == (["b"], "1 of 4 rows")
    page.click("#rows summary")
    assert page.inner_text("#rows code").startswith("gemmbench run --shape=2x64x64 --dtype=bf16")


@pytest.fixture
def history(tmp_path):
    """Provider b slows with its new version on day 5, and a breaks on the last day."""
    for day in range(1, 10):
        store_run(
            tmp_path / "runs" / f"{10 - day}",  # the names say nothing of the order
            {Problem(1, 64, 64): {"a": "crashed" if day == 9 else 10.0, "b": 12.0 if day >= 5 else 10.0}},
            label=LABEL,
            started=f"2026-01-0{day}T02:00:00+00:00",
            git={"commit": f"c0ffee{day}"},
            providers=[
                {"name": "a", "spec": "a", "version": day},
                {"name": "b", "spec": "b", "version": 1 + (day >= 5)},
            ],
        )
    return tmp_path / "runs"


def test_the_dashboard(page, history, tmp_path):
    for name in ("other-gpu", "torn", "no-manifest", "bad-dtype"):
        shutil.copytree(history / "5", history / name)
    edit_json(
        history / "other-gpu/run.json", lambda manifest: manifest["device"].update(name="A <b>card</b>")
    )
    (history / "torn/run.json").write_text("{")
    (history / "no-manifest/run.json").unlink()
    (history / "bad-dtype/results.csv").write_text(
        (history / "5/results.csv").read_text().replace("bf16", "x")
    )
    site = gemmbench.dashboard(history, tmp_path / "site")
    assert (site.runs, len(site.damaged)) == (10, 3)

    page.goto(site.index.as_uri())
    assert page.locator("section h3").all_inner_texts() == [
        "made-up on NVIDIA H100 80GB HBM3",
        "made-up on A <b>card</b>",
    ]
    assert page.locator(".regressions td").all_inner_texts()[:3] == ["broken", f"{LABEL} 1x64x64 bf16", "a"]
    assert "torn/run.json:1" in page.inner_text("#damaged")
    assert str(tmp_path) not in page.content()

    page.click("section a")
    assert (column(page, 2), column(page, 3)) == (["b", "a"], ["ok", "crashed"])
    assert (
        column(page, 7)[0]
        == "+20.0% since 2026-01-05 02:00: commit: c0ffee4 \u2192 c0ffee5; provider b: 1 \u2192 2"
    )
    assert page.locator("#rows .step").count() == 1
    page.hover("#rows svg", position={"x": 355, "y": 20})
    assert page.text_content("#rows svg title") == "2026-01-09 02:00 c0ffee9: 12 \u00b5s"
    page.click("#rows th:has-text('provider') button")
    assert column(page, 2) == ["a", "b"]
    page.fill("#filter", "c0ffee5")
    assert column(page, 2) == ["b"]


def test_a_page_replaces_only_its_own_kind(history, tmp_path):
    gemmbench.dashboard(history, tmp_path / "site")
    gemmbench.dashboard(history, tmp_path / "site")
    (tmp_path / "index.html").write_text("my home page")
    with pytest.raises(InputError, match="not a gemmbench page"):
        gemmbench.dashboard(history, tmp_path)
    assert (tmp_path / "index.html").read_text() == "my home page"
