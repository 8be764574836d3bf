"""`vitspur cache` shows what takes the room in the cache, and clears it."""

from collections.abc import Sequence

from rich.filesize import decimal

from vitspur import cache, files
from vitspur.commands.terminal import Terminal
from vitspur.display.tables import Table
from vitspur.errors import InputError, suggest


def run(clear: Sequence[str] | None, terminal: Terminal) -> None:
    """`clear` has the kinds to remove. If it is empty, that is all of them."""
    named = [kind for word in clear or () for kind in word.split(",")]
    for kind in set(named) - cache.KINDS.keys():
        raise InputError(f"--clear cannot be {kind!r}. {suggest(kind, cache.KINDS)}")
    if clear is not None:
        doomed = [entry for kind in dict.fromkeys(named or cache.KINDS) for entry in cache.entries(kind)]
        freed = sum(map(cache.size, doomed))
        cache.clear(doomed)
        freed -= sum(cache.size(entry) for entry in doomed if entry.exists())
        terminal.say(f"Cleared {decimal(freed)}.")
    sizes = {kind: sum(map(cache.size, cache.entries(kind))) for kind in cache.KINDS}
    rows: list[Sequence[str]] = [
        [f"{kind}: {cache.KINDS[kind]}", decimal(sizes[kind])] for kind in sorted(sizes, key=lambda kind: -sizes[kind])
    ]
    notes = [
        "`vitspur cache --clear` removes it all, and `--clear datasets features` some. No run's folder depends on it.",
        "Files that vitspur did not write or that were changed, and whatever a link leads to, are left alone.",
        "Weights from the Hugging Face hub are in the hub's own cache: see `hf cache --help`.",
    ]
    total = ["total", decimal(sum(sizes.values()))]
    terminal.show(Table(f"The cache in {files.cache_root()}", ["kind", "size"], rows, [total], notes))
