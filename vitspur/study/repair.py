"""A study of `methods` ranks every trained and refitted head, and writes the config of the best on validation."""

import dataclasses
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from vitspur.config import BY_CONTENT, OWN_FUNCTIONS, defaults, flatten, is_function
from vitspur.models import zoo
from vitspur.repairs import planning
from vitspur.repairs.sections import REFIT_NOTE, attribute_needed
from vitspur.results import cost
from vitspur.study import labels
from vitspur.study.plots import Panel, Point
from vitspur.study.spec import METHOD, Run, Study
from vitspur.study.summary import Finished
from vitspur.study.tables import StudyTable, as_mean

COLUMNS = {"val_worst_group": "val worst group", "worst_group": "test worst group", "average": "test average"}
NOTES = [
    "Mean ± sample standard deviation over the seeds, in percent. The best has the highest mean worst group on "
    "validation, among the rows that have every seed; having been picked there, its figure there is a little high.",
    REFIT_NOTE,
    "Every method needs the classes. `attribute from` lists the splits whose attribute it reads; choosing among the "
    "methods reads validation's. Seconds are those of the training steps and the refit with its cross-validation, "
    "without computing a frozen backbone's features.",
]


class Trial(NamedTuple):
    """Holds one head of one run."""

    run: Run
    head: str  # a `refit.method`
    attribute_from: Sequence[str]
    val: Mapping[str, Any]
    test: Mapping[str, Any]
    seconds: float | None


@dataclasses.dataclass(frozen=True)
class Ranking:
    table: StudyTable
    records: list[dict[str, Any]]
    panels: list[Panel]
    finding: str
    best_config: str  # a config file's text


def rank(study: Study, finished: Sequence[Finished]) -> Ranking | None:
    """Returns the ranking, or None until some method has finished for every seed."""
    rows: dict[str, list[Trial]] = {}
    varied = [key for key, values in study.vary.items() if values[1:]]
    for trial in (trial for done in finished for trial in _trials(done)):
        keys = trial.run.keys
        setting = [str(keys[key]) if key in labels.HEADINGS else f"{key}={keys[key]}" for key in varied]
        method = keys[METHOD] if trial.head == "none" else f"{keys[METHOD]} + {trial.head}"
        rows.setdefault(", ".join([*setting, method]), []).append(trial)
    if not (complete := [name for name, trials in rows.items() if len(trials) == len(study.seeds)]):
        return None
    best = max(complete, key=lambda name: _on_validation(rows[name]))

    records = [_record(name, trials, name == best) for name, trials in rows.items()]
    notes = [*NOTES, *sorted({note for done in finished for note in done.results["notes"][:2]})]
    if any(done.results["selection"] != "last" for done in finished):
        notes.append("train.select also chose steps on validation, which flatters the trained heads there.")
    header = ["method", "attribute from", *COLUMNS.values(), "seconds", "seeds"]
    # Only the figure that it was chosen by is set off: the best on test is no result.
    in_bold = frozenset({(list(rows).index(best), header.index(COLUMNS["val_worst_group"]))})
    table = StudyTable("Repairs", header, [_line(record) for record in records], [], notes, best=in_bold)
    panels = [
        Panel(
            title,
            True,
            {r["method"]: [Point(None, r[f"{key}_mean"], r[f"{key}_deviation"] or 0, None)] for r in records},
        )
        for key, title in COLUMNS.items()
    ]
    on_test = statistics.fmean(trial.test["worst_group"] for trial in rows[best])
    finding = f"The best on validation is {best}. Its worst group on test is at {on_test:.1%}."
    return Ranking(table, records, panels, finding, _config_file(rows[best][0]))


def _on_validation(trials: Sequence[Trial]) -> list[float]:
    """Returns the mean worst group, by which a method is chosen, and the groups' mean, which breaks ties."""
    return [statistics.fmean(trial.val[key] for trial in trials) for key in ("worst_group", "group_mean")]


def _trials(done: Finished) -> Iterator[Trial]:
    results = done.results
    seconds = cost.read(done.folder)
    if not {"val", "test"} <= results["splits"].keys():
        return
    training = seconds["training"]
    splits = results["splits"]
    needs = results["training"]["attribute_from"]
    yield Trial(done.run, "none", needs, splits["val"], splits["test"], training)
    asked = done.run.config.refit.method  # `vitspur eval` may have added others.
    for repair in planning.REPAIRS:
        key = planning.key_of(repair, is_relabelled=bool(done.run.config.refit.groups))
        if asked in ("best", repair.name) and (head := (results["refit"] or {}).get(key)):
            total = training + seconds["refit"][key] if key in seconds["refit"] else None
            yield Trial(done.run, repair.name, head["attribute_from"], head["cross_validated"], head["test"], total)


def _record(name: str, trials: Sequence[Trial], is_best: bool) -> dict[str, Any]:
    record: dict[str, Any] = {"method": name, "attribute_from": attribute_needed(trials[0].attribute_from)}
    for key in COLUMNS:
        values = [(trial.val if key.startswith("val_") else trial.test)[key.removeprefix("val_")] for trial in trials]
        record[f"{key}_mean"] = statistics.fmean(values)
        record[f"{key}_deviation"] = statistics.stdev(values) if values[1:] else None
    seconds = [trial.seconds for trial in trials if trial.seconds is not None]
    record["seconds"] = statistics.fmean(seconds) if seconds else None
    return record | {"seeds": ", ".join(str(trial.run.config.seed) for trial in trials), "best": is_best}


def _line(record: Mapping[str, Any]) -> Sequence[str]:
    shares = [as_mean([record[f"{key}_mean"], record[f"{key}_deviation"]], is_share=True) for key in COLUMNS]
    seconds = "n/a" if record["seconds"] is None else f"{record['seconds']:,.1f}"
    method = f"{record['method']} (best)" if record["best"] else record["method"]
    return [method, record["attribute_from"], *shares, seconds, record["seeds"]]


def _config_file(trial: Trial) -> str:
    settings = _settings(trial.run.config) | {"refit.method": trial.head}
    if trial.head == "none":
        settings.pop("refit.groups", None)
    lines = "".join(f"    {key!r}: {value!r},\n" for key, value in settings.items())
    return (
        '"""The best on validation in a vitspur study. Give this file to `vitspur train` as --config."""\n\n'
        "from vitspur.config import defaults, update\n\n"
        f"SETTINGS = {{\n{lines}}}\n\n\n"
        "def get_config():\n    config = defaults()\n    update(config, SETTINGS)\n    return config\n"
    )


def _settings(config: ConfigDict) -> dict[str, Any]:
    """Returns the settings that are not the defaults, with paths that hold from any folder."""
    usual = flatten(defaults())
    changed = {key: value for key, value in flatten(config).items() if value != usual[key]}
    paths = {key: Path(changed[key]).expanduser() for key in BY_CONTENT if key in changed}
    if changed.get("model.name", usual["model.name"]) not in zoo.MODELS:
        paths["model.name"] = Path(changed["model.name"]).expanduser()
    for key in OWN_FUNCTIONS:
        if is_function(changed.get(key, "")):
            changed[key] = str(Path(changed[key]).expanduser().absolute())
    return changed | {key: str(path.absolute()) for key, path in paths.items() if path.exists()}
