"""A report may be sent to anyone, and must be legible to them."""

import csv
import re
import warnings
from pathlib import Path

import pets
import pytest
from helpers import save_pixels

from vitspur.checks.groups import plots
from vitspur.display import figures, fonts


def text_of(report):
    return re.sub(r"base64,[\w+/=]+", "", Path(report).read_text())


@pytest.fixture
def ward(here):
    """Every name and id holds SECRET. A patient is in two splits, and some files are masks or have no label."""
    rows = []
    for number in range(60):
        label = ("cat", "dog")[number % 2]
        patient = f"SECRET{number // 4}"
        path = save_pixels(
            here / "SECRET_ward" / patient / f"SECRET_{number}.png", pets.pixels(pets.COLOURS[label], number)
        )
        rows.append({"path": path, "label": label, "mrn": patient, "split": "test" if number < 30 else "train"})
    for name in ("SECRET_0_mask.png", "SECRET_unlisted.png"):
        save_pixels(here / "SECRET_ward/SECRET0" / name, pets.pixels((9, 9, 9), 0))
    return pets.write_csv("SECRET_ward/data.csv", rows)


def test_an_audits_report_names_no_image_unit_or_folder(audit, ward, here):
    Path("SECRET_models").mkdir()
    model = pets.model(f"{pets.BY_COLOUR} + [[0, 3.0]]", name="SECRET_models/model.py")
    flags = "--attribute-column=mrn", "--unit-column=mrn", "--keep=mrn!=SECRET3"
    assert audit(f"--data={ward}", model, *flags)[0].status == 0
    page = text_of("audit/report.html")
    assert "secret" not in page.lower() and str(here) not in page and "mrn #1" in page
    numbered = {row["number"]: row["id"] for row in csv.DictReader(Path("audit/images.csv").read_text().splitlines())}
    shown = set(re.findall(r'alt="image (\d+)"', page))
    assert shown and all(Path(numbered[number]).is_file() for number in shown)


def test_a_runs_report_does_not_either(command, ward, here):
    ward.parent.rename("data")
    table = Path("data/data.csv")
    table.write_text(table.read_text().replace("SECRET_ward", "data"))
    printed = command(*pets.TRAIN, f"--config.data.source={here / 'data'}", "--workdir=run")
    assert printed.status == 0 and "share their mrn" in printed.stderr and "masks of other" in printed.stderr
    page = text_of("run/report.html")
    assert "secret" not in page.lower() and str(here) not in page
    assert Path("run/images.csv").read_text().startswith("number,id\n1,")


@pytest.mark.parametrize("name", ["猫", "いぬ", "고양이", "\U00013000"])
def test_no_name_is_drawn_as_boxes(name):
    group = {"count": 2, "accuracy": 0.5, "interval": [0, 1]}
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        for file_format in ("png", "pdf"):
            figure = plots.group_accuracy({"groups": {name: group}, "worst_group_name": name}, "test")
            figures.render(figure, file_format)
    assert figure.axes[0].get_yticklabels()[0].get_text().startswith((name, f"U+{ord(name[0]):04X}"))


def test_a_letter_that_the_default_font_lacks_comes_from_another():
    assert fonts.legible("a\u210a") == "a\u210a"  # A script g, which matplotlib's STIX fonts have.
