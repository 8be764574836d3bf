"""The report's section on repairs sets each refitted head beside the trained one."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.analysis.finding import with_interval
from vitspur.repair.comparison import TRAINED
from vitspur.repair.refitting import RELABELLED
from vitspur.report.sections import Section
from vitspur.report.tables import Table, abridged, accuracy_table, percent

REFIT_NOTE = (
    "On validation, a head that is fitted or tuned there is scored by cross-validation. The test split has no say in "
    "any fit or choice."
)
GAIN_NOTE = (
    "Every image is scored by a head that saw neither it nor its original. The gain is in the midpoint of the worst "
    "group and the groups' mean, where a close call counts in part, with a 90% interval. "
    "Ordinary images are the unedited ones, as they come."
)
STAND_IN = "On the training images, which the trained head has learnt, a cross-validated plain head stands in for it."
MOST_ROWS = 40

Results = Mapping[str, Any]


def sections(results: Results) -> list[Section]:
    if not (results.get("refit") or results.get("repair")):
        return []
    chosen, compared = results["refitted_head"], results.get("repair") or {}
    tables = [*_comparison(compared, chosen), *_by_split(results)]
    if after := chosen and results["refit"][chosen].get("test"):
        tables.append(accuracy_table(f"Accuracy on test, with {chosen}", after, MOST_ROWS))
    notes = [f"Repair by {name}: skipped, as {reason}." for name, reason in compared.get("skipped", {}).items()]
    return [Section("Repair", gains_and_costs(results), tables=tables, notes=notes, headline=True)]


def attribute_needed(splits: Sequence[str]) -> str:
    return ", ".join(splits) or "none"


def gains_and_costs(results: Results) -> str:
    """Returns what the head that an export gets does better and worse than the trained one."""
    chosen, compared = results["refitted_head"], results.get("repair") or {}
    if not chosen:
        return f"No refitted head is chosen: an export gets the trained one. {compared.get('reason', '')}".strip()
    changes = []
    split = next((name for name in ("test", "train") if name in results["splits"]), "test")
    if on_corrected := compared.get("test"):
        changes.append(_change("test, by the groups of refit.groups,", on_corrected[TRAINED], on_corrected[chosen]))
    elif (before := results["splits"].get(split)) and (after := results["refit"][chosen].get(split)):
        changes.append(_change(split, before, after, "group" if results.get("attributes", True) else "class"))
    if (head := compared.get("heads", {}).get(chosen)) and not (changes and compared["groups_from"] == "the attribute"):
        trained = compared["heads"][TRAINED]
        changes.append(
            f"in cross-validation the worst of {len(head['groups'])} groups goes from {trained['worst_group']:.1%} to "
            f"{head['worst_group']:.1%}, and ordinary images from {trained['ordinary']:.1%} to {head['ordinary']:.1%}"
        )
    if not changes:
        return f"An export gets the refitted head, {chosen}."
    doubt = " Its gain is not clear of the noise." * bool(head and head["interval"][0] <= 0)
    return f"With the head refitted by {chosen}, {'; '.join(changes)}.{doubt}"


def _change(where: str, before: Results, after: Results, part: str = "group") -> str:
    return (
        f"the worst {part} on {where} goes from {before['worst_group']:.1%} to {after['worst_group']:.1%}, and the "
        f"average from {before['average']:.1%} to {after['average']:.1%}"
    )


def _comparison(compared: Results, chosen: str | None) -> list[Table]:
    if len(heads := compared.get("heads", {})) < 2:
        return []
    rows: list[Sequence[str]] = [
        [
            _named(name, chosen),
            percent(one["worst_group"]),
            percent(one["ordinary"]),
            "" if name == TRAINED else with_interval(one["gain"], one["interval"]),
        ]
        for name, one in heads.items()
    ]
    notes = [compared["reason"], GAIN_NOTE, *[STAND_IN] * compared["with_training"]]
    notes += ["The groups of words are model-labelled: groups.csv has them."] * (compared["groups_from"] == "words")
    tables = [
        Table(
            "Heads on the same groups", ["head", "worst group", "ordinary images", "gain, in points"], rows, [], notes
        )
    ]
    if chosen in heads:
        before, after = heads[TRAINED]["groups"], heads[chosen]["groups"]
        listed: list[Sequence[str]] = [
            [name, f"{count:,}", percent(before[name]), percent(after[name])]
            for name, count in compared["counts"].items()
        ]
        table = Table("Before and after, held out", ["group", "images", "trained head", str(chosen)], listed, [])
        tables.append(abridged(table, MOST_ROWS, [before[name] for name in compared["counts"]], "worst"))
    return tables


def _by_split(results: Results) -> list[Table]:
    """Returns the heads' figures by split. Validation's are left out where they are of other groups."""
    chosen, heads, compared = results["refitted_head"], results.get("refit") or {}, results.get("repair") or {}
    split = next((name for name in ("test", "train") if name in results["splits"]), "test")
    current, on_corrected = compared.get("groups_sha256"), compared.get("test")

    def row(name: str, needs: Sequence[str], val: Results, scored: Results, groups: str | None) -> Sequence[str]:
        on_val = percent(val.get("worst_group")) if groups == current else "other groups"
        shares = map(percent, (scored.get("worst_group"), scored.get("average")))
        corrected = (
            [percent(on_corrected[name]["worst_group"]) if name in on_corrected else "n/a"] if on_corrected else []
        )
        return [_named(name, chosen), attribute_needed(needs), on_val, *shares, *corrected]

    trained = [results["splits"].get(name, {}) for name in ("val", split)]
    rows = [row(TRAINED, results["training"]["attribute_from"], trained[0], trained[1], None)]
    for name, one in heads.items():
        groups = one.get("groups_sha256", "unknown" if name.endswith(RELABELLED) else None)
        rows.append(row(name, one["attribute_from"], one["cross_validated"], one.get(split, {}), groups))
    part = "group" if results.get("attributes", True) else "class"
    header = [
        "head",
        "attribute from",
        f"val worst {'group' if current else part}",
        f"{split} worst {part}",
        f"{split} average",
    ]
    notes = [REFIT_NOTE, *([f"{chosen}: {heads[chosen]['method']}"] if chosen else [])]
    table = Table("Refitted heads", header + ["test worst of refit.groups"] * bool(on_corrected), rows, [], notes)
    return [table] if heads else []


def _named(name: str, chosen: str | None) -> str:
    return "trained head" if name == TRAINED else name + " (chosen)" * (name == chosen)
