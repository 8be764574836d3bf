"""Out-of-distribution images are those of `data.ood`, or the dataset's own."""

import dataclasses
import logging

from vitspur.data import image_sets
from vitspur.data.datasets import waterbirds
from vitspur.data.formats import folders
from vitspur.data.records import ood_record
from vitspur.data.store import Dataset
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress

log = logging.getLogger(__name__)

KEY = "data.ood"


@dataclasses.dataclass(frozen=True)
class OodImages:
    images: image_sets.ImageSet
    description: str
    official: bool  # as far as can be told


def read(location: str, dataset: Dataset, progress: Progress) -> OodImages:
    folder = folders.as_folder(location, KEY)
    paths = list(folders.images_below(folder))
    if not paths:
        raise InputError(f"{KEY}: there are no images in {location}. Name a folder of images that belong to no class.")
    images = image_sets.checked(
        [ood_record(path.relative_to(folder).as_posix(), path) for path in paths],
        KEY,
        progress,
        "ood",
        dataset.source.bit_depth,
    )
    for note in images.notes:
        log.warning(note)
    familiar = [
        f"{record.id} is {dataset.by_digest[digest].id}"
        for record, digest in zip(images.records, images.digests, strict=True)
        if digest in dataset.by_digest
    ]
    if familiar:
        raise InputError(
            f"{KEY}: {len(familiar):,} of its images are in data.source too ({first_few(familiar, 3)}). "
            "Name a folder that holds only images of no class."
        )
    # The paper's scenes have no published count or checksum, only this layout.
    scenes = {path.parent.name for path in paths} == set(waterbirds.PLACES)
    return OodImages(images, "of data.ood", official=scenes and dataset.source.classes == waterbirds.CLASSES)


def built_in(dataset: Dataset, progress: Progress) -> OodImages:
    images = image_sets.checked(dataset.source.ood, "data.source", progress, "ood")
    return OodImages(images, "that the dataset sets aside", True)
