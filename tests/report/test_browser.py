"""The report in headless Chromium. Screenshots go to out/screenshots."""

import shutil
from pathlib import Path

import pytest

from perturb.cli import main

pytestmark = pytest.mark.browser
SCREENSHOTS = Path(__file__).parents[2] / "out" / "screenshots"
SAMPLES = Path(__file__).parents[1] / "release" / "samples"


@pytest.fixture(scope="module", params=["recorded", "classify", "study", "edits", "check", "paper"])
def report(request, quick_study, awkward_table, tmp_path_factory):
    """Two new reports on a table with awkward names, and the four that the first release saved."""
    kind, out = request.param, tmp_path_factory.mktemp("out")
    tables, options = [str(awkward_table)] * 2, "--errors {}_err --label class --folds 2 --jobs 1"
    commands = {"recorded": quick_study, "classify": ["classify", *tables, *options.split()]}
    command = commands.get(kind, ["report", str(SAMPLES / f"format-1-{kind}.json")])
    assert main([*command, "--out", str(out)]) == 0
    # Alone in a folder, as when it is sent to a colleague.
    return Path(shutil.copy(out / "report.html", tmp_path_factory.mktemp("alone") / f"{kind}.html"))


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "install Chromium, and put it on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def count(page, selector, condition):
    """How many elements `e` meet a condition in JavaScript."""
    return page.locator(selector).evaluate_all(f"all => all.filter(e => {condition}).length")


@pytest.mark.parametrize(("name", "width", "height"), [("phone", 390, 844), ("wide", 1280, 800)])
def test_the_report_is_whole_harmless_and_answers_on_one_screen(
    browser, report, name, width, height
):
    page = browser.new_page(viewport={"width": width, "height": height})
    requests, faults = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.goto(report.as_uri())
    page.screenshot(path=SCREENSHOTS / f"{report.stem}-{name}.png", full_page=True)

    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert not faults
    assert count(page, "img", "e.naturalWidth") == page.locator("img").count() > 1
    summary = page.locator("#summary").bounding_box()
    assert summary["y"] + summary["height"] <= height
    assert page.locator("#summary img").count() == 1
    screens = 10 if report.stem == "study" else 4  # a study of added noise tells its whole chain
    assert page.evaluate("document.documentElement.scrollHeight") < screens * height
    assert count(page, "table", "e.checkVisibility() && e.rows.length > 11") == 0
    if report.stem in ("recorded", "classify"):
        assert "<img src=x onerror=f()>" in page.locator("main").text_content()
    page.locator("details").evaluate_all("all => all.forEach(e => e.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_one_click_opens_any_folded_section(browser, report):
    page = browser.new_page()
    page.goto(report.as_uri())
    for link in page.locator("nav a").all():
        assert count(page, link.get_attribute("href"), "e.checkVisibility()") == 0
        link.click()
        assert count(page, link.get_attribute("href"), "e.checkVisibility()") == 1
    assert (count(page, "math", "e.checkVisibility()") > 0) == (
        report.stem in ("recorded", "study", "paper")
    )
    assert page.locator(".formula code").count() == 0


def test_print_unfolds_everything_and_clips_nothing(browser, report):
    page = browser.new_page(viewport={"width": 718, "height": 1040})  # A4, less its margins
    page.goto(report.as_uri())
    content = "section p, table, img, math"
    assert count(page, content, "!e.checkVisibility()") > 0
    page.emulate_media(media="print")
    assert count(page, content, "!e.checkVisibility()") == 0
    assert count(page, content, "e.getBoundingClientRect().right > innerWidth") == 0
