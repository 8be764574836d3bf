#!/usr/bin/env bash
# Sets up if need be, then runs the tests. Arguments go to pytest; --slow adds the slowest, --hub those on real weights.
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"
exec python -m pytest -n 2 --dist loadfile --no-loadscope-reorder -ra "$@"
