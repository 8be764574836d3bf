"""CVAT for images 1.1 is XML with an element for each image, which holds its tags and its shapes."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from vitspur.data.formats import split_names, tables
from vitspur.data.formats.catalogues import annotations
from vitspur.data.formats.catalogues.annotations import Annotated, Annotations
from vitspur.errors import InputError, first_line

TITLE = "CVAT annotations"
ROOT = re.compile(rb"<annotations[\s>]")
ROOT_WITHIN = 1 << 16  # bytes


def recognises(path: Path) -> bool:
    if path.suffix.lower() != ".xml":
        return False
    with path.open("rb") as file:
        return bool(ROOT.search(file.read(ROOT_WITHIN)))


def read(path: Path) -> Annotations:
    """Tags classify a whole image. Only in a file without any do the shapes give the labels."""
    content = annotations.content(path)
    try:
        root = ElementTree.fromstring(content, forbid_dtd=True)
    except DefusedXmlException:
        raise InputError(f"{path} has a DOCTYPE, whose entities are never expanded. Remove it.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"Cannot read {path} as XML: {first_line(error)}. Export it again.") from None
    images = root.findall("image")
    if not images or not all(image.get("name") for image in images):
        raise InputError(f"{path} does not list images by name. Export it as “CVAT for images”, not for video.")
    marks = "tag[@label]" if root.find("image/tag") is not None else "*[@label]"
    classes = [(name.text or "").strip() for name in root.iterfind("meta/*/labels/label/name")]
    return Annotations([_annotated(image, image.findall(marks)) for image in images], classes)


def _annotated(image: Element, marks: list[Element]) -> Annotated:
    attributes = (
        {tables.heading(attribute.get("name", "")): (attribute.text or "").strip()}
        for mark in marks
        for attribute in mark.iterfind("attribute")
    )
    cells = annotations.shared(attributes) | {tables.heading(name): value for name, value in image.items()}
    subset = image.get("subset", "")
    labels = [mark.attrib["label"].strip() for mark in marks]
    return Annotated(image.attrib["name"], labels, cells, subset if split_names.of(subset) else "")
