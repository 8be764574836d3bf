"""These galleries show a model's most confident mistakes."""

import contextlib
from collections.abc import Sequence

import numpy as np
from scipy import special

from vitspur.checks.groups.sentences import Effect, value_on
from vitspur.data.formats.images import UNREADABLE
from vitspur.data.records import Column, Record
from vitspur.display.gallery import Gallery, Tile, log_confidence, thumbnail
from vitspur.stats.scored import Scored

OF_A_GROUP = 12
OF_AN_EFFECT = 6


def of_group(records: Sequence[Record], scored: Scored, members: np.ndarray, name: str) -> Gallery:
    wrong = members & ~scored.right
    tiles = _tiles(records, scored, _most_confident(scored, wrong)[:OF_A_GROUP], with_class=False)
    return Gallery(f"{_which(scored)} on {name}: {len(tiles)} of {wrong.sum():,}, with the prediction", tiles)


def of_effect(records: Sequence[Record], scored: Scored, column: Column, effect: Effect) -> Gallery:
    """Returns the mistakes that an attribute's effect consists of."""
    has_value = column.codes == column.values.index(effect["value"])
    on_the_worse_side = has_value if effect["worse"] == "with" else ~has_value
    wrong = ~scored.right & column.known & on_the_worse_side
    if effect["class"] is not None:
        classes = scored.predicted if effect["kind"] == "draws" else scored.labels
        of_the_class = wrong & (classes == scored.classes.index(effect["class"]))
        if of_the_class.any():
            wrong = of_the_class
    tiles = _tiles(records, scored, _most_confident(scored, wrong)[:OF_AN_EFFECT], with_class=True)
    where = f"where the {column.name} is {value_on(effect, effect['worse'])}"
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(column.known & on_the_worse_side))[:OF_AN_EFFECT]
    ordinary = _tiles(records, scored, drawn, with_class=True)
    return Gallery(
        f"{_which(scored)} {where}: {len(tiles)} of {wrong.sum():,}, with the prediction", tiles, ordinary=ordinary
    )


def _which(scored: Scored) -> str:
    return "The first mistakes" if scored.logits is None else "The most confident mistakes"


def _most_confident(scored: Scored, wrong: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(wrong)
    if scored.logits is None or not len(rows):
        return rows
    return rows[np.argsort(-log_confidence(scored.logits[rows]), kind="stable")]


def _tiles(records: Sequence[Record], scored: Scored, rows: np.ndarray, with_class: bool) -> list[Tile]:
    tiles = []
    for row in rows:
        answer = scored.classes[scored.predicted[row]]
        if scored.logits is not None:
            answer += f", {special.softmax(scored.logits[row].astype(float))[scored.predicted[row]]:.0%}"
        caption = ""
        if with_class:
            caption = f"is {scored.classes[scored.labels[row]]}"
        with contextlib.suppress(*UNREADABLE):  # Stored predictions are audited without their images, if need be.
            tiles.append(Tile([thumbnail(records[row].file)], [answer], [records[row].id], caption))
    return tiles
