"""Pages full of awkward names, in a real browser."""

import os
import shutil

import pytest
from choosing_data.worlds import CANDIDATES, near, network
from playwright.sync_api import sync_playwright
from report.pages import AWKWARD, Page, awkward_run

import neural_coherence as nc

pytestmark = pytest.mark.filterwarnings("error")

LAPTOP, PHONE = 1280, 340
# How far any label sticks out of its figure, in the fonts that the browser really uses.
OVERHANG = """svg => {
    const root = new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;
    const frame = document.body.appendChild(root).getBoundingClientRect();
    const boxes = [...root.querySelectorAll("text")].map(text => text.getBoundingClientRect());
    root.remove();
    return Math.max(...boxes.flatMap(box => [frame.left - box.left, box.right - frame.right]));
}"""


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("NCOH_REQUIRE_BROWSER") else pytest.skip)("No Chromium is on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    candidates = {AWKWARD[1]: CANDIDATES["low"], AWKWARD[3]: CANDIDATES["high"]}
    targets = {AWKWARD[0]: near("low"), AWKWARD[4]: near("high")}
    models = {name: network() for name in candidates}
    picks = nc.select_dataset(models, candidates, targets=targets, method="paper", log=None)
    return {
        "checkpoints": nc.report(awkward_run(), folder / "checkpoints.html"),
        "datasets": nc.report(picks, folder / "datasets.html", examples=targets),
    }


@pytest.mark.parametrize("width", [LAPTOP, PHONE])
@pytest.mark.parametrize("kind", ["checkpoints", "datasets"])
def test_the_page_fits_fetches_nothing_and_runs_nothing(browser, reports, kind, width):
    tab, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}), [], []
    tab.on("request", lambda request: requests.append(request.url))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.goto(reports[kind].as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [reports[kind].as_uri()]
    assert tab.evaluate("document.querySelectorAll('details[open]').length") == 0
    for summary in tab.locator("summary").all():
        summary.click()
    assert not complaints and tab.evaluate("[window.ran, document.scripts.length]") == [None, 0]
    assert AWKWARD[0] in tab.inner_text("main")
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    sizes = tab.evaluate("[...document.images].map(image => image.naturalWidth && image.width)")
    assert len(sizes) >= 6 and min(sizes) >= 300


def test_the_policy_would_stop_a_script_that_got_in(browser, reports, tmp_path):
    path = tmp_path / "changed.html"
    path.write_text(reports["checkpoints"].read_text().replace("<main>", f"<main>{AWKWARD[0]}"))
    (tab := browser.new_page()).goto(path.as_uri())
    assert tab.evaluate("[window.ran, document.scripts.length]") == [None, 1]


def test_labels_are_literal_and_stay_inside_their_figures(browser, reports):
    checkpoints, datasets = map(Page, reports.values())
    assert {AWKWARD[1], AWKWARD[2], AWKWARD[5]} <= set(checkpoints.labels("spread"))
    assert f"for {AWKWARD[1]}" in datasets.labels("layers-1")
    tab = browser.new_page()
    for name, svg in (checkpoints.figures | datasets.figures).items():
        assert tab.evaluate(OVERHANG, svg.decode()) <= 1, name
