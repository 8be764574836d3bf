"""The pages in a browser, and hostile names in every output."""

import csv
import re
import shutil
import subprocess

import forked
import numpy as np
import pytest
from helpers import config_flags, logits, predictions, results, save_noise
from markdown_it import MarkdownIt
from matplotlib import mathtext

from vitspur.commands.cli import main
from vitspur.study import latex, table_files
from vitspur.study.tables import StudyTable

CLASSES = ("<script>", "$x_1$ & 50%")
ATTRIBUTES = ("=1+1", '_"><img src=x>')
STUDY = """
from vitspur.config import defaults
from vitspur.study import Study
from vitspur.study import View

def get_config():
    tables = [View(), View("sweep", "By distance", ["worst_group"], "distance")]
    return Study("</title><script>alert(1)</script>", defaults(), seeds=[0], tables=tables)
"""


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A study of one run with every section. Any attempt to set a name as a formula fails it."""
    folder = tmp_path_factory.mktemp("hostile")
    names = [str(save_noise(folder / f'<b>"{number}.png', number)) for number in range(60)]
    tables = {
        "data.csv": [
            ("path", "label", "attribute"),
            *((names[i], CLASSES[i % 2], ATTRIBUTES[i // 2 % 2]) for i in range(60)),
        ],
        "pairs.csv": [("first", "second", "label"), *((names[i], names[i + 2], CLASSES[i % 2]) for i in range(40))],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    for number, name in enumerate(names[:30]):
        save_noise(folder / "masks" / name.rpartition("/")[2], number)
        save_noise(folder / f"ood/{number}.png", 100 + number)
    (folder / "mine.py").write_text(STUDY)
    settings = {
        f"data__{key}": folder / name
        for key, name in (("source", "data.csv"), ("pairs", "pairs.csv"), ("ood", "ood"), ("masks", "masks"))
    }
    settings |= {"data__name": "table", "model__name": "vit_test", "data__image_size": 32, "data__test_share": 0.4}
    settings |= {"train__steps": 8, "train__batch_size": 8, "train__learning_rate": 0.001, "train__epoch_curves": True}
    settings |= {"model__head_init": "uniform", "eval__attention_distances": "0"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forked, "draws", True)
        patch.setattr(
            mathtext.MathTextParser, "parse", lambda _, text, *a, **k: pytest.fail(f"set as a formula: {text}")
        )
        assert (
            main(["study", f"--config={folder / 'mine.py'}", f"--workdir={folder / 'study'}", *config_flags(settings)])
            == 0
        )
    return folder / "study"


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("path", ["runs/vit_test_table_seed0/report.html", "mine.html"])
def test_a_page_stands_alone_and_names_stay_text(hostile, browser, tmp_path, path, width):
    address = shutil.copy(hostile / path, tmp_path / "moved.html").as_uri()
    problems = []
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    for event in ("console", "pageerror", "requestfailed", "dialog"):
        page.on(event, lambda what: problems.append(what))
    page.on("request", lambda request: request.url == address or problems.append(request.url))
    page.goto(address)

    assert problems == []
    assert page.locator("script").count() == 1 and page.locator("b").count() == 0
    assert page.locator("details[open]").count() == 0
    page.evaluate("document.querySelectorAll('details').forEach(one => { one.open = true })")
    assert page.evaluate("document.images.length > 1 && [...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    text = page.inner_text("body")
    found = results(hostile / "runs/vit_test_table_seed0")
    if path == "mine.html":
        assert text.startswith("</title><script>") and found["splits"]["test"]["worst_group_name"] in text
    else:
        assert all(f"{label}/{attribute}" in text for label in CLASSES for attribute in ATTRIBUTES)
        assert " ".join(page.locator("header .warning, .verdict p").all_inner_texts()[::-1]) == found["finding"]
        assert page.locator("section .gallery").count() == 3 and page.locator("header .gallery").count() == 1
        assert str(hostile.parent) not in page.content()


def test_the_worst_groups_mistakes_are_shown_most_confident_first(hostile):
    run = hostile / "runs/vit_test_table_seed0"
    worst = results(run)["splits"]["test"]["worst_group_name"]
    rows = predictions(run)
    margins = dict(zip((row["id"] for row in rows), np.abs(np.diff(logits(run))[:, 0]), strict=True))
    wrong = [
        r["id"]
        for r in rows
        if f"{r['label']}/{r['attribute'].lstrip(chr(39))}" == worst and r["label"] != r["prediction"]
    ]
    section = (run / "report.html").read_text().split("<h2>Mistakes</h2>")[1].split("</section>")[0]
    ids = dict(csv.reader((run / "images.csv").read_text().splitlines()))
    shown = [ids[number] for number in re.findall(r'<img alt="image (\d+)"', section)]
    assert len(shown) > 1 and shown == sorted(wrong, key=margins.get)[::-1]


NAMES = [*CLASSES, *ATTRIBUTES, "[a](b) *c* `d` |e| ~~f~~", r"\input{x} #1 ^ --", "__init__", "vit_b16", "&amp;"]
NASTY = StudyTable("50% & more", ["name", "value"], [[name, "1.0 ± 0.1"] for name in NAMES], [], ["[x] $y$"])


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(table_files.markdown(NASTY))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in cells for child in children} == {"text"}
    assert ["".join(child.content for child in children) for children in cells][3:-1:2] == NAMES


def test_names_stay_text_in_latex_and_csv(hostile, tmp_path):
    text = latex.table(NASTY, "t")
    assert "\n\\textless{}script\\textgreater{} & 1.0 $\\pm$ 0.1 \\\\\n" in text
    assert "\n\\$x\\_1\\$ \\& 50\\% & " in text
    assert r"\textbackslash{}input\{x\} \#1 \textasciicircum{} -{}- &" in text
    worst = results(hostile / "runs/vit_test_table_seed0")["splits"]["test"]["worst_group_name"]
    escaped = r"\textless{}script\textgreater{}/" if worst.startswith("<") else r"\$x\_1\$ \& 50\%/"
    assert escaped in (hostile / "tables/results.tex").read_text()
    table_files.write(NASTY, [{"name": "=1+1", "value": -0.5}], tmp_path, "t")
    assert (tmp_path / "t.csv").read_text() == "name,value\n'=1+1,-0.5\n"


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext")
def test_the_latex_compiles_to_the_names(tmp_path):
    body = latex.table(NASTY, "t")
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, capture_output=True)
    text = subprocess.run(["pdftotext", "t.pdf", "-"], cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert all(piece in text for piece in ("<script>", "1$ & 50%", r"\input{x} #1", "[a](b) *c*"))
