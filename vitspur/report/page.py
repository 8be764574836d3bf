"""A run's report, an audit's and a study's share one page, which needs no other file."""

import base64
import dataclasses
import datetime
import functools
import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

import vitspur
from vitspur.display.gallery import SIDE, Gallery, outline
from vitspur.display.sections import Section
from vitspur.display.tables import abridged
from vitspur.report import glossary
from vitspur.report.cards import Card
from vitspur.report.checklist import Item
from vitspur.report.lead import Lead

MOST_BYTES = 9_500_000  # so that it can be sent by mail


class Detail(NamedTuple):
    side: int  # of a picture, in pixels
    plot_width: int | None
    rows: int | None  # of a table


# The page takes the first with which it is small enough.
DETAILS = (Detail(SIDE, None, None), Detail(192, 900, 100), Detail(112, 600, 20), Detail(64, 400, 6))


class Known(NamedTuple):
    """Holds all that the page says of an image. It may be sent to anyone, so that is no id."""

    number: int
    truth: str


@dataclasses.dataclass(frozen=True)
class Page:
    title: str
    summary: Sequence[str]  # without a `lead`, the first of these leads
    warnings: Sequence[str]
    sections: Sequence[Section]
    pngs: Mapping[str, bytes]
    notes: Sequence[str] = ()
    lead: Lead | None = None  # It takes the first screen, and the sections fold away.
    facts: Mapping[str, str] = dataclasses.field(default_factory=dict)  # below the title
    cards: Sequence[Card] = ()
    review: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # to which the cards add
    checklist: Sequence[Item] = ()
    galleries: Mapping[str, Gallery] = dataclasses.field(default_factory=dict)
    images: Mapping[str, Known] = dataclasses.field(default_factory=dict)  # by id

    def html(self) -> str:
        for detail in DETAILS:
            page = self._render(detail)
            if len(page.encode(errors="replace")) <= MOST_BYTES:
                break
        return page

    def _render(self, detail: Detail) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("vitspur.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        environment.filters["picture"] = functools.partial(_picture, side=detail.side)
        environment.filters["region"] = _region
        environment.filters["plot"] = functools.partial(_plot, width=detail.plot_width)
        environment.filters["shortened"] = functools.partial(abridged, limit=detail.rows)
        script = _own_file("page.js")
        values = vars(self) | {
            "facts": {
                **self.facts,
                "Date": datetime.date.today().isoformat(),
                "Made by": f"vitspur {vitspur.__version__}",
            },
            "on_cards": {card.gallery_name for card in self.cards if card.gallery},
            "style": _own_file("page.css"),
            "blank": _address(Image.new("1", (1, 1)), "gif"),
            "script": script,
            "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        }
        body = environment.get_template("body.html").render(values)
        terms = glossary.used_in(re.sub("<[^>]*>", " ", body))
        return environment.get_template("page.html").render(values, body=body, terms=terms)


def _own_file(name: str) -> str:
    return resources.files("vitspur.report").joinpath(name).read_text("utf-8")


def _address(image: Image.Image, kind: str, **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _picture(pixels: np.ndarray, side: int) -> str:
    return _address(Image.fromarray(pixels).resize((side, side), Image.Resampling.LANCZOS), "jpeg", quality=80)


def _region(inside: np.ndarray) -> str:
    return _address(Image.fromarray(outline(inside)).quantize(4), "png")


def _plot(png: bytes, width: int | None) -> str:
    if width is None:
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.thumbnail((width, 4 * width))
    return _address(image.quantize(64), "png")
