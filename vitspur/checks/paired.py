"""Every intervention ends the same way: the model answers two versions of each image, and the answers are paired."""

import dataclasses
import json
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vitspur.checks.context import Context
from vitspur.checks.edits import EditedImages
from vitspur.data.formats import tables
from vitspur.display.gallery import Gallery, Tile, answer, difference, thumbnail
from vitspur.stats.gaps import Gap, Paired
from vitspur.stats.scored import Scored, units_of

SHOWN = 6


class Version(NamedTuple):
    images: EditedImages
    logits: np.ndarray


@dataclasses.dataclass(frozen=True)
class EditedPairs:
    control: Version
    edited: Version
    answers: Paired


def predict(context: Context, images: EditedImages, earlier: Version | None = None) -> Version:
    """The images may begin with those of an `earlier` round, which are not shown to the model again."""
    done = len(earlier.logits) if earlier else 0
    new = images.after(done)
    if "features" not in context.classifier.lacks:
        context.classifier.expect(new, "features")  # Such a pass is cached.
    logits = context.classifier.logits(new)
    return Version(images, np.concatenate([earlier.logits, logits]) if earlier else logits)


def predict_both(
    context: Context, control_images: EditedImages, edited_images: EditedImages, earlier: EditedPairs | None = None
) -> EditedPairs:
    control = predict(context, control_images, earlier.control if earlier else None)
    edited = predict(context, edited_images, earlier.edited if earlier else None)
    units = units_of(control_images.records)
    scored = Scored(context.classes, control_images.labels, control.logits.argmax(axis=1), units=units)
    return EditedPairs(control, edited, Paired(scored, edited.logits.argmax(axis=1)))


def further_rows(context: Context, labels: Sequence[int], used: Container[int]) -> list[int]:
    """Returns more images of these classes, by their rows in `context.all_images()`: as many as a sample, at most."""
    images, _ = context.all_images()
    rows = np.flatnonzero(np.isin(images.labels, labels)).tolist()
    return [row for row in rows if row not in used][: context.settings.sample]


def gap_record(gap: Gap, before: str, after: str) -> dict[str, Any]:
    """Returns a gap for the results, with its two accuracies under these keys."""
    return {"count": gap.images, before: gap.before, after: gap.after, "gap": gap.size, "interval": gap.interval}


def flipped_gallery(
    context: Context, title: str, pairs: EditedPairs, ordered: Paired, roles: tuple[str, str]
) -> Gallery:
    """Shows the first pairs that are right in the control of `ordered` and wrong after, the right version first."""
    flipped = np.flatnonzero(ordered.control.right & ~ordered.right_when_edited)
    by_class = [flipped[ordered.labels[flipped] == label] for label in np.unique(ordered.labels[flipped])]
    in_turn = sorted((turn, int(row)) for rows in by_class for turn, row in enumerate(rows))
    tiles = []
    for _, row in in_turn[:SHOWN]:
        control_is_right = pairs.answers.control.predicted[row] == ordered.labels[row]
        tiles.append(tile(context, pairs, row, roles, control_first=control_is_right))
    return Gallery(title, tiles, ordinary=[tile(context, pairs, row, roles) for row in ordinary_rows(pairs)])


def ordinary_rows(pairs: EditedPairs) -> range:
    """Returns the first pairs, which the sample drew at random."""
    return range(min(SHOWN, len(pairs.answers)))


def tile(context: Context, pairs: EditedPairs, row: int, roles: tuple[str, str], control_first: bool = True) -> Tile:
    """Shows one pair. `roles` says what the control and the edited version are."""
    step = 1 if control_first else -1
    versions = (pairs.control, pairs.edited)[::step]
    pictures = [thumbnail(version.images.examples()[row]["image"]) for version in versions]
    record = pairs.control.images.records[row]
    originals, logits = context.all_images()
    place = int(np.flatnonzero(originals.ids == record.id)[0])
    changed = difference(*pictures)
    return Tile(
        pictures,
        [answer(version.logits[row], context.classes) for version in versions],
        [record.id],
        f"is {context.classes[record.label]}",
        regions=[None, changed],
        roles=roles[::step],
        original=(thumbnail(originals.examples()[place]["image"]), answer(logits[place], context.classes)),
    )


def answers_table(by_cue: Iterable[tuple[str, EditedPairs]], classes: tuple[str, ...]) -> str:
    """Returns a row for each edited image: its original, the record of its edit, and the model's answer."""

    def rows() -> Iterator[list[object]]:
        for cue, pairs in by_cue:
            for side, (images, logits) in (("control", pairs.control), ("edited", pairs.edited)):
                for record, edit, scores in zip(images.records, images.edits, logits, strict=True):
                    original = [record.id, classes[record.label]]
                    yield [*original, cue, side, json.dumps(edit.record()), classes[scores.argmax()], *scores]

    logit_columns = [f"logit_{label}" for label in range(len(classes))]
    return tables.render(["id", "label", "cue", "version", "edit", "prediction", *logit_columns], rows())
