"""The page in a real browser, alone in its folder and with no network."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from pipeline.evaluation.results import read_evaluation
from pipeline.report.writing import write_report
from tests.support.evaluating import AWKWARD_NAMES, ONLY_ACCURACY, TINY, blotches, evaluated, tiny_study

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")

PIXELS = "canvas => [...canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data]"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, timeout=120_000)


@pytest.fixture
def open_page(browser, tmp_path):
    faults, context = [], browser.new_context(offline=True)
    context.set_default_timeout(120_000)

    def opened(report, width):
        alone = shutil.copyfile(report, tmp_path / "sent.html")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append("a dialog opened"), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url.startswith(("data:", alone.as_uri())) or faults.append(request.url)
        )
        page.goto(alone.as_uri())
        return page

    yield opened
    context.close()
    assert faults == []


def assert_fits(page):
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), "the page scrolls sideways"
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    shrunk = page.eval_on_selector_all(".charts img", "images => images.map(i => i.width / i.getAttribute('width'))")
    assert min(shrunk) > 0.65, "a figure's text is under eight pixels high"


@pytest.mark.parametrize("width", [400, 1400])
def test_the_page_fits_and_names_stay_text(awkward, open_page, width):
    page = open_page(awkward / "results/report.html", width)
    assert page.locator("#findings table:visible").count() == 2 and page.locator("#answers tbody tr").count() == 5
    assert_fits(page)
    assert page.eval_on_selector_all(".scroll:not(.long)", "all => all.every(e => e.scrollHeight < e.clientHeight + 2)")
    assert page.locator("#table-classes tbody th").all_inner_texts() == AWKWARD_NAMES
    assert page.locator("#slider option").all_inner_texts() == AWKWARD_NAMES[:1]
    assert set(AWKWARD_NAMES) <= set(page.locator(".heat span").all_inner_texts())
    assert page.locator("section").first.get_attribute("id") == "findings"
    assert page.locator("section").last.get_attribute("id") == "provenance"
    assert "not applicable: has no capsules" in page.locator("#table-routing").inner_text()


def test_the_slider_shows_what_the_decoder_drew(awkward, open_page):
    drawn = read_evaluation(awkward / "evaluation").variants[0].best.answers["reconstruction"].arrays["perturbed"]
    page = open_page(awkward / "results/report.html", 1400)

    def shown():
        return np.reshape(page.eval_on_selector("#slider canvas", PIXELS), (20, 20, 4))[..., 0]

    assert np.array_equal(shown(), drawn[0, 0, 5, 0])
    page.locator("input[name=dimension]").press("ArrowRight")
    page.locator("input[name=offset]").press("End")
    assert not np.array_equal(drawn[0, 1, 10], drawn[0, 0, 5])
    assert np.array_equal(shown(), drawn[0, 1, 10, 0])
    assert page.locator("output[name=offset]").inner_text() == "+0.25"


def test_the_sliders_have_names_and_match_the_picture_after_going_back(awkward, open_page):
    page = open_page(awkward / "results/report.html", 1400)

    def state():
        controls = page.eval_on_selector_all(".widget :is(input, select)", "all => all.map(each => each.value)")
        return controls, page.eval_on_selector("#slider canvas", PIXELS), page.locator(".heat").inner_html()

    first = state()
    page.get_by_role("slider", name="Dimension").press("ArrowRight")
    page.get_by_role("slider", name="Moved by").press("End")
    page.locator("#couplings select").select_option(index=1)
    moved = state()
    page.goto("data:text/html,elsewhere")
    page.go_back()
    assert first != moved and state() in (first, moved)


def test_the_couplings_follow_the_chosen_model_and_image(awkward, open_page):
    couplings = read_evaluation(awkward / "evaluation").variants[1].best.answers["routing"].arrays["couplings"]
    page = open_page(awkward / "results/report.html", 1400)
    page.locator("#couplings select").select_option(index=1)
    page.locator("#couplings button").nth(2).click()
    shades = page.eval_on_selector_all(".heat i", "cells => cells.map(cell => Number(cell.style.opacity))")
    assert couplings.min() + np.array(shades) * np.ptp(couplings) == pytest.approx(couplings[2].ravel(), abs=1e-3)


@pytest.mark.slow
def test_a_hundred_classes_of_oblong_colour_images(tmp_path, open_page):
    names = [f"a fairly long name of class {number}" for number in range(100)]
    evaluation = evaluated(tmp_path, tiny_study(TINY, [0]), blotches(names, (3, 20, 28), each=8))
    _, report = write_report([evaluation], tmp_path / "results")
    for width in (400, 1400):
        page = open_page(report, width)
        assert_fits(page)
        assert page.locator("#table-classes tbody tr").count() == 100


def test_the_first_screen_marks_the_best_row_and_explains_its_terms(tmp_path, open_page):
    ablations = {"pruning": {"variant": "orthcaps_s", "grid": {"options.prune_threshold": ["off", 0.7]}}}
    planned = {"comparisons": {"pruning": {"variants": "pruning/θ=0.7", "baseline": "pruning/θ=off"}}}
    variants = {"orthcaps_s": TINY["orthcaps_s"], "cnn": TINY["cnn"] | {"recipe": {"epochs": 8}}}
    study = tiny_study(variants, [0], ablations=ablations, evaluate=ONLY_ACCURACY | planned)
    evaluation = evaluated(tmp_path, study, blotches(list("abcd")))
    page = open_page(write_report([evaluation], tmp_path / "results")[1], 1400)
    best = max(evaluation.variants, key=lambda group: group.mean("accuracy", "accuracy"))
    assert page.locator(".highest th").all_inner_texts() == [f"{best.name} highest"]
    text = page.locator("#findings").inner_text()
    assert "that of orthcaps_s with “θ=off”" in text and "θ is the threshold" in text and "not to matter: ±1 " in text
