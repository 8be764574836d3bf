"""For a model that was trained elsewhere, the audit writes edited images and inferred groups to retrain it on."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from vitspur import files, threads
from vitspur.auditing.rows import Rows
from vitspur.data import image_sets
from vitspur.data.formats import images as image_files
from vitspur.data.formats.tables import LABELLED_BY, as_text, line
from vitspur.data.image_sets import ImageSet
from vitspur.data.probes import masks
from vitspur.errors import InputError
from vitspur.interventions.investigation import Investigation
from vitspur.predictors.base import sample
from vitspur.progress import Progress
from vitspur.repair import inferred_groups, recipes
from vitspur.repair.evidence import Copies, Evidence

FLAG, FORMAT_VERSION, ABOUT = "--write-training-data", 1, "about.json"


@dataclasses.dataclass(frozen=True)
class Request:
    folder: Path
    images: ImageSet
    classes: tuple[str, ...]
    which: str
    masks: Mapping[str, Path | np.ndarray]  # the user's


def check(output: str, rows: Rows) -> None:
    files.check_empty(Path(output).expanduser(), FLAG)
    if not rows.for_training:
        raise InputError(
            f"{FLAG}: every image of the data is held out, or shares a copy or a unit with one that is. "
            "Give data that has training rows too."
        )


def read(output: str, config: ConfigDict, rows: Rows, bit_depth: int, progress: Progress) -> Request:
    """Reads the source's training rows, or all if it marks none as held out, at the audited images' `bit_depth`."""
    folder = Path(output).expanduser()
    which = (
        "audited images, on which a retrained model can no longer be judged"
        if rows.judges_training
        else "training images"
    )
    images = image_sets.checked(
        rows.for_training, "data.source", progress, "training images", bit_depth, infers_depth=False
    )
    given: Mapping[str, Path | np.ndarray] = {}
    if config.data.masks:
        records = {record.id: record for record in (*rows.source.records, *rows.for_training)}
        every = dataclasses.replace(rows.source, records=list(records.values()))
        given = masks.read(config.data.masks, every, every_split=True).by_id
    return Request(folder, images, rows.source.classes, which, given)


def write(request: Request, work: Investigation, config: ConfigDict) -> dict[str, Any]:
    """Writes what `refit.method=combined` would fit on, and returns a description of it."""
    images, predictor, progress = request.images, work.subject.predictor, work.annotators.progress
    work.annotators.objects.add(request.masks)
    evidence = Evidence(work, images, config.refit.sample)
    copies, words = [*evidence.swapped(only_if_proven=True), *evidence.transplanted()], evidence.from_words()
    marked = None
    if "features" in predictor.lacks:
        evidence.skipped["xrm"] = predictor.lacks["features"]
    else:
        marked = recipes.by_xrm(sample(predictor, images), config.seed)
    about = {
        "format_version": FORMAT_VERSION,
        "made_from": f"{len(images.records):,} {request.which}",
        "edited": {one.name: len(one.rows) for one in copies},
        "groups": [name for name, one in (("words", words), ("xrm", marked)) if one],
        "skipped": evidence.skipped,
    }
    with files.filling(request.folder, last=ABOUT, flag=FLAG) as draft:
        files.write_atomically(draft / "edited.csv", _write_images(copies, request.classes, draft, progress))
        records = [dataclasses.replace(record, split="train") for record in images.records]
        if table := inferred_groups.render(records, request.classes, words, marked):
            files.write_atomically(draft / inferred_groups.FILE, table)
        files.write_json(draft / ABOUT, about)
    return about


def note(about: dict[str, Any]) -> str:
    groups = f", and model-labelled groups by {' and '.join(about['groups'])}" * bool(about["groups"])
    skipped = "".join(f" No {name}, as {reason}." for name, reason in about["skipped"].items())
    return f"Training data: {sum(about['edited'].values()):,} edited copies of {about['made_from']}{groups}.{skipped}"


def _write_images(copies: Sequence[Copies], classes: Sequence[str], folder: Path, progress: Progress) -> str:
    lines = [line(["path", "label", "edit", "original", LABELLED_BY])]
    (folder / "images").mkdir()
    for one in copies:
        examples = one.images.examples()
        pngs = threads.in_order(image_files.encode_png, (examples[row]["image"] for row in range(len(examples))))
        with progress(f"Writing {one.images.name}", "images", 0, len(examples)) as advance:
            for record, png in zip(one.images.records, pngs, strict=True):
                (folder / (path := f"images/{len(lines):06}.png")).write_bytes(png)
                lines.append(line([path, *map(as_text, (classes[record.label], one.name, record.id)), "model"]))
                advance(1)
    return "".join(lines)
