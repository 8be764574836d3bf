"""Marks, colour, blur and the like: what the data offers stands apart from what the model is shown to use."""

from collections.abc import Sequence
from typing import Any

from vitspur.analysis import finding
from vitspur.errors import first_few
from vitspur.evaluators.base import Findings, Results
from vitspur.evaluators.intervening import Intervening
from vitspur.interventions.properties import MEASURED, Cue
from vitspur.predictors.base import Predictor
from vitspur.report import flips
from vitspur.report.sections import Section
from vitspur.report.tables import Table, percent
from vitspur.workdir.arrays import ArrayFolder

PICTURES = tuple(f"property_{number}" for number in range(1, 4))
METHOD = (
    "Each property is measured on {count:,} {split} images. The data offers it if it tells a class from the others, by "
    "AUROC. If so, or if the model's scores follow it within the classes, a sample is moved to its low level and to "
    "its high one, and only that gives a verdict. Size and aspect cannot be moved, nor can a mark at the centre, which "
    "may be the object. A property that truly defines a class, such as the colour of a fruit, shows as a shortcut too."
)
USES = {"shortcut": "yes", "harder": "no, but it is harder", "none_found": "no", "inconclusive": "cannot tell"}


class Properties(Intervening):
    name, title, pictures = "properties", "Marks and image properties", PICTURES

    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        work = self.investigation(predictor)
        cues = sorted(work.cues, key=lambda cue: (cue.verdict != "shortcut", not cue.verdict, -cue.strength))
        entries, galleries = [_entry(cue, work.subject.classes) for cue in cues], {}
        for name, cue, entry in zip(PICTURES, cues, entries, strict=False):
            if cue.verdict == "shortcut" and (both := cue.versions):
                # The classes flip in opposite directions.
                favoured = both.pairs.turned(both.pairs.labels == cue.favours)
                title = f"The same image {cue.low} and {cue.high}, the right answer first"
                galleries[name], entry["picture"] = flips.gallery(title, both.images, both.logits, favoured), name
        count = len(work.subject.rows(MEASURED * work.subject.size))
        result = {"split": work.subject.images.name, "count": count, "measured": entries}
        return Findings({self.name: result}, galleries=galleries)

    @classmethod
    def sections(cls, results: Results) -> list[Section]:
        result = results[cls.name]
        rows: list[Sequence[str]] = [
            [
                one["name"],
                f"{one['class']} is {one['goes_with']} ({one['auroc']:.0%})" if one["offered"] else "no",
                USES.get(one["verdict"], "not moved"),
                *(percent(one["effect"][side]) if one["effect"] else "" for side in ("control", "moved")),
                one["effect"]["class"] if one["effect"] else "",
            ]
            for one in result["measured"]
        ]
        header = ["property", "the data offers it", "the model uses it", "accuracy before", "after", "of class"]
        used = [one for one in result["measured"] if one["verdict"] == "shortcut"]
        idle = [one["name"] for one in result["measured"] if one["offered"] and one["verdict"] != "shortcut"]
        sentences = [sentence(one) for one in used[:1]]
        sentences += [f"It also uses: {first_few([one['name'] for one in used[1:]])}."] * bool(used[1:])
        sentences += [f"The data offers these, and the model is not shown to use them: {first_few(idle)}."] * bool(idle)
        table = Table(cls.title, header, rows, [], [METHOD.format(**result)])
        return [Section(cls.title, " ".join(sentences), cls.pictures, [table], headline=bool(sentences))]


def sentence(one: Results) -> str:
    effect = one["effect"]
    figures = (
        f"it gets {effect['control']:.1%} of class {effect['class']} right when its images are {effect['from']}, and "
        f"{effect['moved']:.1%} when the same images are {effect['to']}. "
        f"The gap is {finding.points({'size': effect['gap'], **effect})}."
    ).replace("are with", "are shown with")
    opening = {
        "shortcut": f"The model leans on the {one['name']} as a shortcut",
        "harder": f"The {one['name']} makes images harder, but favours no class",
        "none_found": f"The model does not lean much on the {one['name']}",
        "inconclusive": f"The sample cannot tell whether the model leans on the {one['name']}",
    }
    return f"{opening[one['verdict']]}: {figures}"


def _entry(cue: Cue, classes: Sequence[str]) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": cue.name,
        "class": classes[cue.label],
        "verdict": cue.verdict,
        "goes_with": cue.high if cue.is_high else cue.low,
        "offered": cue.offered,
        "followed": cue.followed,
        "auroc": cue.auroc if cue.is_high else 1 - cue.auroc,
        "correlation": cue.correlation if cue.is_high else -cue.correlation,
        "strength": cue.strength,
        "effect": None,
    }
    if cue.versions:
        pairs = cue.versions.pairs
        effects = [
            {"class": classes[label], "from": ends[0], "to": ends[1], **part.figures()}
            for one, ends in ((pairs, (cue.low, cue.high)), (pairs.turned(), (cue.high, cue.low)))
            for label, part in one.by_class().items()
        ]
        entry["effect"] = max(effects, key=lambda one: one["interval"][0])
        entry["classes"] = {classes[label]: part.figures("low", "high") for label, part in pairs.by_class().items()}
    return entry
