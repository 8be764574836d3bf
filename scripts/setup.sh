#!/usr/bin/env bash
# Sourced by the other scripts: enters the clone, installs vitspur in a virtual environment once, and activates it.
# PYTHON picks the interpreter and VITSPUR_VENV the folder (default: .venv).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv="${VITSPUR_VENV:-.venv}"
wanted="$(cat setup.py constraints.txt | cksum)"

if [[ ! -f "$venv/installed" || "$(cat "$venv/installed")" != "$wanted" ]]; then
  python=""
  for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
    if "$candidate" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))' 2>/dev/null; then
      python="$candidate"
      break
    fi
  done
  if [[ -z "$python" ]]; then
    echo "vitspur needs Python 3.11, 3.12 or 3.13. Install one, or name it: PYTHON=/path/to/python3.12 $0" >&2
    exit 2
  fi
  echo "Installing vitspur in $venv. This takes a few minutes, once." >&2
  "$python" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
  echo "$wanted" > "$venv/installed"
fi

# shellcheck source=/dev/null
source "$venv/bin/activate"
