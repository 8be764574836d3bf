#!/usr/bin/env bash
# Rents a TPU VM, runs vitspur on all its workers, fetches the results and deletes the VM.
# After a preemption it rents another, and the run goes on from its last checkpoint.
#
#   launch/tpu.sh --name=RUN --zone=ZONE --bucket=gs://BUCKET [FLAGS] [--dry-run] -- train --config=vit_b16_waterbirds
#   launch/tpu.sh --name=RUN --zone=ZONE --delete
#
#   --type       (default: v5e-8)
#   --spot       cheaper, and may be preempted
#   --project    (default: gcloud's)
#   --data       a gs:// folder, copied to data/ on each worker: --config.data.source=data/waterbirds
#   --attempts   (default: 5)
#   --wait       minutes to wait for each TPU (default: 360)
#   --runs       where the results go, without checkpoints (default: runs)
#   --keep       do not delete the VM; the same --name uses it again
#
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=launch/tpu_vm.sh
source "$root/launch/tpu_vm.sh"

name="" zone="" bucket="" type=v5e-8 spot="" project="" data="" attempts=5 wait=360 runs=runs keep="" delete=""
while (($#)); do
  case "$1" in
    --name=*) name="${1#*=}" ;;
    --zone=*) zone="${1#*=}" ;;
    --bucket=*) bucket="${1#*=}" ;;
    --type=*) type="${1#*=}" ;;
    --project=*) project="${1#*=}" ;;
    --data=*) data="${1#*=}" ;;
    --attempts=*) attempts="${1#*=}" ;;
    --wait=*) wait="${1#*=}" ;;
    --runs=*) runs="${1#*=}" ;;
    --spot) spot=1 ;;
    --keep) keep=1 ;;
    --delete) delete=1 ;;
    --dry-run) dry_run=1 ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "Unknown flag $1. See --help." ;;
  esac
  shift
done
[[ -n "$name" && -n "$zone" ]] || refuse "--name and --zone are needed. See --help."
node="$(slug "$name")" type="${type/#v5e-/v5litepod-}" where=("--zone=$zone" ${project:+"--project=$project"})
if [[ -n "$delete" ]]; then
  vm_deletion act
  exit
fi

check_run "$name" "$@"
need_count --attempts "$attempts"
need_count --wait "$wait"
[[ "$bucket" == gs://?* ]] || refuse "--bucket must be gs://BUCKET, where the run outlives its VM."
[[ -z "$data" || "$data" == gs://?* ]] || refuse "--data must be a gs:// folder."
[[ "$type" =~ -[0-9]+$ && -n "$(runtime_version "$type")" ]] || refuse "--type must be like v4-8, v5e-8, v5p-8 or v6e-8."
workdir="${bucket%/}/$name" results="$(home_expanded "${runs%/}")/$name"
arguments=("$@" "--workdir=$workdir")
if ((${type##*-} > 8)); then
  [[ "$1" != study ]] || refuse "A study runs on one host. Share it out over several VMs with --shard."
  arguments+=(--distributed)
fi

pause() { sleep "${VITSPUR_POLL_SECONDS:-30}"; }

pack_the_code() {
  # As it is now, with new configs too; and the same for every attempt.
  (cd "$root" && act tar czf "$scratch/vitspur.tgz" --exclude=__pycache__ \
    vitspur configs launch setup.py pyproject.toml constraints.txt README.md LICENSE)
}

# Until the TPU is active. Returns 1 if the request was lost on the way.
obtain() {
  local state requested="" deadline=$((SECONDS + 60 * wait))
  [[ -z "$dry_run" ]] || { vm_request && return; }
  while ((SECONDS < deadline)); do
    state="$(vm_state)" || state="not known"
    case "$state" in
      ACTIVE) return ;;
      "")
        [[ -z "$requested" ]] || return 1
        vm_request || { say "The request was refused. Check the zone, the type and your quota." && exit 1; }
        requested=1
        ;;
      FAILED | SUSPENDED)
        say "The request is $state."
        [[ "$state" != FAILED ]] || vm_describe >&2
        vm_deletion act
        [[ -z "$requested" ]] || return 1
        ;;
      *) say "The request is $state." ;;
    esac
    pause
  done
  say "No TPU came in $wait minutes."
  exit 1
}

# Sets `status`: the workers' worst, or empty if one was cut off.
run_on_the_workers() {
  local command connection=0
  command="mkdir -p vitspur && tar xzf vitspur.tgz -C vitspur && "
  command+="$(quoted bash vitspur/launch/tpu_worker.sh "$data" "${arguments[@]}")"
  { vm_send "$scratch/vitspur.tgz" vitspur.tgz && vm_run "$command"; } | tee "$scratch/output" || connection=$?
  status="$(sed -n 's/^.*vitspur ended with status \([0-9]*\).*$/\1/p' "$scratch/output" | sort -n | tail -n 1)"
  [[ -z "$dry_run" ]] || status=0
  if [[ "$status" == 143 ]] || [[ "$status" == 0 && "$connection" != 0 ]]; then
    status=""
  elif [[ -n "$status" && "$status" != 0 && "$status" != 2 ]]; then
    pause # A worker also fails when another is preempted.
    [[ "$(vm_state)" == ACTIVE ]] || status=""
  fi
}

give_back() {
  rm -r "$scratch"
  if [[ -n "$keep" ]]; then
    say "The TPU is kept, and costs money until: $(vm_deletion quoted)"
  elif [[ -n "$dry_run" || -n "$(vm_state || echo "not known")" ]] && ! vm_deletion act; then
    say "THE TPU WAS NOT DELETED, and costs money until: $(vm_deletion quoted)"
    exit 1
  fi
}

say "This creates the ${spot:+Spot }TPU VM $node ($type, in $zone), billed while it exists, up to $attempts times."
say "Should this script be killed, delete it with: $(vm_deletion quoted)"
say "It also creates $workdir, which stays. To delete that: $(removal "$workdir")"
# Before anything is rented.
[[ -n "$dry_run" ]] || gcloud storage buckets describe "gs://$(cut -d/ -f3 <<< "$bucket")" > /dev/null ||
  refuse "Cannot reach $bucket. Check its name, and gcloud auth login."

scratch="$(mktemp -d)" status=""
trap give_back EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM
pack_the_code
for ((attempt = 1; attempt <= attempts; attempt++)); do
  say "Attempt $attempt of $attempts."
  if obtain; then run_on_the_workers; fi
  [[ -z "$status" ]] || break
  pause
done
trap - EXIT
give_back

if [[ -z "$status" ]]; then
  say "Not finished after $attempts attempts. The same command goes on from the last checkpoint."
  exit 1
fi
((status == 0)) || exit "$status"
act mkdir -p "$results"
act gcloud storage rsync --recursive '--exclude=(.*/)?checkpoints/.*' "$workdir" "$results"
say "The results go to $results."
