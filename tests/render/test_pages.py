"""The report and the dashboard, in headless Chromium."""

import re
import shutil

import pytest

import gemmbench
from browsing import TOO_WIDE, column
from gemmbench import InputError, Problem
from gemmbench.analysis.naming import problem_text
from gemmbench.measure.outcome import Outcome
from gemmbench.plugins.specs import installed
from gemmbench.render.wording import FLAGS
from helpers import ROOT, edit_json, store_run

LABEL = "</script><script>console.error(1)</script><img src=x>=1+1"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder, few = tmp_path_factory.mktemp("report"), Outcome(samples_us=[5.0] * 3)
    winner = Outcome(samples_us=[9.0] * 7, flags=["overlap"], config="block_m=16")
    results = {
        Problem(1, 64, 64): {"a": 100.0, "b": winner},
        Problem(16, 64, 64): {"a": 20.0, "b": "wrong"},
        Problem(2, 64, 64, "fp16", accumulate=True): {"a": few, "b": 5.7},
    }
    run = store_run(folder / "run", results, label=LABEL)
    return run, gemmbench.write_report(run).rename(folder / "alone.html").as_uri()


def test_the_report(page, report):
    page.goto(report[1])
    assert column(page, "problem")[0] == f"{LABEL} 1x64x64 bf16"
    assert ("11.111x" in (text := page.inner_text("#headlines")), "overlap: 1" in text) == (True, True)
    assert "No winner in 1 of 1." in text
    assert column(page, "verdict") == ["", "win", "alone", "", "undecided", "undecided"]
    assert page.locator("#winners a").all_inner_texts() == [
        "M=1\nb\n11.11x\noverlap",
        "M=16\na\nalone",
        "M=2\nundecided\ntoo few samples",
    ]
    assert page.locator(".chart").count() == 4  # curves, bars and two rooflines
    assert page.locator(".chart .title").first.text_content() == LABEL[:28]
    assert "b says no" in page.inner_text("#failures + div")
    page.click("#winners a")
    assert (column(page, "\u00b5s"), page.inner_text("#count")) == (["9.00"], "1 of 6 rows")
    assert page.inner_text("#rows code").startswith("gemmbench run --shape=1x64x64 --dtype=bf16")


def test_the_map_of_winners_keeps_the_built_in_names_whole(page, tmp_path):
    run = store_run(tmp_path, {Problem(1, 64, 64): dict.fromkeys(installed(), 5.0)})
    page.goto(gemmbench.write_report(run).as_uri())
    cell = page.locator(".map a")
    assert "= deepgemm =" in cell.inner_text()
    assert cell.evaluate("a => (a.style.overflowWrap = 'normal') && a.scrollWidth <= a.clientWidth")


def test_the_filter_and_the_order_live_in_the_url(page, report):
    page.goto(report[1])
    page.locator("#filter").press_sequentially("bf16")
    page.click("#rows th:has-text('\u00b5s') button")
    assert column(page, "\u00b5s") == ["9.00", "20.00", "100.0", ""]
    page.click("#rows th:has-text('\u00b5s') button")
    page.reload()
    assert (page.input_value("#filter"), column(page, "\u00b5s")) == ("bf16", ["100.0", "20.00", "9.00", ""])
    page.click("#rows a")
    assert column(page, "\u00b5s") == ["100.0"]
    for _ in range(2):
        page.go_back()
    assert column(page, "\u00b5s") == ["9.00", "20.00", "100.0", ""]
    for _ in range(2):
        page.go_back()
    assert (page.input_value("#filter"), page.inner_text("#count")) == ("", "6 of 6 rows")


