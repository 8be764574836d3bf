"""A listing holds a source's images while its rows are checked, with what was wrong and what was left out."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from vitspur import threads
from vitspur.data.formats import images, names, rules, split_names
from vitspur.data.formats.attributes import Wanted
from vitspur.data.formats.faults import Faults
from vitspur.data.formats.other_images import MissingExtraError
from vitspur.data.records import Entry, SkippedRow, is_missing
from vitspur.errors import InputError, first_few


@dataclasses.dataclass
class Listing:
    skip: Sequence[str] = ()  # `data.skip`
    entries: list[Entry] = dataclasses.field(default_factory=list)
    attributes: Wanted = dataclasses.field(default_factory=dict)
    faults: Faults = dataclasses.field(default_factory=Faults)
    skipped: list[SkippedRow] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    reading: str = ""  # how the source was read
    has_split_column: bool = False
    unit_column: str = ""  # that was named, or that plainly holds units
    label_columns: Sequence[str] = ()  # that the entries' `marks` are from
    numbering: Sequence[str] = ()  # the classes, if the source numbers them itself

    def fault(self, kind: str, row: SkippedRow, problem: object, advice: str) -> None:
        """Skips the row if `data.skip` has its kind of fault."""
        if kind in self.skip:
            self.skipped.append(row._replace(reason=f"{kind}: {row.reason}"))
        else:
            self.faults.add(problem, f"{advice}, or set data.skip={kind}.")

    def map_labels(self, label_map: str, lenient: bool = False) -> None:
        labels = {label: [label] for label in sorted({entry.label for entry in self.entries})}
        given = rules.renamings(label_map, "data.label_map")
        renamed = rules.renamed(labels, given, "data.label_map")
        new_names = {label: name for label, name in renamed.items() if name != rules.ANYTHING}
        named = {names.look(pattern) for pattern, _ in given}
        for label, name in new_names.items():
            if name and is_missing(label) and names.look(label) not in named and not lenient:
                raise InputError(
                    f"data.label_map would rename the label {label} to {name}. Begin the map with `{label}=;` if it "
                    f"means no label, or else with `{label}={name};`."
                )
        kept = []
        for entry in self.entries:
            label = new_names.get(entry.label, entry.label)
            if label:
                kept.append(entry._replace(label=label))
            elif entry.label in new_names:
                self.skipped.append(SkippedRow(entry.line, entry.id, f"data.label_map: {entry.label}"))
        self.entries = kept

    def keep_splits_apart(self) -> None:
        """Of several held-out splits of one kind, such as test and id_test, keeps the one that has the plain name."""
        for split in ("val", "test"):
            spellings = {entry.split_name or split for entry in self.entries if entry.split == split}
            identities = {name: split_names.identity(name) for name in spellings}
            if len(set(identities.values())) < 2:
                continue
            others = sorted(name for name, identity in identities.items() if identity != split)
            if len(others) == len(spellings):
                raise InputError(
                    f"data.source has several {split} splits ({first_few(others)}), which are never merged. Call one "
                    f"of them {split}, or in a table leave the others out, as in data.keep='split!={others[0]}'."
                )
            self.skipped += [
                SkippedRow(entry.line, entry.id, f"in another {split} split: {entry.split_name}")
                for entry in self.entries
                if entry.split_name in others
            ]
            self.entries = [entry for entry in self.entries if entry.split_name not in others]
            self.warnings.append(f"The {split} split is the one of that name. Left out: {first_few(others)}.")

    def check_images(self, decode: bool) -> None:
        """Takes out the images that cannot be read, or without `decode` only those that cannot be opened."""

        def cause(entry: Entry) -> str:
            try:
                if decode:
                    images.decode(entry.image).close()
                elif isinstance(entry.image, Path):
                    entry.image.open("rb").close()
            except MissingExtraError as error:  # No fault of the file's, so it is never skipped.
                raise InputError(f"Cannot read {entry.image}: {error}") from None
            except images.UNREADABLE as error:
                return getattr(error, "strerror", None) or str(error).replace(str(entry.image), entry.id)
            return ""

        causes = list(threads.in_order(cause, self.entries))
        for entry, why in zip(self.entries, causes, strict=True):
            if why:
                problem = f"{entry.image} cannot be read: {why}."
                if entry.line:
                    problem = f"line {entry.line}: {problem}"
                row = SkippedRow(entry.line, entry.id, why)
                self.fault("unreadable", row, problem, "Check data.image_folder, restore the images")
        self.entries = [entry for entry, why in zip(self.entries, causes, strict=True) if not why]
