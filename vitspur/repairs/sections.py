"""The report's section on repairs sets each refitted head beside the trained one."""

from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.display.sections import Section
from vitspur.display.tables import Table, abridged, accuracy_table, percent, points_in_a_cell
from vitspur.repairs.choosing import TRAINED

REFIT_NOTE = (
    "On validation, a head that is fitted or tuned there is scored by cross-validation. The test split has no say in "
    "any fit or choice."
)
GAIN_NOTE = (
    "Every image is scored by a head that saw neither it nor its original. The gain is in the midpoint of the worst "
    "group and the groups' mean, where a close call counts in part, with a 90% interval. With several cues it goes by "
    "each class under weights that balance them, and by any edited groups. "
    "Ordinary images are the unedited ones, as they come."
)
STAND_IN = "On the training images, which the trained head has learnt, a cross-validated plain head stands in for it."
METHODS = (
    "A head is the model's last layer. swap, transplant and graft fit one on edited copies too; weights and groups "
    "give more weight to the images that go against the cues; combined does both; xrm guesses such images from what "
    "is easiest to learn; tuned also trains the last blocks."
)
MOST_ROWS = 40

Results = Mapping[str, Any]


def sections(results: Results) -> list[Section]:
    if not (results.get("refit") or results.get("repair")):
        return []
    chosen = results["refitted_head"]
    comparison = results["repair"] or {}
    tables = _comparison_tables(comparison, chosen)
    notes = [f"Repair by {name}: skipped, as {reason}." for name, reason in comparison.get("skipped", {}).items()]
    if "repaired" in results:
        method = [f"{chosen}: {results['repaired']['method']}"] if chosen else [comparison["reason"]]
        return [Section("How the repair was chosen", tables=tables, notes=[*method, METHODS, *notes])]
    if results["refit"]:
        tables.append(_heads_table(results))
    if chosen and "test" in results["refit"][chosen]:
        tables.append(accuracy_table(f"Accuracy on test, with {chosen}", results["refit"][chosen]["test"], MOST_ROWS))
    return [Section("Repair", [gains_and_costs(results)], tables=tables, notes=notes, headline=True)]


def attribute_needed(splits: Sequence[str]) -> str:
    return ", ".join(splits) or "none"


def gains_and_costs(results: Results) -> str:
    """Returns what the head that an export gets does better and worse than the trained one."""
    chosen = results["refitted_head"]
    comparison = results["repair"] or {}
    if not chosen:
        return f"No refitted head is chosen: an export gets the trained one. {comparison.get('reason', '')}".strip()

    changes = []
    split = _split_to_show(results)
    if corrected := comparison.get("test"):
        changes.append(_change("group on test, by the groups of refit.groups,", corrected[TRAINED], corrected[chosen]))
    elif split in results["splits"] and split in results["refit"][chosen]:
        where = f"{_group_or_class(results)} on {split}"
        changes.append(_change(where, results["splits"][split], results["refit"][chosen][split]))
    head = comparison.get("heads", {}).get(chosen)
    if head and not (changes and comparison["groups_from"] == "the attribute"):
        trained = comparison["heads"][TRAINED]
        changes.append(
            f"in cross-validation the worst of {len(head['groups'])} groups goes from {trained['worst_group']:.1%} to "
            f"{head['worst_group']:.1%}, and ordinary images from {trained['ordinary']:.1%} to {head['ordinary']:.1%}"
        )
    if not changes:
        return f"An export gets the refitted head, {chosen}."
    sentence = f"With the head refitted by {chosen}, {'; '.join(changes)}."
    if head and head["interval"][0] <= 0:
        sentence += " Its gain is not clear of the noise."
    return sentence


def _split_to_show(results: Results) -> str:
    return next((split for split in ("test", "train") if split in results["splits"]), "test")


def _group_or_class(results: Results) -> str:
    are_classes = any(result["groups"].keys() == result["predicted"].keys() for result in results["splits"].values())
    return "class" if are_classes else "group"


def _change(where: str, before: Results, after: Results) -> str:
    return (
        f"the worst {where} goes from {before['worst_group']:.1%} to {after['worst_group']:.1%}, and the "
        f"average from {before['average']:.1%} to {after['average']:.1%}"
    )


def _comparison_tables(comparison: Results, chosen: str | None) -> list[Table]:
    heads = comparison.get("heads", {})
    if len(heads) < 2:
        return []
    rows = []
    for name, head in heads.items():
        gain = "" if name == TRAINED else points_in_a_cell(head["gain"], head["interval"])
        rows.append([_named(name, chosen), percent(head["worst_group"]), percent(head["ordinary"]), gain])
    notes = [comparison["reason"], GAIN_NOTE]
    if comparison["with_training"]:
        notes.append(STAND_IN)
    if comparison["groups_from"] in ("words", "the cues"):
        notes.append("These groups are model-labelled: groups.csv has them.")
    header = ["head", "worst group", "ordinary images", "gain, in points"]
    tables = [Table("Heads on the same groups", header, rows, notes=notes)]

    if chosen and chosen in heads:
        before = heads[TRAINED]["groups"]
        after = heads[chosen]["groups"]
        counts = comparison["counts"]
        rows = [[name, f"{count:,}", percent(before[name]), percent(after[name])] for name, count in counts.items()]
        table = Table("Before and after, held out", ["group", "images", "trained head", chosen], rows)
        tables.append(abridged(table, MOST_ROWS, [before[name] for name in counts], "worst"))
    return tables


def _heads_table(results: Results) -> Table:
    """Returns the heads' figures by split. Validation's are left out where they are of other groups."""
    chosen = results["refitted_head"]
    comparison = results["repair"] or {}
    current_groups = comparison.get("groups_sha256")
    corrected = comparison.get("test")
    split = _split_to_show(results)

    def row(name: str, head: Results) -> list[str]:
        on_val = percent(head["cross_validated"].get("worst_group"))
        on_split = head.get(split, {})
        cells = [
            _named(name, chosen),
            attribute_needed(head["attribute_from"]),
            on_val if head["groups_sha256"] == current_groups else "other groups",
            percent(on_split.get("worst_group")),
            percent(on_split.get("average")),
        ]
        if corrected:
            cells.append(percent(corrected.get(name, {}).get("worst_group")))
        return cells

    trained = {
        **results["splits"],
        "attribute_from": results["training"]["attribute_from"],
        "cross_validated": results["splits"].get("val", {}),
        "groups_sha256": None,
    }
    rows = [row(name, head) for name, head in {TRAINED: trained, **results["refit"]}.items()]
    part = _group_or_class(results)
    val_part = "group" if current_groups else part
    header = ["head", "attribute from", f"val worst {val_part}", f"{split} worst {part}", f"{split} average"]
    if corrected:
        header.append("test worst of refit.groups")
    notes = [REFIT_NOTE]
    if chosen:
        notes.append(f"{chosen}: {results['refit'][chosen]['method']}")
    return Table("Refitted heads", header, rows, notes=notes)


def _named(name: str, chosen: str | None) -> str:
    if name == TRAINED:
        return "trained head"
    return f"{name} (chosen)" if name == chosen else name
