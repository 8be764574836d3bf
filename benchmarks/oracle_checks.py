"""Compares float32 on this machine's default device with what the original implementations compute.

    python benchmarks/oracle_checks.py

The weights are generated from a seed, as for the tests, so nothing is downloaded.
"""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

import vitspur
from vitspur.devices import hardware

ORACLES = Path(__file__).absolute().parent.parent / "tests" / "oracles"
TOLERANCE = 3e-4


def main() -> int:
    cases = json.loads((ORACLES / "expected.json").read_text())
    synthetic = runpy.run_path(str(ORACLES / "synthetic.py"))
    print(f"{hardware.describe()}, JAX {jax.__version__}.\n\n| Case | Against | Largest difference |\n|---|---|---|")
    gaps = []
    for name in sys.argv[1:] or [name for name, case in reversed(cases.items()) if "make" in case]:
        case = cases[name]
        tensors = synthetic[case["make"]](**case["args"])
        with tempfile.TemporaryDirectory() as folder:
            if case["make"].startswith("google"):
                np.savez(path := Path(folder, "weights.npz"), **tensors)
            else:
                safetensors.numpy.save_file(tensors, path := Path(folder, "model.safetensors"))
            model = vitspur.load(case["model"], weights=path)
        logits = model.logits(synthetic["pixels"](case["size"], case["pixel_seed"]), case.get("attention_distance"))
        gaps.append(np.abs(logits - case["logits"]).max())
        print(f"| `{name}` | {case['reference']} | {gaps[-1]:.0e} |", flush=True)
    return 0 if np.max(gaps) < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
