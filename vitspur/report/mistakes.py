"""These galleries show a model's most confident mistakes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from vitspur.analysis.finding import sides
from vitspur.analysis.scored import Scored
from vitspur.data.formats.images import UNREADABLE
from vitspur.data.records import Column, Record
from vitspur.report.gallery import Gallery, Tile, log_confidence, thumbnail

SHOWN, IN_EVIDENCE = 12, 6


def of_group(records: Sequence[Record], scored: Scored, members: np.ndarray, name: str) -> Gallery:
    wrong = np.flatnonzero(members & ~scored.right)
    tiles = _tiles(records, scored, wrong, SHOWN, captions=False)
    return Gallery(f"{_which(scored)} on {name}: {len(tiles)} of {len(wrong):,}, with the prediction", tiles)


def of_effect(records: Sequence[Record], scored: Scored, column: Column, effect: Mapping[str, Any]) -> Gallery:
    """Returns the mistakes that the verdict's effect consists of."""
    has_value, worse = column.codes == column.values.index(effect["value"]), effect["worse"] == "with"
    wrong = ~scored.right & column.known & (has_value == worse)
    if effect["class"] is not None:
        classes = scored.predicted if effect["kind"] == "draws" else scored.labels
        if (narrowed := wrong & (classes == scored.classes.index(effect["class"]))).any():
            wrong = narrowed
    tiles = _tiles(records, scored, np.flatnonzero(wrong), IN_EVIDENCE, captions=True)
    where = f"where the {column.name} is {sides(effect)[effect['worse']]}"
    return Gallery(f"{_which(scored)} {where}: {len(tiles)} of {wrong.sum():,}", tiles)


def _which(scored: Scored) -> str:
    return "The first mistakes" if scored.logits is None else "The most confident mistakes"


def _tiles(records: Sequence[Record], scored: Scored, rows: np.ndarray, count: int, captions: bool) -> list[Tile]:
    if scored.logits is not None and len(rows):
        rows = rows[np.argsort(-log_confidence(scored.logits[rows]), kind="stable")]
    tiles = []
    for row in rows[:count]:
        said = scored.classes[scored.predicted[row]]
        if scored.logits is not None:
            said += f", {special.softmax(scored.logits[row].astype(float))[scored.predicted[row]]:.0%}"
        caption = f"is {scored.classes[scored.labels[row]]}" * captions
        with contextlib.suppress(*UNREADABLE):  # Stored predictions are audited without their images, if need be.
            tiles.append(Tile([thumbnail(records[row].file)], ["says " * captions + said], [records[row].id], caption))
    return tiles
