#!/usr/bin/env bash
# Sourced by the other scripts. Written for bash 3.2, which is what macOS has.
set -euo pipefail

# shellcheck disable=SC2034
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
dry_run=""

# A terminal that has gone must not end a script that is cleaning up.
say() { printf '%s\n' "$*" >&2 || true; }

refuse() {
  say "Error: $*"
  exit 2
}

# The comment at the top of the calling script.
usage() { sed -n '/shellcheck/q; 2,$s/^# \{0,1\}//p' "$0"; }

# Its arguments as one line, which any POSIX shell reads back as the same words.
quoted() {
  local word line="" apostrophe="'\\''"
  for word in "$@"; do
    case "$word" in
      "" | *[!A-Za-z0-9_./:=,@%+-]*) word="'${word//\'/$apostrophe}'" ;;
    esac
    line="$line $word"
  done
  printf '%s\n' "${line# }"
}

# Runs a command that changes something. A dry run prints it.
act() {
  if [[ -n "$dry_run" ]]; then quoted "$@"; else "$@"; fi
}

need_count() {
  [[ "$2" =~ ^[1-9][0-9]{0,5}$ ]] || refuse "$1 must be 1 or more, not '$2'."
}

# A name that a cloud or a scheduler accepts, and that differs for every run name.
slug() {
  local plain
  plain="$(printf %s "$1" | LC_ALL=C tr '[:upper:]' '[:lower:]' | LC_ALL=C tr -cs 'a-z0-9' - | cut -c 1-30)"
  printf 'vitspur-%s-%s\n' "$plain" "$(printf %s "$1" | cksum | cut -d ' ' -f 1)" | tr -s -
}

# A shell leaves the tilde of --flag=~/folder as it is.
home_expanded() {
  if [[ "$1" == \~ || "$1" == \~/* ]]; then printf '%s\n' "$HOME${1:1}"; else printf '%s\n' "$1"; fi
}

removal() {
  if [[ "$1" == gs://* ]]; then quoted gcloud storage rm --recursive "$1"; else quoted rm -r -- "$1"; fi
}

# The scripts name the workdir themselves, so that every attempt gets the same one.
check_run() {
  local name="$1" word
  shift
  [[ -n "$name" ]] || refuse "--name is needed. See --help."
  case "$name" in
    */* | . | .. | *[*?[#]* | *$'\n'*) refuse "--name is a folder's name, without / * ? [ or #." ;;
  esac
  [[ "${1:-}" =~ ^(train|eval|study)$ ]] || refuse "End with -- and the command: train, eval or study, with its flags."
  for word in "$@"; do
    [[ "$word" != --workdir* ]] || refuse "Leave out --workdir: it follows from --name."
  done
}
