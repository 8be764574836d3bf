"""The scoreboard: default audits of models with real shortcuts and of sound ones, scored by what they never saw.

python benchmarks/real_shortcuts.py DATA WORK [TRIAL ...]

DATA is the folder of VITSPUR_TEST_DATA. A trial may be a pattern, such as 'trap*'; `masks` is one too. Each row is
written to WORK as it ends, and is not run again unless it is named. The annotators' passes are in vitspur's cache.
"""

import argparse
import csv
import fnmatch
import json
import sys
from pathlib import Path

from sklearn.metrics import roc_auc_score

sys.path.insert(0, str(Path(__file__).with_name("scoreboard")))
import overlaps
import trials

import vitspur
from vitspur import files
from vitspur.display.tables import points_in_a_cell
from vitspur.stats.verdicts import FLAGGED

FIRST_CUES = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("trials", nargs="*")
    args = parser.parse_args()
    data = args.data.resolve()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    makers = trials.all_trials(data, work)
    stored = {name: work / f"{name}.json" for name in [*makers, "masks"]}
    for name, path in stored.items():
        is_named = any(fnmatch.fnmatch(name, pattern) for pattern in args.trials)
        if is_named or not (args.trials or path.exists()):
            row = overlaps.of_all(data) if name == "masks" else scored(makers[name](), work / name)
            files.write_json(path, row)
            print(f"{name}: {row.get('verdict', 'done')}", file=sys.stderr, flush=True)
    print(table({name: json.loads(path.read_text()) for name, path in stored.items() if path.exists()}))


def scored(trial: trials.Trial, folder: Path) -> dict:
    table_path, model = trial.write(folder)
    results = vitspur.audit(str(model), table_path, workdir=folder / "audit").results
    truth = {str(row.path): row.truth for row in trial.rows}
    examined = list(csv.DictReader((folder / "audit/cues.csv").read_text().splitlines()))
    cues = []
    for cue in results["cues"]:
        presence = [float(line[cue["id"]]) for line in examined]
        columns = {name: [truth[line["id"]][name] for line in examined] for name in trial.rows[0].truth}
        aurocs = {name: roc_auc_score(column, presence) for name, column in columns.items() if len(set(column)) > 1}
        cues.append(cue | {"matches": aurocs})
    return {"verdict": results["verdict"], "accuracy": results["splits"]["test"]["average"], "cues": cues}


def table(rows: dict[str, dict]) -> str:
    lines = [["Trial", "Accuracy", "Verdict", "First cues that stand: points (95% interval)", "Best match, as AUROC"]]
    lines.append(["---" for _ in lines[0]])
    boxed = [row["verdict"] for name, row in rows.items() if name.startswith("boxed")]
    for name, row in rows.items():
        if name != "masks" and not name.startswith("boxed"):
            lines.append([name, f"{row['accuracy']:.0%}", f"`{row['verdict']}`", *described(row["cues"])])
    if boxed:
        counts = ", ".join(f"{boxed.count(verdict)} `{verdict}`" for verdict in sorted(set(boxed)))
        lines.append([f"boxed, {len(boxed)} audits", "", counts, "", ""])
    for name, overlap in rows.get("masks", {}).items():
        lines.append([f"masks of {name}", "", "", f"mean IoU {overlap[0]:.2f}; {overlap[1]:.2f} after ten given", ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def described(cues: list[dict]) -> list[str]:
    """The match is sought among the first cues that were flagged, or if none was, among all that were measured."""
    standing = [cue for cue in cues if cue["verdict"] != "none_found"][:FIRST_CUES]
    listed = [
        f"{cue['name']} {points_in_a_cell(cue['effect'], cue['interval'])}" if cue["interval"] else cue["name"]
        for cue in standing
    ]
    flagged = [cue for cue in standing if cue["verdict"] in FLAGGED]
    matches = [
        (auroc, f"{cue['name']} with `{column}`: {auroc:.2f}", cue["verdict"])
        for cue in flagged or cues
        for column, auroc in cue["matches"].items()
    ]
    best = [match if flagged else f"{match} (`{verdict}`)" for _, match, verdict in sorted(matches)[-1:]]
    return ["; ".join(listed), "".join(best)]


if __name__ == "__main__":
    main()
