"""Parquet, workbooks, JSON Lines and compressed tables give what the CSV gives, within their limits."""

import gzip
import json
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import refused, results
from table_files import SUFFIXES, save_table

from vitspur.data.formats import tables
from vitspur.errors import InputError

COLUMNS = ["label", "attribute", "prediction"]
ROWS = [(0, "a", 0), (0, "b", 1), (1, "a", 1), (1, "b", 1)] * 5


def scored(command, table):
    result = command("score", table, "--json")
    assert result.status == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_score_reads_each_format_and_true_as_1(tmp_path, command, suffix):
    rows = [(label, place, bool(prediction)) for label, place, prediction in ROWS]
    found = scored(command, save_table(tmp_path / f"p{suffix}", rows, COLUMNS))
    assert (found["average"], found["worst_group"], found["worst_group_name"]) == (0.75, 0, "0/b")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_cells_read_as_in_the_csv(tmp_path, suffix):
    """An empty cell turns pandas' whole numbers into floats."""
    columns = {"id": ["007", "é, x", "NA"], "age": [31, None, 7], "share": [0.1, 1e-7, -2.5]}
    rows = tables.read_rows(save_table(tmp_path / f"t{suffix}", columns), list(columns))
    assert [row.cells["id"] for row in rows] == columns["id"]
    for name in ("age", "share"):
        assert [float(row.cells[name]) if row.cells[name] else None for row in rows] == columns[name]


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".jsonl", ".csv.gz"])
def test_an_audit_takes_its_data_and_predictions_in_each_format(tmp_path, command, suffix):
    data = [(f"{row}.jpg", label, place) for row, (label, place, _) in enumerate(ROWS)]
    answers = [(f"{row}.jpg", prediction) for row, (*_, prediction) in enumerate(ROWS)]
    result = command(
        "audit",
        f"--data={save_table(tmp_path / f'data{suffix}', data, ['path', 'label', 'attribute'])}",
        f"--predictions={save_table(tmp_path / f'answers{suffix}', answers[::-1], ['path', 'prediction'])}",
        f"--workdir={tmp_path / 'audit'}",
        "--quick",
    )
    assert result.status == 0, result.stderr
    test = results(tmp_path / "audit")["splits"]["test"]
    assert (test["average"], test["worst_group_name"]) == (0.75, "0/b")


@pytest.mark.parametrize("spelling", ["NA", "nan", "null"])
def test_a_missing_attribute_is_not_silently_the_worst_group(tmp_path, command, spelling):
    rows = [(label, place, label) for label, place, _ in ROWS]
    result = command("score", save_table(tmp_path / "p.csv", [*rows, (1, spelling, 0)], COLUMNS))
    assert result.status == 0 and "missing" in result.stderr


def test_a_workbook_may_have_a_title_and_other_sheets_but_not_the_table_twice(tmp_path, command):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the study"])
    for row in [["Results"], [], [None, *map(str.title, COLUMNS)], *([None, *row] for row in ROWS)]:
        (book["Data"] if "Data" in book else book.create_sheet("Data")).append(row)
    book.save(tmp_path / "p.xlsx")
    assert scored(command, tmp_path / "p.xlsx")["average"] == 0.75
    book.copy_worksheet(book["Data"])
    book.save(tmp_path / "p.xlsx")
    refused(command("score", tmp_path / "p.xlsx"), "several sheets")


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".csv.gz", ".csv.xz", ".csv.bz2", ".csv.zip", ".jsonl"])
def test_a_cut_file_is_refused_and_no_one_is_told_to_delete_it(tmp_path, command, suffix):
    path = save_table(tmp_path / f"p{suffix}", ROWS, COLUMNS)
    path.write_bytes(path.read_bytes()[:-12])
    refused(result := command("score", path), path.name)
    assert "delete" not in result.stderr


def test_a_list_of_labels_is_refused(tmp_path, command):
    table = save_table(tmp_path / "p.parquet", [([0, 1], "a", 0)], COLUMNS)
    refused(command("score", table), "label holds lists")


def test_what_expands_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(tables, "MAX_LINES", 10_000)
    repeated = pa.DictionaryArray.from_arrays(np.zeros(2_000, np.int32), ["x" * 1_000])
    pq.write_table(pa.table({"label": repeated}), tmp_path / "repeated.parquet")
    pq.write_table(pa.table({"label": np.zeros(10_001)}), tmp_path / "long.parquet")
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"label\n" + (b"x" * 999 + b"\n") * 2_000))
    with zipfile.ZipFile(save_table(tmp_path / "t.xlsx", ROWS, COLUMNS), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet2.xml", bytes(1 << 20))
    for path in tmp_path.iterdir():
        assert path.stat().st_size < 20_000
        with pytest.raises(InputError, match="over the limit"):
            tables.read_rows(path, ["label"])
