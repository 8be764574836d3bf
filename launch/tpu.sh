#!/usr/bin/env bash
# Rents a TPU VM, runs vitspur on all its workers, fetches the results and deletes the VM.
# After a preemption it rents another, and the run goes on from its last checkpoint.
#
#   launch/tpu.sh --name=RUN --zone=ZONE --bucket=gs://BUCKET [FLAGS] [--dry-run] -- train --config=vit_b16_waterbirds
#   launch/tpu.sh --name=RUN --zone=ZONE --delete
#
#   --type       (default: v5e-4)
#   --spot       cheaper, and may be preempted
#   --project    (default: gcloud's)
#   --data       a gs:// folder, copied to data/ on each worker: --config.data.source=data/waterbirds
#   --attempts   (default: 5)
#   --wait       minutes to wait for each TPU (default: 360)
#   --valid      minutes after which a request that still waits expires, and is made anew (default: 15)
#   --runs       where the results go, without checkpoints (default: runs)
#   --keep       do not delete the VM; the same --name uses it again
#   --no-check   do not check vitspur's command on this machine first, which installs vitspur here
#
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=launch/tpu_vm.sh
source "$root/launch/tpu_vm.sh"
# shellcheck source=launch/tpu_checks.sh
source "$root/launch/tpu_checks.sh"

name="" zone="" bucket="" type=v5e-4 spot="" project="" data="" attempts=5 wait=360 valid=15 runs=runs
keep="" delete="" no_check=""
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
    --valid=*) valid="${1#*=}" ;;
    --runs=*) runs="${1#*=}" ;;
    --spot) spot=1 ;;
    --keep) keep=1 ;;
    --delete) delete=1 ;;
    --no-check) no_check=1 ;;
    --dry-run) dry_run=1 ;;
    --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "Unknown flag $1. See --help." ;;
  esac
  shift
done
[[ -n "$name" && -n "$zone" ]] || refuse "--name and --zone are needed. See --help."
node="$(slug "$name")" type="${type/#v5e-/v5litepod-}" where=("--zone=$zone" ${project:+"--project=$project"})
poll="${VITSPUR_POLL_SECONDS:-30}"

# In the background, as the shell would otherwise put off a signal until the sleep is over.
pause() { sleep "$poll" & wait $!; }

# A request cannot be deleted while it is PROVISIONING, which may take an hour. Nor while the network is down.
withdraw() {
  local state try
  [[ -z "$dry_run" ]] || { vm_deletion act && return; }
  for ((try = 0; try < ${VITSPUR_DELETE_TRIES:-240}; try++)); do
    state="$(vm_state)" || state="not known"
    [[ -n "$state" ]] || return 0
    ! vm_deletion command || return 0
    say "The request is $state, and cannot be deleted yet. Trying again."
    pause
  done
  say "THE TPU WAS NOT DELETED, and costs money until: $(vm_deletion quoted)"
  return 1
}

if [[ -n "$delete" ]]; then
  withdraw
  exit
fi

check_run "$name" "$@"
need_count --attempts "$attempts"
need_count --wait "$wait"
need_count --valid "$valid"
[[ "$bucket" == gs://?* ]] || refuse "--bucket must be gs://BUCKET, where the run outlives its VM."
[[ -z "$data" || "$data" == gs://?* ]] || refuse "--data must be a gs:// folder."
[[ "$type" =~ -[0-9]+$ && -n "$(runtime_version "$type")" ]] || refuse "--type must be like v4-8, v5e-8, v5p-8 or v6e-8."
workdir="${bucket%/}/$name" results="$(home_expanded "${runs%/}")/$name"
arguments=("$@" "--workdir=$workdir") several=""
if ((${type##*-} > 8)); then
  [[ "$1" != study ]] || refuse "A study runs on one host. Share it out over several VMs with --shard."
  arguments+=(--distributed) several=1
fi

pack_the_code() {
  # As it is now, with new configs too; and the same for every attempt.
  (cd "$root" && act tar czf "$scratch/vitspur.tgz" --exclude=__pycache__ \
    vitspur configs launch setup.py pyproject.toml constraints.txt README.md LICENSE)
}

# Until the TPU is active. Returns 1 if the request was lost on the way.
obtain() {
  local state requested="" expiry=0 deadline=$((SECONDS + 60 * wait))
  [[ -z "$dry_run" ]] || { vm_request && return; }
  while ((SECONDS < deadline)); do
    state="$(vm_state)" || state="not known"
    case "$state" in
      ACTIVE) return ;;
      "")
        [[ -z "$requested" ]] || return 1
        expiry=$((SECONDS + ${VITSPUR_MINUTE_SECONDS:-60} * valid))
        vm_request || { say "The request was refused. $(vm_quota_advice)" && exit 1; }
        requested=1
        ;;
      FAILED | SUSPENDED)
        if [[ "$state" == FAILED && -n "$requested" ]] && ((SECONDS >= expiry)); then
          say "The request has expired. Making another."
          requested=""
        else
          say "The request is $state."
          [[ "$state" != FAILED ]] || vm_describe >&2 || true
        fi
        withdraw || exit 1
        [[ -z "$requested" ]] || return 1
        continue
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

# Even with --keep, a request that is still waiting is withdrawn: nobody would see it granted.
give_back() {
  rm -rf "$scratch"
  if [[ -n "$keep" ]] && [[ -n "$dry_run" || "$(vm_state)" == ACTIVE ]]; then
    say "The TPU is kept, and costs money until: $(vm_deletion quoted)"
  else
    withdraw
  fi
}

# No trap sees kill -9. The watcher has a process group of its own, so that what ends this script does not end it too.
start_watcher() {
  set -m
  (
    trap '' HUP INT
    while kill -0 $$; do sleep 1; done
    give_back
  ) < /dev/null > /dev/null 2>&1 &
  watcher=$!
  disown
  set +m
}

finish() {
  local failed=0
  trap - EXIT
  trap '' PIPE
  give_back || failed=1
  [[ -z "$watcher" ]] || kill "$watcher" 2> /dev/null || true
  ((!failed)) || exit 1
}

say "This creates the ${spot:+Spot }TPU VM $node ($type, in $zone), billed while it exists, up to $attempts times."
say "Should this machine go off or lose its network, delete it with: $(vm_deletion quoted)"
say "It also creates $workdir, which stays. To delete that: $(removal "$workdir")"
[[ -n "$dry_run" ]] || check_before_renting

scratch="$(mktemp -d)" status="" watcher=""
[[ -n "$dry_run" ]] || start_watcher
trap finish EXIT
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
finish

if [[ -z "$status" ]]; then
  say "Not finished after $attempts attempts. The same command goes on from the last checkpoint."
  exit 1
fi
((status == 0)) || exit "$status"
act mkdir -p "$results"
act gcloud storage rsync --recursive '--exclude=(.*/)?checkpoints/.*' "$workdir" "$results"
say "The results go to $results."
