#!/usr/bin/env bash
# Installs vitspur for an accelerator, in .venv-tpu or .venv-cuda of this clone. The other scripts call it.
#
#   launch/install.sh tpu|cuda [--dry-run]
#
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

case "${1:-} ${2:-}" in
  "tpu " | "cuda ") ;;
  "tpu --dry-run" | "cuda --dry-run") dry_run=1 ;;
  "--help ") usage && exit ;;
  *) refuse "Name tpu or cuda. See --help." ;;
esac
venv="$root/.venv-$1"
# This environment has no PyTorch to agree with, and CUDA 12 runs on older drivers and cards than 13.
extra="${1/cuda/cuda12}"
wanted="$(cat "$root/setup.py" "$root/constraints.txt" | cksum)"
[[ ! -f "$venv/installed" || "$(cat "$venv/installed")" != "$wanted" ]] || exit 0

say "This creates $venv. To delete it: $(quoted rm -r "$venv")"
# uv brings Python 3.12, which the accelerators' images lack. With their own, pip would settle on an old JAX.
act python3 -m pip install --quiet --upgrade --target "$venv/uv" uv
act "$venv/uv/bin/uv" venv --quiet --allow-existing --python 3.12 "$venv"
act cd "$root"
act "$venv/uv/bin/uv" pip install --quiet --compile-bytecode --python "$venv/bin/python" \
  --constraint constraints.txt --editable ".[$extra]"
[[ -n "$dry_run" ]] || echo "$wanted" > "$venv/installed"
