#!/usr/bin/env bash
# Installs XLA's GPU compiler in an environment of its own, once, and runs table.py with the arguments.
# It needs Linux, and Python 3.12 or 3.13, which PYTHON may name.
export VITSPUR_VENV="${VITSPUR_GPU_COMPILE_VENV:-.venv-gpu-compile}" PYTHON="${PYTHON:-python3.13 python3.12}"
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/../../scripts/setup.sh"
python -m pip install --quiet --constraint constraints.txt --requirement benchmarks/gpu_compile/requirements.txt
JAX_PLATFORMS=cpu exec python benchmarks/gpu_compile/table.py "$@"
