"""These tables give the metrics and rank the attributes, on the page and in the terminal."""

from collections.abc import Mapping
from typing import Any

from vitspur.display.tables import Table, abridged, percent, points_in_a_cell

MAX_MATRIX = 12  # classes
MAX_CONFUSIONS = 40
METRICS = {
    "average": "accuracy",
    "majority_baseline": "majority baseline",
    "balanced_accuracy": "balanced accuracy",
    "auroc": "AUROC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "calibration_error": "calibration error",
}

Results = Mapping[str, Any]


def ranking(results: Results) -> Table:
    rows = []
    for name, record in results["attributes"].items():
        effect = record["effect"]
        size = points_in_a_cell(effect["size"], effect["interval"]) if effect else "n/a"
        result = record["splits"][results["judged_on"]]
        group = result["groups"][result["worst_group_name"]]
        worst = f"{result['worst_group_name']}: {group['correct']:,} of {group['count']:,}"
        rows.append([name, record["verdict"].replace("_", " "), size, worst])
    header = ["attribute", "verdict", "effect, in points", "worst group"]
    note = "An effect is accuracy lost. Its 95% interval allows for every class, value and attribute that was tried."
    return Table("The attributes, strongest first", header, rows, notes=[note])


def metrics_table(title: str, heading: str, by_name: Mapping[str, Results]) -> Table:
    """Returns the metrics of several sets of images, less those that none of them has."""
    keys = [key for key in METRICS if any(result[key] is not None for result in by_name.values())]
    rows = [[name, f"{result['count']:,}", *(percent(result[key]) for key in keys)] for name, result in by_name.items()]
    last = list(by_name.values())[-1]
    notes = [_operating_point(last)] if last["positive_class"] else []
    return Table(title, [heading, "images", *(METRICS[key] for key in keys)], rows, notes=notes)


def metrics_line(result: Results) -> str:
    listed = ", ".join(f"{name} {percent(result[key])}" for key, name in METRICS.items() if result[key] is not None)
    if result["positive_class"]:
        return f"Overall: {listed}. {_operating_point(result)}"
    return f"Overall: {listed}."


def confusion_table(result: Results, split: str) -> Table:
    classes = list(result["predicted"])
    matrix = result["confusion"]
    if len(classes) <= MAX_MATRIX:
        rows = [[label, *(f"{answers.get(name, 0):,}" for name in classes)] for label, answers in matrix.items()]
        return Table(f"Confusion matrix on {split}", ["class", *(f"says {name}" for name in classes)], rows)
    cells = [(label, name, count) for label, row in matrix.items() for name, count in row.items() if name != label]
    cells.sort(key=lambda cell: -cell[2])
    rows = [[label, name, f"{count:,}"] for label, name, count in cells]
    table = Table(f"Confusions on {split}", ["class", "taken for", "images"], rows)
    return abridged(table, MAX_CONFUSIONS, which="commonest")


def _operating_point(result: Results) -> str:
    at = f"a probability of {result['threshold']:g}" if result["threshold"] else "the model's own predictions"
    return f"Sensitivity and specificity are for {result['positive_class']}, at {at}."
