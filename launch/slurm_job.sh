#!/usr/bin/env bash
# The job that slurm.sh submits: ATTEMPTS PYTHON ARGUMENTS...
set -euo pipefail
attempts="$1"
shift
export JAX_PLATFORMS=cuda,cpu
# Not SLURM_NTASKS, which is unset or counts more than one task a node, depending on sbatch's flags and version.
nodes="$SLURM_JOB_NUM_NODES"
each_node=(srun "--ntasks=$nodes" --ntasks-per-node=1 "--cpus-per-task=$SLURM_CPUS_PER_TASK")

# Without an NVIDIA device, JAX would fall back to the CPU and say nothing.
"${each_node[@]}" "$1" -c 'import jax; print(jax.devices("gpu"))' || {
  echo "Error: JAX finds no GPU on a node of this job. Check the partition, and the driver's version." >&2
  exit 2
}

# srun answers SIGTERM by killing its tasks, before they can save. So one node does without it.
if ((nodes == 1)); then
  "$@" &
  child=$!
  # A preemption's grace time begins with a signal to srun's tasks alone. This idle one passes it on.
  {
    idle=0
    "${each_node[@]}" sleep infinity || idle=$?
    if ((idle == 143)); then kill "$child" || true; fi
  } > /dev/null 2>&1 &
  trap 'kill "$child" || true' TERM
else
  if [[ "$(srun --help)" == *--ignore-signals* ]]; then
    each_node+=(--ignore-signals=TERM)
  else
    echo "Warning: this srun has no --ignore-signals, so a preemption costs the steps since the last checkpoint." >&2
  fi
  first="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)"
  # shellcheck disable=SC2016  # Each task has its own number.
  "${each_node[@]}" bash -c 'exec "$@" "--host=$SLURM_PROCID"' task "$@" \
    "--coordinator=$first:$((20000 + SLURM_JOB_ID % 10000))" "--hosts=$nodes" &
  child=$!
  trap 'scancel --signal=TERM "$SLURM_JOB_ID" || true' TERM # It goes to the tasks, not to srun.
fi

# A signal ends the wait, but not yet the run, which saves first.
while kill -0 "$child" 2> /dev/null; do wait "$child" || true; done
status=0
wait "$child" || status=$?

# Not after scancel, nor after a preemption, which Slurm requeues itself: both have changed the job's state.
if ((status == 143 && ${SLURM_RESTART_COUNT:-0} + 1 < attempts)) &&
  [[ "$(squeue --noheader "--jobs=$SLURM_JOB_ID" --format=%T)" == RUNNING ]]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
