"""Version 1 of runs and audits is read into version 2, in memory. No other module knows what version 1 held.

Version 1 gained keys from release to release, so any key that is filled in here may be missing from a file.
"""

import os
import re
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.buckets import Location
from vitspur.config import ANALYSIS_OPTIONS, defaults, flatten

Content = dict[str, Any]

# How the data was read before there was a key under `data.` for it.
BEFORE_THE_KEY = {"bins": 0, "join_copies": False, "infer_layout": False, "bit_depth": 16, "reduce_photographs": False}
OTHER_DEFAULTS = ("data.test_colours", "eval.attention_distances", "train.optimizer")
CHECKS = (
    "background", "concepts", "properties", "names", "suspects", "occlusion",
    "consistency", "masked_attention", "rollout", "ood", "slices",
)  # fmt: skip
WHERE_BY_QUESTION = {"place": "off_object", "overlay": "off_object"}
# All that an audit wrote, beside its config.
AUDIT_FILES = ("results.json", "report.html", "folds.csv", "skipped_rows.csv", "predictions", "figures", "analyses")
AUDIT_FILE = re.compile(
    r"results\.json|report\.html|(folds|skipped_rows|predictions/test|analyses/(words|attributes_test))\.csv"
    r"|figures/\w+\.(png|pdf)|analyses/\w+\.np[yz]|analyses/masks/.*\.png"
)
COPYING_SECONDS = 2  # The files of a copied folder get their times in any order.


def run_config(stored: Content) -> Content:
    """Returns the config with every key, and under `kept` what the run does otherwise than a new one would."""
    data = stored["data"]
    config = dict(stored)
    for section, keys in defaults().to_dict().items():
        if isinstance(keys, dict):
            config[section] = keys | stored.get(section, {})
    # Four colours were the default, and were stored for every dataset.
    config["data"]["test_colours"] = data.get("test_colours", "all") if data["name"] == "cmnist" else "paper"

    reading = {name: value for name, value in BEFORE_THE_KEY.items() if name not in data}
    if "bit_depth" in stored["provenance"]["data"]:  # It did not go by the depth that a DICOM file states.
        reading["bit_depth"] = stored["provenance"]["data"]["bit_depth"]
    unset = sorted(ANALYSIS_OPTIONS.keys() - flatten(stored).keys())
    config["kept"] = {
        "reading": reading,
        "lenient_data": True,
        "lenient_weights": "infer_layout" not in data,
        "unset": unset,
        "other_defaults": [key for key in OTHER_DEFAULTS if key not in unset],
    }
    return config


def run_evaluation(stored: Content) -> Content:
    """Returns `analyses/settings.json`. A key that it predates had its default's effect."""
    return stored | {"settings": ANALYSIS_OPTIONS | stored["settings"]}


def run_results(stored: Content) -> Content:
    lacking = []
    if "skipped" not in stored:
        lacking.append("It is older than the analyses. `vitspur eval` adds them.")
    if "verdict" not in stored:
        lacking.append("Its closing sentence is from a test that raised false alarms. `vitspur eval` corrects it.")
    if "refit" not in stored:
        lacking.append("It is older than the repairs. `vitspur eval` adds one, given refit.method.")
    empty: Content = dict.fromkeys(("epochs", "refit", "refitted_head", "repair"))
    empty["training"] = {"frozen": False, "loss": "erm", "sampler": "uniform", "attribute_from": [], "jtt": None}
    results: Content = empty | _of_the_checks(stored) | {"outdated": lacking}
    results["training"] = {"optimizer": "sgd", "freeze": []} | results["training"]
    if results["refit"]:
        results["refit"] = {name: _refitted_head(name, head) for name, head in results["refit"].items()}
    return results


def audit_results(stored: Content) -> Content:
    return _of_the_checks(stored)


def audit_config(stored: Content, folder: Location) -> Content:
    """Adds the digests of the audit's files. One that is newer than the results was changed, and gets none."""
    folder = Path(folder)
    results = folder / "results.json"
    finished = results.stat().st_mtime + COPYING_SECONDS if results.is_file() else float("inf")
    paths = [folder / name for name in AUDIT_FILES]
    paths += [Path(place, name) for top in paths for place, _, names in os.walk(top) for name in names]
    digests = {}
    for path in paths:
        name = path.relative_to(folder).as_posix()
        if AUDIT_FILE.fullmatch(name) and path.is_file():
            digests[name] = files.sha256(path) if path.stat().st_mtime <= finished else ""
    return stored | {"sha256": digests}


def _of_the_checks(stored: Content) -> Content:
    results: Content = dict.fromkeys((*CHECKS, "verdict", "leading"))
    results |= {"attributes": {}, "analyses": {}, "skipped": {}}
    results |= stored
    if properties := results["properties"]:
        measured = [entry | {"where": _where_a_property_is(entry["name"])} for entry in properties["measured"]]
        results["properties"] = properties | {"measured": measured}
    if names := results["names"]:
        found = [entry | {"effect": None, "in_doubt": not entry["tested"]} for entry in names["found"]]
        results["names"] = names | {"found": found}
    if background := results["background"]:
        results["background"] = background | {"followed_up": []}
    if slices := results["slices"]:
        results["slices"] = slices | {"found": [{"names": []} | entry for entry in slices["found"]]}
    results["checks"] = [_groups_check(results), *(_check(name, results) for name in CHECKS)]
    results["cues"] = [_cue(number, cue, results) for number, cue in enumerate(stored.get("cues") or [], start=1)]
    return results


def _where_a_property_is(name: str) -> str:
    if name == "mark at the centre":
        return "on_object"
    return "off_object" if name.startswith("mark at ") else "whole_image"


def _groups_check(results: Content) -> Content:
    strongest: Content = next(iter(results["attributes"].values()), {})
    return {"name": "groups", "status": "ran", "reason": None, "verdict": strongest.get("verdict")}


def _check(name: str, results: Content) -> Content:
    record = results[name]
    if not record:
        reason = f"Not run, as {results['skipped'].get(name, 'it was not asked for')}."
        return {"name": name, "status": "skipped", "reason": reason, "verdict": None}
    given = {entry.get("verdict") for entry in (record, *record.get("measured", []), *record.get("found", []))}
    verdict = next((word for word in ("shortcut", "harder", "inconclusive", "none_found") if word in given), None)
    return {"name": name, "status": "ran", "reason": None, "verdict": verdict}


def _cue(number: int, cue: Content, results: Content) -> Content:
    is_word = cue["labelled_by"] == "model"
    entries = results["names"]["found"] if is_word else results["properties"]["measured"]
    entry = next(entry for entry in entries if (entry["name"], entry["class"]) == (cue["name"], cue["class"]))
    effect = entry.get("effect") or {}
    return cue | {
        "id": f"c{number}",
        "where": WHERE_BY_QUESTION.get(entry["question"], "whole_image") if is_word else entry["where"],
        "evidence": "edit" if cue["tested"] else "groups",
        "effect": effect.get("gap"),
        "interval": effect.get("interval"),
    }


def _refitted_head(name: str, head: Content) -> Content:
    return {"groups_sha256": "unknown" if name.endswith("_relabelled") else None} | head
