"""A run's report and a study's share one page, which needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence

import jinja2
import numpy as np
from PIL import Image

from vitspur.report.gallery import Gallery
from vitspur.report.sections import Section
from vitspur.report.verdicts import Lead


def frame(
    title: str,
    findings: Sequence[str | None],
    warnings: Sequence[str],
    notes: Sequence[str],
    parts: Sequence[Section],
    pngs: Mapping[str, bytes],
    galleries: Mapping[str, Gallery] | None = None,
    lead: Lead | None = None,
    not_checked: Sequence[str] = (),
    numbers: Mapping[str, int] | None = None,
) -> str:
    """Returns the page's HTML. A `lead` takes its first screen and folds the rest; else the first finding leads.

    The page may be sent to anyone, so it knows the galleries' images only by their `numbers`.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vitspur.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "base64": lambda content: base64.b64encode(content).decode(),
        "jpeg": _jpeg,
    }
    return environment.get_template("page.html").render(
        title=title,
        lead=lead,
        not_checked=not_checked,
        numbers=numbers or {},
        findings=list(filter(None, findings)),
        warnings=warnings,
        notes=notes,
        sections=parts,
        pngs=pngs,
        galleries=galleries or {},
    )


def _jpeg(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
