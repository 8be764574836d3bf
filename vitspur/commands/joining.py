"""`--distributed` and `--coordinator` join this process to the other hosts."""

import logging

from vitspur.commands.terminal import Terminal
from vitspur.devices import hosts

log = logging.getLogger(__name__)


def join(coordinator: str | None, count: int | None, index: int | None, terminal: Terminal) -> None:
    log.info("Waiting up to five minutes for the other hosts.")
    hosts.join(coordinator, count, index)
    if not hosts.is_leader():
        log.info("Joined. Host 0 shows the progress and writes the results.")
        terminal.keep_to_errors()
