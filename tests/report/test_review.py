"""A person reviews an audit on its page, in a real browser, and the review holds for later models."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
import squares
from helpers import refused, results
from squares import BY_GROUND, BY_OBJECT, BY_STICKER

import vitspur
from vitspur.display.gallery import SIDE, Gallery, Tile
from vitspur.display.sections import Section
from vitspur.display.tables import Table
from vitspur.report.page import Known, Page

pytestmark = pytest.mark.usefixtures("colour_patches")

SEARCH = "--config.eval.interventions=concepts", "--config.eval.sample=60"
HOSTILE = "=1+1 </script><img src=x onerror=alert(1)> '$(date)'"


@pytest.fixture
def stickers(here, audit):
    squares.table(here, "sticker")
    squares.onnx_model("old", BY_OBJECT / 4 + BY_STICKER, bias=-6)
    printed, _ = audit("--model=old", "--data=data.csv", *SEARCH, "--fail-on-shortcut")
    assert printed.status == 3
    return here / "audit/report.html"


@pytest.fixture
def opened(browser):
    problems = []

    def call(path, width=1280, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        for event in ("console", "pageerror", "requestfailed", "dialog"):
            page.on(event, lambda what: problems.append(what))
        page.goto(Path(path).resolve().as_uri())
        return page

    yield call
    assert problems == []


def save(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save review.json").press("Enter")
    assert download.value.suggested_filename == "review.json"
    download.value.save_as("review.json")
    return json.loads(Path("review.json").read_text())


def review_of(*cues):
    Path("review.json").write_text(json.dumps({"format": "vitspur review", "format_version": 1, "cues": cues}))
    return "--review=review.json"


@pytest.mark.slow
def test_the_first_screen_decides(stickers, opened, audit):
    page = opened(stickers)
    first_screen = page.inner_text("header")
    assert "Do not rely on this model" in first_screen and f"vitspur {vitspur.__version__}" in first_screen
    assert re.search(r"\d{4}-\d\d-\d\d", first_screen) and "net.onnx" in first_screen and "data.csv" in first_screen
    assert page.inner_text("header code").startswith("vitspur repair --model=old --data=data.csv --config.eval.inter")
    for selector in ("header code", "header .view"):
        box = page.locator(selector).first.bounding_box()
        assert box["y"] + box["height"] <= 800
    listed = {line.split()[0] for line in page.locator(".checklist li").all_inner_texts()}
    assert page.locator(".checklist li").count() == len(results(stickers.parent)["checks"]) and listed == {
        "ran",
        "skipped",
    }

    sound = squares.onnx_model("sound", BY_OBJECT)
    audit(f"--model={sound}", "--data=data.csv", *SEARCH, workdir="cleared")
    audit(f"--model={sound}", "--data=data.csv", "--quick", workdir="unknown")
    looks = [
        opened(f"{name}/report.html").locator(".answer").evaluate("one => getComputedStyle(one).backgroundColor")
        for name in ("audit", "cleared", "unknown")
    ]
    assert len(set(looks)) == 3


def test_a_picture_enlarges_and_flips_by_keyboard(stickers, opened):
    page = opened(stickers)
    small = page.locator("header button.view").nth(1)
    small.focus()
    page.keyboard.press("Enter")
    large = page.locator("#viewer-picture")
    assert large.bounding_box()["width"] > 2 * small.bounding_box()["width"] and page.is_visible("#viewer-region")

    number = re.match(r"Image (\d+), with", page.inner_text("#viewer-title"))[1]
    ids = {
        row["number"]: row["id"] for row in csv.DictReader((stickers.parent / "images.csv").read_text().splitlines())
    }
    (row,) = (
        row
        for row in csv.DictReader(Path("audit/predictions/test.csv").read_text().splitlines())
        if row["id"] == ids[number]
    )
    assert page.inner_text("#viewer-facts").startswith(f"Truth: {row['label']}. Prediction: dog")
    edited = large.get_attribute("src")
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#viewer-title").endswith("the original") and large.get_attribute("src") != edited
    assert f"Prediction: {row['prediction']}" in page.inner_text("#viewer-facts")
    page.keyboard.press("ArrowLeft")
    page.get_by_label("Outline the cue").uncheck()
    assert large.get_attribute("src") == edited and not page.is_visible("#viewer-region")
    page.keyboard.press("Escape")
    assert not page.is_visible("#viewer") and small.evaluate("one => one === document.activeElement")

    page.locator(".cue summary").first.press("Enter")
    assert page.locator(".cue").first.get_by_text("Ordinary examples").is_visible()


@pytest.mark.slow
def test_a_review_goes_from_the_page_to_next_months_model(stickers, opened, audit, command, here):
    page = opened(stickers)
    card = page.locator(".cue").first
    card.get_by_label("Expected").check()
    card.get_by_label("Name").fill(HOSTILE)
    assert [(cue["name"], cue["decision"]) for cue in save(page)["cues"]] == [(HOSTILE, "expected")]

    later = squares.table(here / "later", "sticker", {"val": 81, "train": 150})
    model = squares.onnx_model("newer", BY_OBJECT / 3 + 2 * BY_STICKER, bias=-12)
    flags = f"--model={model}", f"--data={later}", *SEARCH
    assert audit(*flags, "--fail-on-shortcut", workdir="without")[0].status == 3
    printed, found = audit(*flags, "--fail-on-shortcut", "--review=review.json", workdir="with")
    assert printed.status == 0 and "apart from what the review marks as expected" in found["finding"]
    (cue,) = (cue for cue in found["cues"] if cue["name"] == HOSTILE)
    assert (cue["review"], cue["measured"]) == ("expected", "shortcut")
    assert command("repair", *flags, "--review=review.json", "--output=new").status == 4

    page = opened("with/report.html")
    card = page.locator(".cue").first
    assert card.get_by_label("Expected").is_checked() and card.get_by_label("Name").input_value() == HOSTILE
    card.get_by_label("Shortcut").check()
    assert [cue["decision"] for cue in save(page)["cues"]] == ["shortcut"]
    assert audit(*flags, "--fail-on-shortcut", "--review=review.json", workdir="marked")[0].status == 3
    done = command("repair", *flags, "--review=review.json", "--output=new", "--workdir=work", "--fail-on-shortcut")
    assert done.status == 0 and results(here / "work")["repair"]["against"][0] == HOSTILE
    assert opened("work/report.html").inner_text("header").count(HOSTILE) >= 1
    assert not any(
        cell.startswith("=")
        for row in csv.reader(Path("work/training_data/edited.csv").read_text().splitlines())
        for cell in row
    )


def test_a_column_can_be_expected_and_other_decisions_are_kept(here, audit, opened):
    squares.table(here)
    flags = f"--model={squares.onnx_model('old', BY_GROUND)}", "--data=data.csv", "--attribute-column=place", "--quick"
    earlier = {"name": "sky", "decision": "shortcut", "definition": {"kind": "background"}}
    printed, _ = audit(*flags, "--fail-on-shortcut", review_of(earlier))
    assert printed.status == 3 and "“sky” as a shortcut, which could not be tested" in printed.stderr
    page = opened("audit/report.html")
    page.get_by_label("Expected").check()
    assert [cue["name"] for cue in save(page)["cues"]] == ["sky", "place"]
    assert audit(*flags, "--review=review.json")[1]["verdict"] == "none_found"


@pytest.mark.slow
def test_the_page_fits_a_phone_and_prints_whole(stickers, opened, command):
    assert command("repair", "--model=old", "--data=data.csv", *SEARCH, "--output=new", "--workdir=work").status == 0
    for path in (stickers, "work/report.html"):
        page = opened(path, 360, has_touch=True)
        page.locator("header button.view").first.tap()
        assert page.locator("#viewer").bounding_box()["width"] <= 360
        page.get_by_role("button", name="Close").tap()
        page.evaluate("document.querySelectorAll('details').forEach(one => { one.open = true })")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        page = opened(path, 680, java_script_enabled=False)
        assert not page.locator("details table").first.is_visible()
        page.emulate_media(media="print")
        tables = page.locator("table").all()
        assert all(
            table.evaluate("one => one.checkVisibility() && one.getBoundingClientRect().right <= 680")
            for table in tables
        )
        assert page.pdf().count(b"/Type /Page\n") > 2


PATTERN = {"kind": "pattern", "centres": ["ADwAPA=="], "annotator": "colours", "goes_with": "dog"}


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"decision": "fine"}, "cannot be 'fine'"),
        ({"name": "two\x1b[2Jlines"}, "one line of text"),
        ({"name": "x" * 201}, "one line of text"),
        ({"definition": {"kind": "code"}}, "damaged"),
        ({"definition": PATTERN | {"centres": ["not base64"]}}, "damaged"),
        ({"definition": PATTERN | {"centres": [7]}}, "damaged"),
        ({"definition": PATTERN | {"centres": ["AH4Afg=="]}}, "damaged"),
        ({"definition": PATTERN | {"goes_with": "fox"}}, "class fox, which the data lacks"),
        ({"definition": PATTERN}, "defined with other weights"),
        ({"decison": "expected"}, "and nothing else"),
    ],
)
def test_a_bad_review_is_refused(here, audit, change, phrase):
    squares.table(here, counts={"test": 40})
    cue = {"name": "sky", "decision": "expected", "definition": {"kind": "background"}}
    flags = f"--model={squares.onnx_model('old', BY_GROUND)}", "--data=data.csv", *SEARCH
    refused(audit(*flags, review_of(cue | change))[0], "--review", phrase)
    assert not (here / "audit").exists()


def test_a_review_as_an_editor_saves_it(here, audit):
    squares.table(here, counts={"test": 40})
    flags = f"--model={squares.onnx_model('old', BY_GROUND)}", "--data=data.csv", "--attribute-column=place", "--quick"
    cue = {"name": "café", "decision": " Expected", "definition": {"kind": "attribute", "key": "place"}}
    review_of(cue)
    text = json.dumps(json.loads(Path("review.json").read_text()), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        Path("review.json").write_bytes(text.encode(encoding))
        assert "“café”" in audit(*flags, "--review=review.json")[1]["finding"]
    refused(audit(*flags, review_of(cue, cue | {"decision": "shortcut"}))[0], "twice")
    refused(audit(*flags, "--review=old/config.json")[0], "is not a review")
    Path("review.json").write_text(text.replace('"format_version": 1', '"format_version": 2'))
    refused(audit(*flags, "--review=review.json")[0], "newer vitspur")


def test_a_page_with_very_many_pictures_and_rows_stays_under_10_mb():
    noise = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    gallery = Gallery("Noise", [Tile([noise], ["cat"], ["a"])] * 200)
    table = Table("Groups", ["group", "accuracy"], [["x" * 200, "50%"]] * 500)
    sections = [Section("Pictures", pictures=["noise"]), *[Section("Groups", tables=[table])] * 100]
    page = Page("Large", [], [], sections, {}, galleries={"noise": gallery}, images={"a": Known(1, "cat")}).html()
    assert len(page.encode()) < 10_000_000 and page.count('class="view"') == 200
