#!/usr/bin/env bash
# Sourced by tpu.sh: all that knows the Cloud TPU API, so that another way to rent a TPU replaces this file alone.
# shellcheck disable=SC2154  # tpu.sh sets node, type, spot, valid and where.

runtime_version() {
  case "$1" in
    v[234]-*) echo tpu-ubuntu2204-base ;;
    v5litepod-*) echo v2-alpha-tpuv5-lite ;;
    v5p-*) echo v2-alpha-tpuv5 ;;
    v6e-*) echo v2-alpha-tpuv6e ;;
    *) return 1 ;;
  esac
}

# Empty if there is no request. It fails if gcloud does, which says nothing about the TPU.
vm_state() {
  gcloud compute tpus queued-resources list "${where[@]}" "--filter=name~/$node\$" '--format=value(state.state)'
}

vm_request() {
  act gcloud compute tpus queued-resources create "$node" "--node-id=$node" "${where[@]}" \
    "--accelerator-type=$type" "--runtime-version=$(runtime_version "$type")" ${spot:+--spot} \
    "--valid-until-duration=${valid}m" --quiet
}

vm_is_offered() {
  gcloud compute tpus tpu-vm accelerator-types describe "$type" "${where[@]}" --quiet > /dev/null &&
    gcloud compute tpus tpu-vm versions describe "$(runtime_version "$type")" "${where[@]}" --quiet > /dev/null
}

vm_quota_advice() {
  case "$type" in
    v5litepod-[148]) echo "A v5e of up to 8 chips draws on the serving quota, which is often 4. Check yours." ;;
    *) echo "Check your quota for $type." ;;
  esac
}

vm_describe() { gcloud compute tpus queued-resources describe "$node" "${where[@]}"; }

vm_deletion() { "$@" gcloud compute tpus queued-resources delete "$node" "${where[@]}" --force --quiet; }

# Without these, ssh would wait for ever on a Spot VM that has vanished.
keep_alive=(-oServerAliveInterval=30 -oServerAliveCountMax=4 -oConnectTimeout=60)

vm_send() {
  act gcloud compute tpus tpu-vm scp "$1" "$node:$2" "${where[@]}" --worker=all --quiet \
    "${keep_alive[@]/#/--scp-flag=}" < /dev/null
}

vm_run() {
  act gcloud compute tpus tpu-vm ssh "$node" "${where[@]}" --worker=all --quiet \
    "${keep_alive[@]/#/--ssh-flag=}" "--command=$1" < /dev/null
}
