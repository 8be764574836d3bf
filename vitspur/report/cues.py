"""The terminal lists the cues in one table."""

from vitspur.checks.base import Results
from vitspur.display.tables import Table, points_in_a_cell

SHOWN = 8
WHERE = {"off_object": "off the object", "on_object": "on the object", "whole_image": "whole image", None: ""}
EVIDENCE = {"edit": "moved", "groups": "groups"}


def table(results: Results) -> Table | None:
    """Has the strongest, and counts the others."""
    cues = results["cues"]
    if not cues:
        return None
    rows = [
        [
            f"{cue['id']} {cue['name']}{'*' if cue['labelled_by'] == 'model' else ''}",
            cue["class"] or "",
            "expected" if cue.get("review") == "expected" else cue["verdict"].replace("_", " "),
            f"{WHERE[cue['where']]}, {EVIDENCE[cue['evidence']]}",
            "" if cue["effect"] is None else points_in_a_cell(cue["effect"], cue["interval"]),
        ]
        for cue in cues[:SHOWN]
    ]
    notes = []
    if any(cue["labelled_by"] == "model" for cue in cues[:SHOWN]):
        notes.append("* model-labelled.")
    if len(cues) > SHOWN:
        notes.append(f"results.json has {len(cues) - SHOWN:,} weaker ones.")
    header = ["cue", "class", "verdict", "where, and how shown", "effect, in points"]
    return Table("Cues", header, rows, notes=[" ".join(notes)] if notes else [])
