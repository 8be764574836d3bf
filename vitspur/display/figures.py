"""What all figures share: colours, legends, labels, and how they are saved."""

import io
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vitspur import files
from vitspur.buckets import Location
from vitspur.display import fonts

BLUE = "#0072b2"
ORANGE = "#d55e00"
MARKERS = "os^Dv<>p"
MAX_CURVES = 8  # With more groups, a figure shows the worst.


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def legend(figure: Figure, handles: Iterable[Any], labels: Iterable[str], title: str = "", below: bool = False) -> None:
    """Adds a legend outside the plots. A dollar sign in a user's name starts no formula."""
    place: dict[str, Any] = {"loc": "outside lower center", "ncols": 2} if below else {"loc": "outside right upper"}
    for text in figure.legend(list(handles), list(labels), title=title, frameon=False, **place).get_texts():
        text.set_parse_math(False)


def short(name: str, limit: int = 36) -> str:
    """Shortens a label that would squeeze the plot. The middle goes, as both class and attribute must show."""
    return fonts.legible(name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}")


def worst(groups: dict[str, Any], limit: int, accuracy: Callable[[Any], float]) -> tuple[str, dict[str, Any]]:
    """Returns a title that says what was left out, and the groups to draw."""
    if len(groups) <= limit:
        return "", groups
    lowest = sorted(groups.items(), key=lambda item: accuracy(item[1]))[:limit]
    return f"worst {limit} of {len(groups):,} groups", dict(lowest)


def render(figure: Figure, file_format: str) -> bytes:
    buffer = io.BytesIO()
    fonts.use_fallbacks(figure)
    # TrueType, as many publishers refuse matplotlib's Type 3 fonts. No date, so that a figure's bytes repeat.
    with matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(buffer, format=file_format, dpi=200, metadata={"CreationDate": None})
    return buffer.getvalue()


def save(figure: Figure, folder: Location, name: str) -> bytes:
    """Writes the figure as PNG and PDF, and returns the PNG."""
    png = render(figure, "png")
    figure.set_layout_engine("none")  # It is laid out now.
    files.write_atomically(folder / f"{name}.png", png)
    files.write_atomically(folder / f"{name}.pdf", render(figure, "pdf"))
    return png


def remove(folder: Location, name: str) -> None:
    for suffix in ("png", "pdf"):
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)
