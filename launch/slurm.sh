#!/usr/bin/env bash
# Installs vitspur here, then submits a Slurm job that saves and queues itself again when time or its nodes run out.
#
#   launch/slurm.sh --name=RUN [FLAGS] [--dry-run] -- train --config=vit_b16_waterbirds
#
#   --runs       holds the run's folder; may be gs://BUCKET (default: runs)
#   --nodes      (default: 1)
#   --gpus       on each node (default: 1)
#   --cpus       on each node (default: 16)
#   --time       of one attempt (default: 04:00:00)
#   --attempts   (default: 5)
#   --sbatch     one more flag for sbatch, as in --sbatch=--partition=gpu; may be repeated
#
# The nodes must see this clone.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"

name="" runs=runs nodes=1 gpus=1 cpus=16 time=04:00:00 attempts=5 more=()
while (($#)); do
  case "$1" in
    --name=*) name="${1#*=}" ;;
    --runs=*) runs="${1#*=}" ;;
    --nodes=*) nodes="${1#*=}" ;;
    --gpus=*) gpus="${1#*=}" ;;
    --cpus=*) cpus="${1#*=}" ;;
    --time=*) time="${1#*=}" ;;
    --attempts=*) attempts="${1#*=}" ;;
    --sbatch=*) more+=("${1#*=}") ;;
    --dry-run) dry_run=1 ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "Unknown flag $1. See --help." ;;
  esac
  shift
done
check_run "$name" "$@"
for flag in nodes gpus cpus attempts; do need_count "--$flag" "${!flag}"; done
[[ "$1" != study || "$nodes" == 1 ]] || refuse "A study runs on one node. Share it out over jobs with --shard."
workdir="$(home_expanded "${runs%/}")/$name"

say "This creates a job of $nodes x $gpus GPUs, for up to $attempts x $time, and $workdir."
say "To end it: $(quoted scancel "--name=$(slug "$name")"). To delete the run: $(removal "$workdir")"
"$root/launch/install.sh" cuda ${dry_run:+--dry-run}
act sbatch "--job-name=$(slug "$name")" "--nodes=$nodes" --ntasks-per-node=1 "--gpus-per-node=$gpus" \
  "--cpus-per-task=$cpus" "--time=$time" --requeue --signal=B:TERM@180 --open-mode=append ${more[@]+"${more[@]}"} \
  "$root/launch/slurm_job.sh" "$attempts" "$root/.venv-cuda/bin/python" -m vitspur "$@" "--workdir=$workdir"
