"""`report.html`: one page that needs no other file."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from vitspur.report.tables import Table, accuracy_tables


def render(results: Mapping[str, Any], settings: Mapping[str, Any], counts: Table, pngs: Mapping[str, bytes]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vitspur.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    tables: Sequence[Table] = [*reversed(accuracy_tables(results)), counts]
    pictures = {name: base64.b64encode(png).decode() for name, png in pngs.items()}
    return environment.get_template("page.html").render(
        results=results, settings=settings, tables=tables, pictures=pictures
    )
