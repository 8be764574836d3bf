"""`refit.groups` gives a run's images another attribute, such as that of its `slices.csv`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vitspur import files
from vitspur.data.formats import names, tables
from vitspur.data.records import Record, Source
from vitspur.errors import InputError, first_few

KEY = "refit.groups"


@dataclasses.dataclass(frozen=True)
class Relabelling:
    values: tuple[str, ...]
    by_id: Mapping[str, int]
    description: str
    of_test: Mapping[str, str] = dataclasses.field(default_factory=dict)  # to score by, for the rows that it has
    model_labelled: bool = False

    @property
    def fingerprint(self) -> str:
        return files.digest([self.values, list(self.by_id.items())])

    def attributes(self, records: Sequence[Record]) -> np.ndarray:
        return np.array([self.by_id[record.id] for record in records])

    def applied_to(self, source: Source) -> Source:
        """Returns the source with these groups, and without the test images, which no fit sees."""
        records = [dataclasses.replace(r, attribute=self.by_id[r.id]) for r in source.records if r.split != "test"]
        return dataclasses.replace(source, records=records, attributes=self.values, model_labelled=self.model_labelled)


def read(location: str, source: Source) -> Relabelling:
    path = Path(location).expanduser()
    tables.check_file(path, KEY)
    _, listed = tables.read_table(path, ["id", "attribute"], optional=["label", tables.LABELLED_BY])
    records = [record for record in source.records if record.split != "test"]
    by_id = {name.replace("\\", "/"): row for name, row in tables.by_key(listed, "id").items()}
    rows = {record.id: row for record in records if (row := by_id.get(record.id.replace("\\", "/")))}
    if missing := [record.id for record in records if record.id not in rows]:
        raise InputError(f"{KEY}: {path} has no row for {first_few(missing)}. It needs every train and val image.")
    for record in records:
        row = rows[record.id]
        label = source.classes[record.label]
        if row.cells["label"] and names.as_name(row.cells["label"]) != names.as_name(label):
            raise row.error(f"{record.id} is a {label} in data.source. This table can change only the attribute.")
    cells = {record.id: names.as_name(rows[record.id].filled("attribute")) for record in records}
    numbers = names.numbered("attribute values", cells.values(), KEY)
    names.check_groups(source.classes, numbers, KEY)
    model_labelled = tables.is_model_labelled(listed)
    description = f"{path.name}, {'which is model-labelled' if model_labelled else 'a table'}"
    listed_tests = ((record.id, by_id.get(record.id.replace("\\", "/"))) for record in source.in_split("test"))
    of_test = {
        name: names.as_name(row.cells["attribute"]) for name, row in listed_tests if row and row.cells["attribute"]
    }
    names.check_groups(source.classes, names.numbered("attribute values", [*numbers, *of_test.values()], KEY), KEY)
    codes = {name: numbers[cell] for name, cell in cells.items()}
    return Relabelling(tuple(numbers), codes, description, of_test, model_labelled)
