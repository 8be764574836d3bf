#!/usr/bin/env bash
# Sets up if need be, then runs the quick start. Arguments go to `vitspur train`.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
exec python -m vitspur.main --config=configs/quickstart.py "$@"