TERMS = [
    *[
        "m=1",
        "M=1,2",
        "m=1?",
        "m=[12]",
        "m!=1",
        "dtypes=torch.bfloat16",
        "dtype!=bf*",
        "half",
        "accumulate=yes",
        "out-dtype=half",
    ],
    *["16x64", "m>2", "m>=2", "m<16", "m<=1", "m==16", "m>1.5", "m=1_6", "m=16.0", "m=+2", "count<2"],
    *["m=1, 16", "m = 1 ,2", "m > 1", "m != 1, 2", "dtype=half, bf16"],
]
BAD_TERMS = [
    *["m>ten", "m>", "m=1,", "m=>1", "m>1,2", "m=1.000", "m=016", "m!=x", "dtype>3", "accumulate>0"],
    *["mm>1", ">1", "1<m<9", "constructor=[", "dtype!=fp8,m=1"],
]


def test_the_filter_takes_the_terms_of_the_command_line(page, report):
    run, address = report
    page.goto(address)
    for term in TERMS:
        page.fill("#filter", term)
        assert column(page, "problem") == [problem_text(row) for row in run.filtered(term).rows], term
    for term in BAD_TERMS:
        page.fill("#filter", term)
        with pytest.raises(InputError) as refused:
            run.filtered(term)
        assert column(page, "problem") == []
        assert (
            page.inner_text("#count").partition("; choose")[0] == str(refused.value).partition("; choose")[0]
        )
    for text, count in (("m = 1, 16  dtype = bf16", 4), ("m>1 m<16", 2), ("groups= m>=2", 4)):
        page.fill("#filter", text)
        assert page.inner_text("#count") == f"{count} of 6 rows", text
    for text in ('"says no"', "16x64 WRONG", "block_m=16", "block_m>8", "verdict=win", "flags=overlap"):
        page.fill("#filter", text)
        assert column(page, "provider") == ["b"], text


def test_a_linked_row_survives_sorting_and_a_stale_link_says_so(page, report):
    page.goto(report[1])
    page.click("#winners a")
    page.click("#rows th:has-text('TFLOPS') button")
    assert column(page, "\u00b5s") == ["9.00"]
    page.goto(f"{report[1]}?row=0123456789")
    assert page.inner_text("#count").startswith("The linked row is not on this page")
    page.click("#all")
    assert page.inner_text("#count") == "6 of 6 rows"


def test_back_returns_to_the_rows_that_show_more_had_added(page, tmp_path):
    run = store_run(tmp_path, {Problem(m, 64, 64): dict.fromkeys("abcde", 1.0) for m in range(1, 46)})
    page.goto(gemmbench.write_report(run).as_uri())
    assert len(column(page, "status")) == 200
    page.click("#more")
    page.locator("#rows a").last.click()
    assert len(column(page, "status")) == 1
    page.go_back()
    assert len(column(page, "status")) == 225
    page.wait_for_function(
        "() => document.querySelector('#rows tbody tr:last-child').getBoundingClientRect().top < innerHeight"
    )


@pytest.mark.parametrize("width", [390, 1100, 1600])
def test_no_table_of_a_real_report_hides_a_column(page, tmp_path, width):
    run = gemmbench.load_run(ROOT / "results/reference/quant").filtered("label=down")
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(gemmbench.write_report(run, tmp_path).as_uri())
    hidden = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText)"
    assert page.locator(".scroll").evaluate_all(hidden) == []


