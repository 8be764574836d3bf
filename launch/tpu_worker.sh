#!/usr/bin/env bash
# What tpu.sh runs on each worker: DATA_OR_EMPTY VITSPUR_ARGUMENTS...
# Its last line is the exit status, which ssh alone would not tell from a lost connection.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
trap 'echo "vitspur ended with status $?"' EXIT
trap 'exit 143' TERM
cd "$root"
data="$1"
shift

# An attempt that outlived its connection still holds the TPU. It saves, and this one goes on from there.
exec 9> .attempt.lock
if ! flock --nonblock 9; then
  kill "$(cat .attempt.pid)" || true
  flock 9
fi

echo $$ > .attempt.pid
launch/install.sh tpu
[[ -z "$data" ]] || gcloud storage rsync --recursive "$data" data
# Else JAX would fall back to the CPU.
JAX_PLATFORMS=tpu,cpu .venv-tpu/bin/python -m vitspur "$@" &
echo $! > .attempt.pid
wait $!
