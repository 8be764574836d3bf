"""For a model that was trained elsewhere, the audit writes edited images and inferred groups to retrain it on."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from vitspur import files, pipeline, threads
from vitspur.audits.rows import Rows
from vitspur.checks.context import LEAST_TO_EDIT, Context
from vitspur.checks.edits import Copies
from vitspur.data import image_sets
from vitspur.data.formats import images as image_files
from vitspur.data.formats import tables
from vitspur.data.image_sets import ImageSet
from vitspur.errors import InputError
from vitspur.repairs import evidence, inferred_groups

FLAG = "--write-training-data"
FORMAT_VERSION = 1
ABOUT = "about.json"


def check(output: str, rows: Rows) -> None:
    files.check_empty(Path(output).expanduser(), FLAG)
    if not rows.for_training:
        raise InputError(
            f"{FLAG}: every image of the data is held out, or shares a copy or a unit with one that is. "
            "Give data that has training rows too."
        )


def read(context: Context, rows: Rows) -> ImageSet:
    """Returns the images to edit, at the audited images' depth."""
    if not pipeline.will_edit(context):
        raise InputError(f"{FLAG} needs eval.interventions, and {LEAST_TO_EDIT} or more images to audit.")
    bit_depth = context.dataset.source.bit_depth
    return image_sets.checked(
        rows.for_training, "data.source", context.progress, "training images", bit_depth, infers_depth=False
    )


def write(output: str, context: Context, config: ConfigDict, rows: Rows, images: ImageSet) -> str:
    """Writes what `refit.method=combined` would fit on, and returns a note on it."""
    classifier = context.classifier
    gathered = evidence.from_checks(context, evidence.ALL_KINDS, images, config.refit.sample)
    if "features" in classifier.lacks:
        gathered.skipped["xrm"] = classifier.lacks["features"]
    else:
        gathered.by_xrm = evidence.groups_by_xrm(classifier.labelled_features(images), config.seed)

    which = "training images"
    if rows.judges_training:
        which = "audited images, on which a retrained model can no longer be judged"
    made_from = f"{len(images.records):,} {which}"
    groupings = [name for name, grouping in (("words", gathered.by_words), ("xrm", gathered.by_xrm)) if grouping]
    counts = {copies.name: len(copies.rows) for copies in gathered.copies}
    with files.filling(Path(output).expanduser(), last=ABOUT, flag=FLAG) as draft:
        files.write_atomically(draft / "edited.csv", _write_images(gathered.copies, draft, context))
        records = [dataclasses.replace(record, split="train") for record in images.records]
        for name, table in inferred_groups.as_file(records, context.classes, gathered).items():
            files.write_atomically(draft / name, table)
        about = {"made_from": made_from, "edited": counts, "groups": groupings, "skipped": gathered.skipped}
        files.write_json(draft / ABOUT, {"format_version": FORMAT_VERSION, **about})

    note = f"Training data: {sum(counts.values()):,} edited copies of {made_from}"
    if groupings:
        note += f", and model-labelled groups by {' and '.join(groupings)}"
    return " ".join([f"{note}.", *(f"No {kind}, as {reason}." for kind, reason in gathered.skipped.items())])


def _write_images(sets: Sequence[Copies], folder: Path, context: Context) -> str:
    """Returns the table that lists them."""
    (folder / "images").mkdir()
    rows: list[list[str]] = []
    for copies in sets:
        examples = copies.images.examples()
        pngs = threads.in_order(image_files.encode_png, (examples[row]["image"] for row in range(len(examples))))
        with context.progress(f"Writing {copies.images.name}", "images", 0, len(examples)) as advance:
            for record, png in zip(copies.images.records, pngs, strict=True):
                path = f"images/{len(rows) + 1:06}.png"
                (folder / path).write_bytes(png)
                rows.append([path, context.classes[record.label], copies.name, record.id, "model"])
                advance(1)
    return tables.render(["path", "label", "edit", "original", tables.LABELLED_BY], rows)
