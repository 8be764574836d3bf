"""For the user's own training, a repair writes a weight and a group for each training image, and the edited copies."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vitspur import files, threads
from vitspur.audits.rows import Rows
from vitspur.checks import conclusion
from vitspur.checks.base import Results
from vitspur.checks.context import Context
from vitspur.checks.definitions import Definition
from vitspur.checks.edits import Copies
from vitspur.data import image_sets, store
from vitspur.data.formats import images as image_files
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.data.records import Column, Record, labels_and_attributes
from vitspur.errors import InputError, first_few
from vitspur.repairs import evidence, inferred_groups, search
from vitspur.repairs.evidence import Evidence, Kind
from vitspur.stats.overlap import overlap

FLAG = "--write-training-data"
FORMAT_VERSION = 2
ABOUT = "about.json"


def check(output: str, rows: Rows, flag: str = FLAG) -> None:
    files.check_empty(Path(output).expanduser(), flag)
    if not rows.for_training:
        raise InputError(
            f"{flag}: every image of the data is held out, or shares a copy or a unit with one that is. "
            "Give data that has training rows too."
        )


def read(context: Context, rows: Rows) -> Context:
    """Returns a context of the training images."""
    return of_records(context, [dataclasses.replace(record, split="train") for record in rows.for_training])


def of_records(context: Context, records: Sequence[Record]) -> Context:
    """Returns a context of these images alone, read at the audited images' depth. Stored predictions need none."""
    source = context.dataset.source
    images = ImageSet(records, ["" for _ in records])
    if "other_images" not in context.classifier.lacks:
        name = "training images"
        images = image_sets.checked(
            records, "data.source", context.progress, name, source.bit_depth, infers_depth=False
        )
    other = context.with_dataset(
        store.in_place(dataclasses.replace(source, records=list(images.records)), images.digests)
    )
    other.training_rows = ()
    return other


def attributes(context: Context, records: Sequence[Record]) -> list[Column]:
    """Returns the user's columns, less those that a review expects."""
    columns = context.dataset.source.columns(records)
    return [column for column in columns if context.decision(Definition("attribute", column.name)) != "expected"]


def gather(context: Context, audited: Results, sample_size: int, with_words: bool) -> Evidence:
    """Works against what an audit has flagged, and whatever more the training images show."""
    images = context.dataset.images("train")
    classifier = context.classifier
    features = None if "features" in context.lacks else classifier.labelled_features(images)
    kinds: list[Kind] = [*evidence.USUAL_KINDS, "words"] if with_words else [*evidence.USUAL_KINDS]
    found = None
    if "other_images" not in context.lacks:
        found = search.search(context, images, classifier.logits, sample_size, conclusion.flagged(audited))
    return evidence.gather(context, found, kinds, images, attributes(context, images.records), features)


def write(folder: Path, context: Context, rows: Rows, images: ImageSet, gathered: Evidence) -> str:
    """Writes the part of the evidence that is of training rows, which come first in `images`. Returns a note on it."""
    ids = {record.id for record in rows.for_training}
    records = [dataclasses.replace(record, split="train") for record in images.records if record.id in ids]
    sets = [_of_the_first(len(records), copies) for copies in gathered.copies]
    which = "training images"
    if rows.judges_training:
        which = "audited images, on which a retrained model can no longer be judged"
    made_from = f"{len(records):,} {which}"
    counts = {copies.name: len(copies.rows) for copies in sets}
    against = [*(cue.name for cue in gathered.cues), *(column.name for column in attributes(context, records))]
    against = list(dict.fromkeys(against))

    folder.mkdir(exist_ok=True)
    files.write_atomically(folder / "edited.csv", _write_images(sets, folder, context))
    files.write_atomically(folder / "weights.csv", _weights_table(records, context.classes, gathered))
    for name, table in inferred_groups.as_file(records, context.classes, gathered).items():
        files.write_atomically(folder / name, table)
    by_kind = {"cues": gathered.balance, "words": gathered.by_words, "xrm": gathered.by_xrm}
    groupings = [name for name, grouping in by_kind.items() if grouping]
    about = {"made_from": made_from, "against": against, "edited": counts, "groups": groupings}
    files.write_json(folder / ABOUT, {"format_version": FORMAT_VERSION, **about, "skipped": gathered.skipped})

    if not against:
        return (
            f"Training data: no cue is flagged, so each of the {made_from} has the weight 1, and there are no copies."
        )
    note = (
        f"Training data: a weight and a group for each of {made_from}, and {sum(counts.values()):,} edited copies. "
        f"They work against {first_few(against, 10)}."
    )
    return note if gathered.balance else f"{note} The weights are all 1, as {gathered.skipped['cues']}."


def _of_the_first(count: int, copies: Copies) -> Copies:
    places = [place for place, row in enumerate(copies.rows) if row < count]
    return Copies(copies.name, [copies.rows[place] for place in places], copies.images.subset(places))


def _weights_table(records: Sequence[Record], classes: Sequence[str], gathered: Evidence) -> str:
    balance = gathered.balance
    labels = labels_and_attributes(records)[0]
    weights = np.ones(len(records))
    if balance and len(set(labels)) > 1:  # Anew, as validation may be less skewed.
        weights = overlap(balance.measures[: len(records)], labels).weights
    rows = []
    for row, record in enumerate(records):
        label = classes[record.label]
        group = f"{label}/{inferred_groups.group_of(balance.groups, row)}" if balance else label
        labelled_by = "model" if balance and balance.is_model_labelled else ""
        rows.append(
            [record.id, inferred_groups.path_of(record), label, group, float(f"{weights[row]:.5g}"), labelled_by]
        )
    return tables.render(["id", "path", "label", "group", "weight", tables.LABELLED_BY], rows)


def _write_images(sets: Sequence[Copies], folder: Path, context: Context) -> str:
    """Returns the table that lists them."""
    (folder / "images").mkdir()
    rows: list[list[str]] = []
    for copies in sets:
        with context.progress(f"Writing {copies.images.name}", "images", 0, len(copies.rows)) as advance:
            for record, png in zip(copies.images.records, _pngs(copies.images), strict=True):
                path = f"images/{len(rows) + 1:06}.png"
                (folder / path).write_bytes(png)
                rows.append([path, context.classes[record.label], copies.name, record.id, "model"])
                advance(1)
    return tables.render(["path", "label", "edit", "original", tables.LABELLED_BY], rows)


def _pngs(images: ImageSet) -> Iterator[bytes]:
    examples = images.examples()
    return threads.in_order(lambda row: image_files.encode_png(examples[row]["image"], effort=1), range(len(examples)))
