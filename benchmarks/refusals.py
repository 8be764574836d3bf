"""Times the refusal of input past each limit, with the address space capped at 4 GB. Linux only.

python benchmarks/refusals.py
"""

import gzip
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pydicom
from PIL import Image

CAP = 4 * 10**9


def sparse(path: Path, size: int) -> Path:
    with path.open("ab") as file:
        file.truncate(size)
    return path


def written(path: Path, text: str) -> Path:
    path.write_text(text)
    return path


def expanding_tables(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yields small files that would expand to gigabytes."""
    (folder / "t.csv.gz").write_bytes(
        gzip.compress(b"path,label\n") + gzip.compress((b"a" * 997 + b",b\n") * 10**5) * 80
    )
    yield "a compressed CSV", folder / "t.csv.gz"
    for kind, rows, width in (("rows", 200_000_000, 5), ("repeated text", 2_000_000, 10_000)):
        repeated = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["a" * width + ".png"])
        pq.write_table(pa.table({"path": repeated, "label": repeated}), folder / "t.parquet", store_schema=False)
        yield f"a Parquet file's {kind}", folder / "t.parquet"
    with pq.ParquetWriter(
        folder / "t.parquet", pa.schema({"path": "string", "label": "string"}), compression="zstd"
    ) as file:
        for _ in range(50):
            file.write(pa.table({"path": ["a" * 10**8], "label": ["b"]}))
    yield "a Parquet file's pages", folder / "t.parquet"
    with (
        zipfile.ZipFile(folder / "t.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as book,
        book.open("xl/sharedStrings.xml", "w", force_zip64=True) as part,
    ):
        for _ in range(50):
            part.write(b" " * 10**8)
    yield "a workbook", folder / "t.xlsx"


def huge_dicom(path: Path) -> Path:
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(np.zeros((4, 4), np.uint16), "MONOCHROME2", 16)
    file.compress(pydicom.uid.RLELossless)
    file.Rows = file.Columns = 65_000
    file.save_as(path, enforce_file_format=True)
    return path


def cases(folder: Path) -> Iterator[tuple[str, list[str]]]:
    def prepare(source: Path) -> list[str]:
        return ["prepare", "--config=own_data", f"--config.data.source={source}"]

    def table_with(image: str) -> Path:
        rows = "".join(f"{n}.png,{n % 2}\n" for n in range(8))
        return written(folder / "images.csv", f"path,label\n{rows}{image},0\n")

    yield "a table's bytes", prepare(sparse(folder / "bytes.csv", 5 << 30))
    yield "a table's lines", prepare(written(folder / "lines.csv", "path,label\n" + "a,b\n" * 50_000_000))
    yield "a line's length", prepare(written(folder / "line.csv", "," * 200_000_000))
    yield from ((name, prepare(path)) for name, path in expanding_tables(folder))
    rows = "".join(f"{n}.png,{n}\n" for n in range(50_000))
    yield "classes", prepare(written(folder / "classes.csv", f"path,label\n{rows}"))
    yield (
        "classes, in score",
        ["score", str(written(folder / "scored.csv", f"label,prediction\n{rows}".replace(".png", "")))],
    )

    for number in range(8):
        Image.new("L", (4, 4), number).save(folder / f"{number}.png")
    Image.new("1", (40_000, 40_000)).save(folder / "wide.png")
    yield "pixels", prepare(table_with("wide.png"))
    yield "a DICOM's pixels", prepare(table_with(huge_dicom(folder / "wide.dcm").name))
    yield "an image's bytes", prepare(table_with(sparse(folder / "heavy.png", 5 << 30).name))

    member = tarfile.TarInfo("zeros")
    member.size = 256 << 20
    (folder / "bomb.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(member.size)) * 40)
    yield "unpacked size, of many members", prepare(folder / "bomb.tar.gz")
    member.size = 201 << 30
    (folder / "one.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    yield "unpacked size, of one", prepare(folder / "one.tar.gz")

    weights = f"--config.model.weights={sparse(folder / 'model.safetensors', 17 << 30)}"
    yield "weights", ["train", weights, f"--workdir={folder / 'run'}"]


def main() -> None:
    print("| Past the limit of | Seconds |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, flags in cases(Path(folder)):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "vitspur", *flags],
                env=os.environ | {"VITSPUR_CACHE": f"{folder}/cache"},
                preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP)),
                capture_output=True,
                text=True,
            )
            refused = done.returncode == 2 and "limit" in done.stderr
            outcome = f"{time.perf_counter() - started:.1f}" if refused else f"NOT REFUSED: {done.stderr[-300:]!r}"
            print(f"| {name} | {outcome} |", flush=True)


if __name__ == "__main__":
    main()
