"""The audits of a multi-label model's labels are summed up in one verdict, one table and one page."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.display.sections import Section
from vitspur.display.tables import Table, percent
from vitspur.errors import first_few
from vitspur.report.page import Page
from vitspur.stats import verdicts

Results = Mapping[str, Any]

METRICS = {"auroc": "AUROC", "sensitivity": "sensitivity", "specificity": "specificity"}
NOT_AUDITED = "It cannot be audited, as the data has no image with it, or none without."
STATUSES = ("failed", "ran", "skipped")  # The first that any label has is that of them all.


def results(by_label: Mapping[str, Results | None], folders: Mapping[str, str], notes: Sequence[str]) -> dict[str, Any]:
    """A label that could not be audited has no results, and keeps the model from being cleared."""
    audited = {label: own for label, own in by_label.items() if own}
    first = next(iter(audited.values()))
    labels = {label: _entry(own, folders.get(label)) for label, own in by_label.items()}
    labels = dict(sorted(labels.items(), key=lambda item: verdicts.rank(item[1]["verdict"])))
    cues = [{**cue, "label": label} for label, own in audited.items() for cue in own["cues"]]
    notes = [
        *notes,
        f"Each of {len(audited):,} labels is audited as a task of its own. Together they have the chance of a false "
        "verdict that one audit has, so each needs more evidence than it would alone.",
    ]
    flags = [flag for flag in first["audit"]["flags"] if not flag.startswith("--positive-class=")]
    return {
        "audit": first["audit"] | {"flags": flags},
        "verdict": verdicts.strongest(entry["verdict"] for entry in labels.values()),
        "finding": _finding(labels),
        "labels": labels,
        "checks": [_check(records) for records in zip(*(own["checks"] for own in audited.values()), strict=True)],
        "cues": sorted(cues, key=lambda cue: verdicts.rank(cue["verdict"])),
        "notes": notes,
        "warnings": _warnings(audited),
    }


def table(results: Results) -> Table:
    rows = [
        [label, entry["verdict"].replace("_", " "), _share(entry), *(percent(entry[key]) for key in METRICS)]
        for label, entry in results["labels"].items()
    ]
    return Table("Labels", ["label", "verdict", "images with it", *METRICS.values()], rows)


def page(results: Results) -> Page:
    about = results["audit"]
    sections = [
        Section(
            f"{label}: {verdicts.WORDS[entry['verdict']].lower()}",
            [entry["finding"]],
            link=f"{entry['folder']}/report.html" if entry["folder"] else "",
        )
        for label, entry in results["labels"].items()
    ]
    return Page(
        about["title"],
        [f"{verdicts.WORDS[results['verdict']]}. {results['finding']}"],
        results["warnings"],
        [Section("Labels", tables=[table(results)]), *sections],
        {},
        notes=results["notes"],
        facts={"Model": about["model"], "Data": about["data"]},
    )


def _share(entry: Results) -> str:
    return f"{entry['positives']:,} of {entry['count']:,}" if entry["count"] else "not audited"


def _entry(own: Results | None, folder: str | None) -> dict[str, Any]:
    if own is None:
        about = {"verdict": "inconclusive", "finding": NOT_AUDITED, "folder": None, "count": 0, "positives": 0}
        return about | dict.fromkeys(METRICS)
    judged = own["splits"]["test"]
    counts = [group["count"] for group in judged["groups"].values()]  # The positive class has the second half.
    return {
        "verdict": own["verdict"],
        "finding": own["finding"],
        "folder": folder,
        "count": judged["count"],
        "positives": sum(counts[len(counts) // 2 :]),
        **{key: judged[key] for key in METRICS},
    }


def _finding(labels: Mapping[str, Results]) -> str:
    leading, entry = next(iter(labels.items()))
    alike = [label for label, other in labels.items() if other["verdict"] == entry["verdict"]]
    which = f"{len(alike):,} of {len(labels):,} labels: {first_few(alike)}"
    return f"That is the verdict for {which}. For {leading}: {entry['finding']}"


def _check(records: Sequence[Results]) -> dict[str, Any]:
    worst = min(records, key=lambda record: STATUSES.index(record["status"]))
    given = [record["verdict"] for record in records if record["verdict"]]
    return {**worst, "verdict": verdicts.strongest(given) if given else None}


def _warnings(audited: Mapping[str, Results]) -> list[str]:
    labels_of: dict[str, list[str]] = {}
    for label, own in audited.items():
        for warning in own["warnings"]:
            labels_of.setdefault(warning, []).append(label)
    return [
        warning if len(labels) == len(audited) else f"For {first_few(labels)}: {warning}"
        for warning, labels in labels_of.items()
    ]
