#!/usr/bin/env bash
# The job that slurm.sh submits: ATTEMPTS COMMAND...
set -euo pipefail
attempts="$1"
shift
export JAX_PLATFORMS=cuda,cpu

# vitspur gets the signal too. This script waits while it saves.
trap : TERM
status=0
if ((SLURM_NTASKS > 1)); then
  first="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"
  # shellcheck disable=SC2016  # Each task has its own number.
  srun "--cpus-per-task=$SLURM_CPUS_PER_TASK" bash -c 'exec "$@" "--host=$SLURM_PROCID"' task "$@" \
    "--coordinator=$first:$((20000 + SLURM_JOB_ID % 10000))" "--hosts=$SLURM_NTASKS" || status=$?
else
  srun "--cpus-per-task=$SLURM_CPUS_PER_TASK" "$@" || status=$?
fi

# Not after scancel, nor after a preemption, which Slurm requeues itself: both have changed the job's state.
if ((status == 143 && ${SLURM_RESTART_COUNT:-0} + 1 < attempts)) &&
  [[ "$(squeue --noheader "--jobs=$SLURM_JOB_ID" --format=%T)" == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
