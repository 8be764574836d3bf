"""The model's verdict is the strongest that any attribute or intervention got. This lists the cues, and picks it."""

import dataclasses
from typing import Any

from vitspur.analysis import finding
from vitspur.analysis.verdict import VERDICTS
from vitspur.config import INTERVENTIONS
from vitspur.evaluators import background, names, properties
from vitspur.evaluators.base import Findings, Results

LEADING_PAIRS = 3
CLEARED = ("harder", "none_found")


def conclude(found: Findings) -> None:
    """Adds `cues` to the results. If an intervention says more than the attributes do, it takes the lead."""
    results = found.results
    results |= {"cues": _cues(results), "leading": None}
    if not results.get("verdict") or not (candidates := [*_candidates(results), *_unchecked(found)]):
        return
    leading = min(candidates, key=lambda one: VERDICTS.index(one["verdict"]))
    # Without the background or an attribute, clearing a few properties clears little.
    outranks = VERDICTS.index(leading["verdict"]) < VERDICTS.index(results["verdict"])
    if not (outranks or (not results["attributes"] and results["background"])):
        return
    split, alike = results["judged_on"], [one["name"] for one in candidates if one["verdict"] == leading["verdict"]]
    warning = finding.against_the_baseline(results["splits"][split], split)
    results["verdict"], results["finding"] = leading["verdict"], f"{warning} {leading.pop('finding')}".strip()
    results["leading"] = leading | {"names": list(dict.fromkeys(alike))}
    if leading["verdict"] == "shortcut" and (gallery := found.galleries.get(leading["picture"])):
        found.galleries["evidence"] = dataclasses.replace(gallery, tiles=gallery.tiles[:LEADING_PAIRS])


def _cues(results: Results) -> list[dict[str, Any]] | None:
    """Lists the two strongest proven cues, then the others that stand by how closely they follow, then the cleared."""
    if not (results["properties"] or results["names"]):
        return None
    measured = [
        {**one, "tested": bool(one["verdict"]), "verdict": one["verdict"] or "inconclusive"}
        for one in (results["properties"] or {}).get("measured", [])
        if one["verdict"] or (one["offered"] and one["name"] != "mark at the centre")
    ]
    cues = [*measured, *(results["names"] or {}).get("found", [])]
    cues.sort(key=lambda one: (one["verdict"] in CLEARED, -one["strength"]))
    first = [one for one in cues if one["verdict"] == "shortcut"][:2]
    keys = "name", "class", "verdict", "tested", "offered", "auroc"
    return [
        {key: one[key] for key in keys} | {"labelled_by": one.get("labelled_by", "measurement")}
        for one in sorted(cues, key=lambda one: one not in first)
    ]


def _candidates(results: Results) -> list[dict[str, Any]]:
    """Returns what may lead the report: the interventions by their gap, and then what could not be tested."""
    words, measured = (results["names"] or {}).get("found", []), (results["properties"] or {}).get("measured", [])
    tested = []
    if swapped := results["background"]:
        figures, shares = background.decisive(swapped)
        places = list(dict.fromkeys(one["name"] for one in words if one["verdict"] == "shortcut"))[:2]
        name = "background" + f" ({', '.join(places)})" * bool(places)
        bars = {f"on {where}": share for where, share in shares.items()}
        said = background.sentence(swapped)
        tested.append(_one(name, swapped["verdict"], said, figures["gap"], {"Right, when pasted": bars}, "swaps"))
    for one in (one for one in measured if one["verdict"]):
        effect = one["effect"]
        sides = {f"Right on {effect['class']}": {effect["from"]: effect["control"], effect["to"]: effect["moved"]}}
        size = max(0.0, sum(abs(figures["gap"]) for figures in one["classes"].values()) / len(one["classes"]))
        tested.append(_one(one["name"], one["verdict"], properties.sentence(one), size, sides, one.get("picture", "")))
    untested = [(one["name"], names.sentence(one)) for one in words if not one["tested"]]
    untested += [
        (one["name"], f"Class {one['class']} is usually {one['goes_with']}, and no intervention can test that.")
        for one in measured
        if one["offered"] and one["name"] in ("size", "aspect")
    ]
    tested.sort(key=lambda one: -one["gap"])
    return tested + [_one(name, "inconclusive", said, 0.0, {}, "") for name, said in untested]


def _unchecked(found: Findings) -> list[dict[str, Any]]:
    """Returns an inconclusive candidate for each intervention that should have had a say, and had none."""
    candidates = []
    for name in (name for name in INTERVENTIONS if name in found.unanswered):
        said = f"The model cannot be cleared: the {name} check did not run, as {found.skipped[name]}."
        candidates.append(_one(f"{name} not checked", "inconclusive", said, 0.0, {}, "") | {"unchecked": True})
    return candidates


def _one(name: str, verdict: str, said: str, gap: float, bars: dict[str, Any], picture: str) -> dict[str, Any]:
    return {"name": name, "verdict": verdict, "finding": said, "gap": gap, "bars": bars, "picture": picture}
