"""Data whose images may have several labels is a binary task for each label: an image has it, or has not."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.data.datasets import own
from vitspur.data.formats import label_sets, tables
from vitspur.data.formats.request import Request
from vitspur.data.records import MISSING, SkippedRow, Source


class Tasks:
    """Reads the source once. `options` are those of `data.name=table`, and `known` the labels to look for."""

    def __init__(self, source: str, options: Mapping[str, Any], known: Sequence[str], needs_images: bool) -> None:
        self._source = source
        self._bins = options["bins"]
        self._request = Request(
            named={role: options[f"{role}_column"] for role in ("path", "label", "attribute", "split")},
            image_folder=options["image_folder"],
            unit_column=options["unit_column"],
            keep=options["keep"],
            infer_layout=options["infer_layout"],
            needs_training=False,
            needs_images=needs_images,
            labels=known,
        )
        with tables.each_read_once():
            self._listing = own.listed(source, self._request, options["skip"])
        self.labels, self._images = label_sets.read(self._listing, known, options["label_map"])
        self._listing.faults.refuse(source)
        self.reading = self._listing.reading

    def has_both_classes(self, label: str) -> bool:
        return len({label in image.present for image in self._images if label not in image.unknown}) == 2

    def of(self, label: str) -> Source:
        classes = f"not {label}", label
        known = [image for image in self._images if label not in image.unknown]
        entries = [image.entry._replace(label=classes[label in image.present]) for image in known]
        unknown = [image.entry for image in self._images if label in image.unknown]
        skipped = [SkippedRow(entry.line, entry.id, f"unlabelled: its {label} is not known") for entry in unknown]
        warnings = list(self._listing.warnings)
        if unknown:
            warnings.append(
                "An image whose cell is -1, or empty beside zeros, is left out for that label. "
                f"--label-map='{MISSING}=0' counts empty cells as 0, and '-1=1' uncertain ones as 1."
            )
        listing = dataclasses.replace(
            self._listing,
            entries=entries,
            skipped=[*self._listing.skipped, *skipped],
            warnings=warnings,
            numbering=classes,
        )
        return own.as_source(listing, self._source, self._bins, self._request)
