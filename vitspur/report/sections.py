"""Each analysis in a run's results, as a sentence and a table."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from vitspur.config import flatten
from vitspur.report.tables import Table, percent

TITLES = {
    "consistency": "Consistency",
    "masked_attention": "Masked attention",
    "rollout": "Attention maps",
    "attention_on_object": "Attention on the object",
    "ood": "Spurious OOD detection",
    "slices": "Slices",
}
SCORE_NAMES = {"energy": "energy", "max_softmax": "maximum softmax", "feature_distance": "feature distance"}
VARIANTS = {"test_only": "test only", "random": "random", "bw": "bw"}
UNMASKED = "no mask"


@dataclasses.dataclass(frozen=True)
class Section:
    title: str
    finding: str = ""
    pictures: Sequence[str] = ()  # the names of figures or galleries; those that do not exist are left out
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


def analyses(results: Mapping[str, Any]) -> list[Section]:
    """Of those that were made."""
    makers = {"consistency": _consistency, "masked_attention": _masked_attention, "rollout": _rollout, "ood": _ood}
    return [make(results, results["analyses"][name]["method"]) for name, make in makers.items() if results.get(name)]


def skipped(results: Mapping[str, Any]) -> list[str]:
    return [f"{TITLES[name]}: skipped, as {reason}." for name, reason in results.get("skipped", {}).items()]


def scalars(results: Mapping[str, Any]) -> dict[str, float]:
    """For TensorBoard: the shares, less those of single groups."""
    found = flatten({name: results.get(name) or {} for name in (*TITLES, "refit")})
    return {
        key.replace(".", "/"): value
        for key, value in found.items()
        if isinstance(value, float) and not any(part in key for part in (".groups.", ".settings.", ".threshold"))
    }


def masked_series(results: Mapping[str, Any]) -> dict[str, Any]:
    """The test split's result by distance, and last without a mask."""
    unmasked = results["splits"]["test"] | {"consistency": (results["consistency"] or {}).get("joint")}
    return results["masked_attention"] | {UNMASKED: unmasked}


def _consistency(results: Mapping[str, Any], method: str) -> Section:
    overall = results["consistency"]
    measures = ("joint", "conditional", "agreement", "first_accuracy", "second_accuracy")
    parts = {"all": overall} | {label: overall[name] for name, label in VARIANTS.items() if overall.get(name)}
    rows: list[Sequence[str]] = [
        [name, f"{part['pairs']:,}", *(percent(part[measure]) for measure in measures)] for name, part in parts.items()
    ]
    header = ["pairs", "count", "joint", "conditional", "agreement", "first right", "second right"]
    finding = (
        f"Between the two images of a pair, which show the same object, the prediction changes in "
        f"{1 - overall['agreement']:.1%} of {overall['pairs']:,} pairs. Both are right in {overall['joint']:.1%}."
    )
    return Section(
        TITLES["consistency"], finding, ["flipped_pairs"], [Table("Consistency", header, rows, [], [method])]
    )


def _masked_attention(results: Mapping[str, Any], method: str) -> Section:
    series = masked_series(results)
    rows: list[Sequence[str]] = [
        [name, *(percent(result[key]) for key in ("average", "worst_group", "consistency")), result["worst_group_name"]]
        for name, result in series.items()
    ]
    header = ["distance", "average", "worst group", "consistency", "the worst is"]
    distance, nearest = next(iter(series.items()))
    finding = (
        f"With attention held to distance {distance}, the worst group is at {nearest['worst_group']:.1%} and the "
        f"average at {nearest['average']:.1%}, against {series[UNMASKED]['worst_group']:.1%} and "
        f"{series[UNMASKED]['average']:.1%} without a mask."
    )
    table = Table("Accuracy by attention distance", header, rows[:-1], rows[-1:], [method])
    return Section(TITLES["masked_attention"], finding, ["masked_attention"], [table])


def _rollout(results: Mapping[str, Any], method: str) -> Section:
    overall = results["rollout"]["object"]
    if not overall or not overall["count"]:
        return Section(TITLES["rollout"], pictures=["attention"], notes=[method])

    def row(name: str, shares: Mapping[str, Any]) -> Sequence[str]:
        return [name, f"{shares['count']:,}", percent(shares["attention"]), percent(shares["area"])]

    note = (
        f"Means over the {overall['count']:,} of {results['rollout']['count']:,} test images that have a mask with an "
        "object in it. Attention that is spread evenly gives the object its share of the area."
    )
    rows = [row(name, shares) for name, shares in overall["groups"].items()]
    header = ["group", "count", "share of attention", "share of area"]
    table = Table(TITLES["attention_on_object"], header, rows, [row("all", overall)], [note])
    finding = (
        f"{overall['attention']:.1%} of the class token's attention falls on the object, "
        f"which covers {overall['area']:.1%} of the image."
    )
    return Section(TITLES["rollout"], finding, ["attention"], [table], [method])


def _ood(results: Mapping[str, Any], method: str) -> Section:
    found = results["ood"]
    rows: list[Sequence[str]] = [
        [label, percent(found[name]["auroc"]), percent(found[name]["fpr95"])] for name, label in SCORE_NAMES.items()
    ]
    finding = (
        f"A threshold on the energy score that keeps 95% of the test images also lets {found['energy']['fpr95']:.1%} "
        f"of the images that belong to no class pass. Its AUROC is {found['energy']['auroc']:.1%}; 50% is chance."
    )
    table = Table("OOD detection", ["score", "AUROC", "FPR95"], rows, [], [method])
    return Section(TITLES["ood"], finding, ["ood"], [table])
