"""MNIST (LeCun, Cortes and Burges) comes as four IDX files."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from vitspur import download
from vitspur.data.formats import folders
from vitspur.errors import InputError

URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"
SHA256 = {
    "train-images-idx3-ubyte": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
MAX_BYTES = 1 << 30


def read(source: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns the images and digits of `train` and `t10k`."""
    folder = folders.as_folder(source) if source else None
    parts = {}
    for part in ("train", "t10k"):
        images_path, labels_path = (_locate(f"{part}-{kind}-ubyte", folder) for kind in ("images-idx3", "labels-idx1"))
        images = _read_idx(images_path, dimensions=3)
        labels = _read_idx(labels_path, dimensions=1)
        if len(images) != len(labels):
            raise InputError(
                f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} labels. "
                "Fetch both again."
            )
        parts[part] = (images, labels)
    return parts


def _locate(name: str, folder: Path | None) -> Path:
    if folder is None:
        advice = "Fetch MNIST's four files another way and give their folder as --config.data.source=PATH"
        return download.download(f"{URL}{name}.gz", advice, SHA256[name])
    # Some unpackers turn the dash before `idx` into a dot.
    return folders.find(folder, [name, f"{name}.gz", name.replace("-idx", ".idx")])


def _read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            header = file.read(4 + 4 * dimensions)
            if header[:4] != bytes([0, 0, 8, dimensions]):
                raise ValueError("it does not start as one does")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            if math.prod(shape) > MAX_BYTES:
                raise ValueError(f"it is over the limit of {MAX_BYTES >> 30} GiB")
            return np.frombuffer(file.read(math.prod(shape) + 1), np.uint8).reshape(shape)
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is not a whole MNIST IDX file ({error}). Fetch it again.") from None