def test_the_report_explains_its_flags(page, report):
    page.goto(report[1])
    assert page.inner_text("#flags") == f"overlap (1 row): {FLAGS['overlap']}"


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
    for name in ("other-gpu", "other-rotation", "torn", "no-manifest", "bad-dtype"):
        shutil.copytree(history / "5", history / name)
    edit_json(history / "other-gpu/run.json", lambda m: m["device"].update(name="A <b>card</b>"))
    edit_json(history / "other-rotation/run.json", lambda m: m["settings"].update(rotation_mib=64))
    (history / "torn/run.json").write_text("{")
    (history / "no-manifest/run.json").unlink()
    (history / "bad-dtype/results.csv").write_text(
        (history / "5/results.csv").read_text().replace("bf16", "x")
    )
    site = gemmbench.dashboard(history, tmp_path / "site")
    assert (site.runs, len(site.damaged)) == (11, 3)

    page.goto(site.index.as_uri())
    assert page.locator("section h3").all_inner_texts() == [
        "made-up on NVIDIA H100 80GB HBM3 (rotation_mib 512)",
        "made-up on A <b>card</b>",
        "made-up on NVIDIA H100 80GB HBM3 (rotation_mib 64)",
    ]
    assert page.locator(".open .kind").all_inner_texts() == ["failed", "slower +20.0%"]
    assert page.inner_text(".open a") == f"{LABEL} 1x64x64 bf16, a"
    assert "torn/run.json:1" in page.inner_text("#damaged")
    assert str(tmp_path) not in page.content()

    page.click(".open li:last-child a")
    assert column(page, "what happened") == [
        "Since 2026-01-05 02:00: 10.00 \u2192 12.00 \u00b5s\n"
        "+20.0% on 2026-01-05 02:00: commit: c0ffee4 \u2192 c0ffee5; provider b: 1 \u2192 2\n"
        f"To accept: gemmbench accept DIR --id {site.open[1]['id']}"
    ]
    assert page.locator("#rows .step").count() == 1
    page.hover("#rows svg", position={"x": 5, "y": 20})
    assert page.inner_text("#rows .caption") == "2026-01-01 02:00 c0ffee1: 10 \u00b5s"
    page.click("#all")
    assert (column(page, "verdict"), column(page, "status")) == (["failed", "slower"], ["crashed", "ok"])
    for text, providers in (("c0ffee5", ["b"]), ("says", ["a"]), ("verdict!=failed", ["b"])):
        page.fill("#filter", text)
        assert column(page, "provider") == providers


def test_rows_that_share_a_problem_share_a_line_that_links_to_them_all(page, tmp_path):
    for day, outcome in enumerate([1.0, "unavailable"], 1):
        results = {Problem(m, 64, 64): {"a": 1.0, "b#2": outcome} for m in (1, 2, 3)}
        store_run(tmp_path / "runs" / str(day), results)
    page.goto(gemmbench.dashboard(tmp_path / "runs", tmp_path / "site").index.as_uri())
    assert page.locator(".open a").all_inner_texts() == ["3 rows, b#2"]
    page.click(".open a")
    assert column(page, "verdict") == ["lost"] * 3


COLOURS = """[...document.querySelectorAll("h1, h1 span, a, .quiet, .kind, .bad")]
    .map(node => getComputedStyle(node).color).concat(getComputedStyle(document.body).backgroundColor)"""


def luminance(colour):
    channels = [(int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour)]
    return sum(weight * channel for weight, channel in zip((0.2126, 0.7152, 0.0722), channels, strict=True))


def test_every_page_fits_a_phone_and_reads_in_the_dark(page, report, history, tmp_path):
    site = gemmbench.dashboard(history, tmp_path / "site").index.parent
    page.set_viewport_size({"width": 390, "height": 844})
    for address in [*(path.as_uri() for path in site.glob("*.html")), report[1]]:
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(box => box.open = true)")
        assert page.evaluate(TOO_WIDE) == []
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            *inks, paper = map(luminance, page.evaluate(COLOURS))
            assert (paper < 0.5) == (scheme == "dark")
            assert min((max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) for ink in inks) >= 4.5
    name = "node => getComputedStyle(node, '::before').content"
    assert "TFLOPS" in page.locator("#rows td[data-title=TFLOPS]").first.evaluate(name)


def test_a_page_replaces_only_its_own_kind(history, tmp_path):
    gemmbench.dashboard(history, tmp_path / "site")
    gemmbench.dashboard(history, tmp_path / "site")
    (tmp_path / "index.html").write_text("my home page")
    with pytest.raises(InputError, match="not a gemmbench page"):
        gemmbench.dashboard(history, tmp_path)
    assert (tmp_path / "index.html").read_text() == "my home page"
