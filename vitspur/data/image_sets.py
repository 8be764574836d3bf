"""Images that a model is shown but never trained on. They are read where they lie."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitspur import files, threads
from vitspur.data import checking
from vitspur.data.pipeline import Example
from vitspur.data.records import Record
from vitspur.progress import Progress


@dataclasses.dataclass(frozen=True)
class ImageSet:
    records: Sequence[Record]
    digests: Sequence[str]

    @property
    def fingerprint(self) -> str:
        return files.digest(self.digests)

    def examples(self) -> list[Example]:
        """For the evaluation step, whose counts by label then mean nothing."""
        return [{"image": record.image, "label": 0, "attribute": 0} for record in self.records]


def checked(records: Sequence[Record], key: str, progress: Progress) -> ImageSet:
    """Refuses an image that does not decode. The cache remembers the sets that passed."""
    images = ImageSet(records, checking.digests(records, key, progress))
    passed = files.cache_folder("checked") / images.fingerprint[:32]
    if not passed.exists():
        on_disk, problems = [record for record in records if isinstance(record.image, Path)], []
        with progress("Checking", "images", 0, len(on_disk)) as advance:
            for record, file in zip(on_disk, threads.in_order(checking.checked_file, on_disk), strict=True):
                if isinstance(file, Exception):
                    problems.append(checking.problem(record, file))
                advance(1)
        checking.refuse(problems, len(records), key)
        passed.touch()
    return images
