"""A run's report, an audit's and a study's share one page, which needs no other file."""

import base64
import dataclasses
import io
from collections.abc import Mapping, Sequence

import jinja2
import numpy as np
from PIL import Image

from vitspur.display.gallery import Gallery
from vitspur.display.sections import Section
from vitspur.report.lead import Lead


@dataclasses.dataclass(frozen=True)
class Page:
    title: str
    summary: Sequence[str]  # without a `lead`, the first of these leads
    warnings: Sequence[str]
    sections: Sequence[Section]
    pngs: Mapping[str, bytes]
    notes: Sequence[str] = ()
    lead: Lead | None = None  # It takes the first screen, and the sections fold away.
    galleries: Mapping[str, Gallery] = dataclasses.field(default_factory=dict)
    # The page may be sent to anyone, so it knows the galleries' images only by these.
    numbers: Mapping[str, int] = dataclasses.field(default_factory=dict)

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("vitspur.report", "."),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        environment.filters["jpeg"] = _jpeg
        return environment.get_template("page.html").render(vars(self))


def _jpeg(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
