#!/usr/bin/env bash
# Sourced by tpu.sh: all that can be found wrong before a TPU is rented.
# shellcheck disable=SC2154  # tpu.sh sets the variables.

check_before_renting() {
  command -v gcloud > /dev/null || refuse "gcloud is not installed. See https://cloud.google.com/sdk/docs/install"
  gcloud storage buckets describe "gs://$(cut -d/ -f3 <<< "$bucket")" > /dev/null ||
    refuse "Cannot reach $bucket. Check its name, and gcloud auth login."
  vm_is_offered || refuse "There is no $type in $zone. Check both, and that the project has the Cloud TPU API on."
  [[ -z "$data" ]] || gcloud storage ls "$data" > /dev/null || refuse "--data: there is nothing at $data."
  { mkdir -p "${results%/*}" && [[ -w "${results%/*}" ]]; } || refuse "--runs: cannot write to ${results%/*}."
  check_ssh_key
  [[ -n "$no_check" ]] || check_command
}

check_ssh_key() {
  local key="$HOME/.ssh/google_compute_engine" fingerprint held
  if [[ ! -f "$key" ]]; then
    say "Creating gcloud's ssh key, $key, without a passphrase."
    { (umask 077 && mkdir -p "${key%/*}") && ssh-keygen -q -t rsa -N "" -f "$key"; } || refuse "Cannot create $key."
  fi
  fingerprint="$(ssh-keygen -lf "$key" | cut -d ' ' -f 2)" || refuse "$key is no ssh key. Move it away."
  held="$(ssh-add -l 2> /dev/null)" || held=""
  [[ "$held" != *"$fingerprint"* ]] || return 0
  ssh-keygen -y -P "" -f "$key" > /dev/null 2>&1 ||
    refuse "The TPU would wait for the passphrase of your ssh key. First run: $(quoted ssh-add "$key")"
  [[ -z "$held" || -z "$several" ]] ||
    refuse "With several workers, gcloud wants its key in your ssh agent. First run: $(quoted ssh-add "$key")"
}

check_command() {
  local needed path
  needed="$(bash -c 'source "$0" && exec python -m vitspur.commands.preflight "$@"' "$root/scripts/setup.sh" \
    "${arguments[@]}")" || refuse "The command failed its check here, so nothing was rented. --no-check skips that."
  while IFS= read -r path; do
    [[ -n "$path" ]] || continue
    [[ -n "$data" ]] || refuse "The command reads data$path, but there is no --data to copy there."
    gcloud storage ls "${data%/}${path%/}" > /dev/null || refuse "The command reads data$path, which $data lacks."
  done <<< "$needed"
}
