"""The docs point only at what exists."""

import re

import pytest
from helpers import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "checkpoints/README.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https://)([^)]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchors(target).count(anchor) == 1, link


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]


def test_the_architecture_names_only_modules_that_exist():
    examples = {"checks/margin.py", "checks/properties/flip.py"}
    named = set(re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", prose(ROOT / "docs/architecture.md"))) - examples
    assert len(named) > 30
    outside = {"birds50/", "faces/", "photos/", "mnist/", "celeba/", "lesions/", "xrays/"}  # the test data
    places = [ROOT, ROOT / "vitspur", ROOT / "vitspur/data"]
    assert not [name for name in named - outside if not any((place / name).exists() for place in places)]
