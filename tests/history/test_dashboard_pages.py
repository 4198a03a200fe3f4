"""The dashboard's stories and commands, in headless Chromium."""

import pytest

import gemmbench
from browsing import TOO_WIDE, column
from histories import Nights, status, steady_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*lacks .* of the rows")  # the nights hold a part of a run


@pytest.fixture
def nights(tmp_path):
    """One row has two steps, and one an accepted failure. Two pairs of a provider's rows have crashed."""
    nights = Nights(tmp_path / "runs", steady_rows(30))
    nights.add(*[1] * 4, *[1.04] * 4)
    nights.rows[1] |= {"status": "oom", "reason": "no room"}
    nights.add(1.352, kernels="a_kernel_with_a_long_name_" * 4)
    gemmbench.accept(nights.root, kind="failed", note="needs <b>80 GiB</b>")
    for index, row in enumerate([row for row in nights.rows if row["provider"] == nights.provider][1:5]):
        row |= {"status": "crashed", "reason": f"cause {'AB'[index % 2]}"}
    nights.add(1.352)
    status(nights)
    return nights


@pytest.mark.parametrize("width", [390, 701, 1024, 1100, 1280, 1400, 1600])
def test_what_happened_is_in_view_at_every_width(page, nights, width):
    page.set_viewport_size({"width": width, "height": 900})
    for path in nights.site.index.parent.glob("*.html"):
        page.goto(path.as_uri())
        assert page.evaluate(TOO_WIDE) == []
        assert page.evaluate(
            "[...document.querySelectorAll('.scroll')].every(b => b.scrollWidth <= b.clientWidth)"
        )


def test_the_list_the_story_and_the_chart_show_the_same_steps(page, nights):
    page.goto(nights.site.index.as_uri())
    item = page.locator(".open li", has_text="slower")
    steps = [line for line in item.inner_text().splitlines() if line.startswith("+")]
    assert [step[:20] for step in steps] == ["+4.0% on 2026-01-05 ", "+30.0% on 2026-01-09"]
    command = item.locator("code").inner_text()
    assert command == next(found["command"] for found in nights.open if found["kind"] == "slower")
    item.locator("a").click()
    (story,) = column(page, "what happened")
    assert [text for text in (*steps, command) if text not in story] == []
    assert page.locator("#rows .step").count() == 2
    assert page.get_attribute("#rows .fit", "d").count("M") == 3


def test_an_accepted_problem_stays_in_view_with_its_note(page, nights):
    page.goto(nights.site.index.as_uri())
    assert "\nNote: needs <b>80 GiB</b>\nTo take back: " in page.inner_text(".accepted-list")
    page.click(".accepted-list a")
    assert column(page, "verdict") == ["accepted"]
    assert nights.site.accepted[0]["command"] in column(page, "what happened")[0]


def test_a_shared_line_opens_only_its_rows_each_with_its_own_command(page, nights):
    page.goto(nights.site.index.as_uri())
    page.locator(".open li", has_text="cause A").locator("a").click()
    commands = [found["command"] for found in nights.open if "cause A" in found["reason"]]
    assert (page.locator("#rows code").all_inner_texts(), len(set(commands))) == (commands, 2)
