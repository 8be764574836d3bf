"""`review.json` holds a person's decisions, which the report's page saves. It is checked like any other input."""

import binascii
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from vitspur import files
from vitspur.checks import definitions
from vitspur.checks.definitions import FORMAT, FORMAT_VERSION, MOST_KNOWN, Decision, Definition, Kind, KnownCue
from vitspur.checks.findings import unused_name
from vitspur.errors import InputError, suggest

MOST_BYTES = 8 << 20
MOST_CUES = 500
MOST_CENTRES = 256
LONGEST_NAME = 200
TEXTS = ("kind", "key", "annotator", "goes_with", "fails")


def read(location: str) -> list[KnownCue]:
    if not location:
        return []
    path = Path(location).expanduser()
    if not path.is_file():
        raise InputError(f"--review: there is no file {path}. The report's page saves one.")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"--review: {path} is over {MOST_BYTES >> 20} MB, which no review is.")
    content = files.read_json(path)
    if content.get("format") != FORMAT or not isinstance(content.get("cues"), list):
        raise InputError(f"--review: {path} is not a review. Save one from an audit's report.html.")
    files.check_version(path, content, FORMAT_VERSION)
    if len(content["cues"]) > MOST_CUES:
        raise InputError(f"--review: {path} has {len(content['cues']):,} cues; the limit is {MOST_CUES}.")

    cues: dict[Definition, KnownCue] = {}
    for number, record in enumerate(content["cues"], start=1):
        try:
            cue = _cue(record, [cue.name for cue in cues.values()])
        except ValueError as error:
            raise InputError(f"--review: {path}, cue {number}: {error}") from None
        earlier = cues.setdefault(cue.definition, cue)
        if earlier.decision != cue.decision:
            raise InputError(f"--review: {path} lists “{earlier.name}” twice, with two decisions. Remove one.")
    if sum(definition.kind in ("pattern", "word") for definition in cues) > MOST_KNOWN:
        raise InputError(f"--review: {path} has over {MOST_KNOWN} patterns and words. Remove those that are obsolete.")
    return list(cues.values())


def check_classes(cues: Sequence[KnownCue], classes: Sequence[str]) -> None:
    for cue in cues:
        for name in filter(None, (cue.definition.goes_with, cue.definition.fails)):
            if name not in classes:
                raise InputError(
                    f"--review: “{cue.name}” is about the class {name}, which the data lacks. Change that name in "
                    f"the file, or remove the cue. {suggest(name, classes[:20])}"
                )


def _cue(record: Any, taken: Sequence[str]) -> KnownCue:
    if not isinstance(record, dict) or record.keys() - {"name", "decision", "definition"}:
        raise ValueError("it must have a name, a decision and a definition, and nothing else.")
    decision: Any = record.get("decision")
    if isinstance(decision, str):
        decision = decision.strip().lower() or None
    if decision not in (None, *get_args(Decision)):
        raise ValueError(f"its decision cannot be {decision!r:.50}. Write shortcut, expected or null.")
    name = record.get("name")
    if not isinstance(name, str) or not 0 < len(name.strip()) <= LONGEST_NAME or _has_controls(name):
        raise ValueError(f"its name must be one line of text, of up to {LONGEST_NAME} letters.")
    return KnownCue(_definition(record.get("definition")), unused_name(name.strip(), taken), decision, True)


def _definition(record: Any) -> Definition:
    damaged = "its definition is damaged. Save the review from the report again."
    if not isinstance(record, dict) or record.keys() - {*TEXTS, "centres"} or record.get("kind") not in get_args(Kind):
        raise ValueError(damaged)
    if not all(isinstance(record.get(key, ""), str) and not _has_controls(record.get(key, "")) for key in TEXTS):
        raise ValueError(damaged)
    if record["kind"] != "pattern":
        if "centres" in record or bool(record.get("key")) == (record["kind"] == "background"):
            raise ValueError(damaged)
        return Definition.of(record)
    try:
        centres = definitions.unpacked(tuple(record["centres"]))
    except (KeyError, TypeError, ValueError, binascii.Error):
        raise ValueError(damaged) from None
    if not (record.get("goes_with") and centres.size and len(centres) <= MOST_CENTRES and np.isfinite(centres).all()):
        raise ValueError(damaged)
    return Definition.of(record)


def _has_controls(text: str) -> bool:
    """Tells line breaks, a terminal's escape codes, and halves of characters."""
    return any(unicodedata.category(letter) in ("Cc", "Cs") for letter in text)
