"""Checks vitspur on this machine's accelerator, within ten minutes and without a network.

    python benchmarks/accelerator_check.py --output=DIR

The stages run cheapest first, each in its own process and under its own time limit. A stage's output goes straight to
DIR/<stage>.log, and DIR/results.json is rewritten as it ends, so that one which hangs loses nothing of the others.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).absolute().parent


class Stage(NamedTuple):
    script: str
    seconds: float
    flags: str
    small: str  # the flags with which it suits a CPU


TINY = "--image-size=32"
STAGES = {
    "oracles": Stage("oracle_checks.py", 80, "", "vit_ti16_masked"),
    "precision": Stage("numerical_checks.py", 150, "vit_b16 bit_m_r50x1", f"vit_test {TINY} --steps=10"),
    "train": Stage("stop_and_resume.py", 160, "", f"--model=vit_test {TINY} --batch-size=16"),
    "speed": Stage("against_pytorch.py", 200, "--rounds=5", f"--model=vit_test {TINY} --rounds=1"),
}


def run(name: str, args: argparse.Namespace) -> dict[str, Any]:
    stage = STAGES[name]
    log = args.output / f"{name}.log"
    started = time.monotonic()
    flags = (stage.small if args.small else stage.flags).split()
    alone = name == "speed" and not all(map(importlib.util.find_spec, ("torch", "transformers")))
    command = [sys.executable, "-u", str(HERE / stage.script), *flags]
    if alone:
        command.append("--alone")
    paths = os.pathsep.join(filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")]))
    env = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=env, start_new_session=True)
        try:
            outcome = "failed" if process.wait(args.limit or stage.seconds) else "passed"
        except subprocess.TimeoutExpired:
            outcome = "timed out"
        finally:
            with contextlib.suppress(ProcessLookupError):  # Its children would keep the accelerator from the next.
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    note = "PyTorch or transformers is not installed, so vitspur is timed alone.\n" if alone else ""
    return {"outcome": outcome, "seconds": round(time.monotonic() - started, 1), "output": note + log.read_text()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output", type=Path, default=Path("runs/accelerator_check"))
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--limit", type=float, help="seconds for each stage, in place of its own")
    parser.add_argument("--small", action="store_true", help="tiny models, to rehearse on a CPU")
    args = parser.parse_args()
    results = {}
    args.output.mkdir(parents=True, exist_ok=True)
    for name in args.stages:
        results[name] = result = run(name, args)
        (draft := args.output / "results.partial").write_text(json.dumps(results, indent=2) + "\n")
        draft.replace(args.output / "results.json")
        print(f"## {name}: {result['outcome']}, in {result['seconds']} s\n\n{result['output']}", flush=True)
    return int(any(result["outcome"] != "passed" for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
