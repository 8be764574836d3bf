#!/usr/bin/env bash
# On a machine with NVIDIA GPUs: installs vitspur, checks that JAX sees them, and runs on all of them.
#
#   launch/gpu.sh --name=RUN [--runs=FOLDER] [--dry-run] -- train --config=vit_b16_waterbirds
#
#   --runs   holds the run's folder; may be gs://BUCKET (default: runs)
#
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

name="" runs=runs
while (($#)); do
  case "$1" in
    --name=*) name="${1#*=}" ;;
    --runs=*) runs="${1#*=}" ;;
    --dry-run) dry_run=1 ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "Unknown flag $1. See --help." ;;
  esac
  shift
done
check_run "$name" "$@"
workdir="$(home_expanded "${runs%/}")/$name"

say "This rents nothing. It creates $workdir. To delete it: $(removal "$workdir")"
"$root/launch/install.sh" cuda ${dry_run:+--dry-run}
# Else JAX would fall back to the CPU, and train for weeks.
act export JAX_PLATFORMS=cuda,cpu
act "$root/.venv-cuda/bin/python" -c 'import jax; print(jax.devices("gpu"))' ||
  refuse "JAX finds no GPU. Check that nvidia-smi works, and the driver's version."
act exec "$root/.venv-cuda/bin/python" -m vitspur "$@" "--workdir=$workdir"
