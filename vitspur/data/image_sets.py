"""An image set is what a classifier is given: a split, the pairs or the OOD images."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from vitspur import cache, files
from vitspur.data import checking, decoded, views
from vitspur.data.crops import Crop
from vitspur.data.formats.packed import File
from vitspur.data.records import Record
from vitspur.data.views import Example
from vitspur.progress import Progress


@dataclasses.dataclass(frozen=True)
class ImageSet:
    records: Sequence[Record]
    digests: Sequence[str]
    name: str = "images"  # for progress and errors
    stored: Sequence[Example] | None = None  # to read in place of the records' own images
    # A subset knows its origin, so that one pass over the whole can serve it too.
    whole: "ImageSet | None" = None
    rows: Sequence[int] = ()
    notes: Sequence[str] = ()  # on how the images were read
    bit_depth: int = 0  # of its 16-bit files, if it was given or found

    @functools.cached_property
    def fingerprint(self) -> str:
        return files.digest(self.digests)

    @property
    def ids(self) -> np.ndarray:
        return np.array([record.id for record in self.records])

    @property
    def labels(self) -> np.ndarray:
        return np.array([record.label for record in self.records], int)

    def examples(self) -> Sequence[Example]:
        if self.whole:
            return views.rows_of(self.whole.examples(), self.rows)
        if self.stored is not None:
            return self.stored
        return [{"image": record.file, "label": 0, "attribute": 0} for record in self.records]

    def squashed(self, size: int) -> "ImageSet":
        """Returns the same images, of which as many as there is room for stay in memory as evaluation sees them."""
        kept = decoded.Decoded(self.examples(), Crop(size), self.digests, decoded.MEMORY_BYTES // 4)
        return ImageSet(self.records, self.digests, self.name, kept)

    def subset(self, rows: Sequence[int], records: Sequence[Record] | None = None) -> "ImageSet":
        records = [self.records[row] for row in rows] if records is None else records
        origin = [self.rows[row] for row in rows] if self.whole else list(rows)
        return ImageSet(records, [self.digests[row] for row in rows], self.name, whole=self.whole or self, rows=origin)


def joined(first: ImageSet, second: ImageSet, name: str) -> ImageSet:
    stored = views.joined(first.examples(), second.examples())
    return ImageSet([*first.records, *second.records], [*first.digests, *second.digests], name, stored)


def checked(
    records: Sequence[Record],
    key: str,
    progress: Progress,
    name: str = "images",
    bit_depth: int = 0,
    infers_depth: bool = True,
) -> ImageSet:
    """Refuses an image that does not decode. The cache remembers the sets that passed."""
    records, digests, bit_depth, notes = checking.scanned(records, key, progress, bit_depth, infers_depth)
    images = ImageSet(records, digests, name, notes=notes, bit_depth=bit_depth)
    passed = cache.Arrays("checked")
    if passed.read(images.fingerprint) is None:
        on_disk = [record for record in records if isinstance(record.image, File)]
        with progress("Checking", "images", 0, len(on_disk)) as advance:
            problems = checking.undecodable(on_disk, advance)
        checking.refuse(problems, len(records), key)
        passed.write(images.fingerprint, np.array(True))
    return images
