"""A refitted head is stored in the run's folder, under its method's name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from vitspur import files
from vitspur.errors import InputError
from vitspur.results.run_folder import RunFolder
from vitspur.stats.heads import Head

FILE = "head.safetensors"
FORMAT_VERSION = 1


def serialise(head: Head) -> bytes:
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in head._asdict().items()}
    return safetensors.numpy.save(tensors, {"format_version": str(FORMAT_VERSION)})


def read_chosen(folder: RunFolder, results: Mapping[str, Any]) -> Head:
    name = results["refitted_head"]
    path = folder.refit / name / FILE
    if not path.exists() or files.sha256(path) != results["refit"][name]["head_sha256"]:
        raise InputError(f"{path} is missing, or not the head that the results are of. `vitspur eval` fits it again.")
    return Head(**safetensors.numpy.load(path.read_bytes()))
