"""Pages that need no other file: a run's `report.html`, and the frame that a study's shares."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from vitspur.report import repairs, sections
from vitspur.report.gallery import Gallery
from vitspur.report.sections import Section
from vitspur.report.tables import Table, accuracy_tables


def render(
    results: Mapping[str, Any],
    settings: Mapping[str, Any],
    counts: Table,
    pngs: Mapping[str, bytes],
    galleries: Mapping[str, Gallery] | None = None,
) -> str:
    analyses = [*sections.analyses(results), *repairs.sections(results)]
    no_mistakes = not (galleries or {}).get("mistakes") and results["splits"]
    listed: list[Sequence[str]] = [[key, str(value)] for key, value in settings.items() if value != ""]
    parts = [
        Section("Groups", pictures=["groups"], tables=accuracy_tables(results)[::-1]),
        Section("Curves", pictures=["curves", "epochs"]),
        Section("Mistakes", pictures=["mistakes"], notes=["The worst group has none."] if no_mistakes else []),
        *analyses,
        *([Section("Skipped", notes=reasons)] if (reasons := sections.skipped(results)) else []),
        Section("Data", tables=[counts]),
        Section("Settings", tables=[Table("", ["key", "value"], listed, [])]),
    ]
    findings = [results["finding"], *(section.finding for section in analyses)]
    title = f"{settings['model.name']} on {settings['data.name']}"
    return frame(title, findings, results["warnings"], results["notes"], parts, pngs, galleries)


def frame(
    title: str,
    findings: Sequence[str | None],
    warnings: Sequence[str],
    notes: Sequence[str],
    parts: Sequence[Section],
    pngs: Mapping[str, bytes],
    galleries: Mapping[str, Gallery] | None = None,
) -> str:
    """The first finding is the headline."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vitspur.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"base64": lambda content: base64.b64encode(content).decode(), "jpeg": _jpeg}
    return environment.get_template("page.html").render(
        title=title,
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
