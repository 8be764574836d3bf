"""The page lists every check: whether it ran, what it found or why not, and what it could have missed."""

from typing import NamedTuple

from vitspur.checks.base import Check, Results, Status
from vitspur.checks.listing import CHECKS
from vitspur.stats.verdicts import WORDS

ORDER: tuple[Status, ...] = ("failed", "ran", "skipped")


class Item(NamedTuple):
    title: str
    question: str
    status: Status
    outcome: str


def items(results: Results) -> list[Item]:
    by_name = {check.name: check for check in CHECKS}
    listed = [_item(by_name[record["name"]], record, results) for record in results["checks"]]
    return sorted(listed, key=lambda item: ORDER.index(item.status))


def _item(check: Check, record: Results, results: Results) -> Item:
    sentences = [record["reason"]]
    if record["status"] == "ran":
        verdict = f"{WORDS[record['verdict']]}." if record["verdict"] else ""
        sentences = [
            verdict,
            check.reach(results) or "It gives no verdict: its section, below, has the figures.",
            *sentences,
        ]
    return Item(check.title, check.question, record["status"], " ".join(filter(None, sentences)))
