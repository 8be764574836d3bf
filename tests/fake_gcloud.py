"""Stands in for gcloud. `plan.json` in $FAKE_CLOUD says what becomes of each request; a worker is a folder there."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

cloud, words = Path(os.environ["FAKE_CLOUD"]), sys.argv[1:]
with (cloud / "calls").open("a") as calls:
    print(json.dumps(words), file=calls)
plan = json.loads((cloud / "plan.json").read_text())
flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
verb, worker, status = words[3] if words[0] == "compute" else words[1], cloud / "worker", 0

if verb in plan.get("refuse", []):
    print(f"ERROR: {verb} was denied", file=sys.stderr)
    sys.exit(1)
if verb == "create":
    assert not plan.get("states") and re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", words[4])
    plan["states"] = plan["requests"].pop(0)
    worker.mkdir()
elif verb == "list" and plan.get("states"):
    state = plan["states"].pop(0) if plan["states"][1:] else plan["states"][0]
    print(state) if state != "network down" else (status := 1)
elif verb == "delete":
    assert plan.pop("states")
    shutil.rmtree(worker)
elif verb == "scp":
    shutil.copy(words[4], worker / words[5].partition(":")[2])
elif verb == "ssh":
    fate = plan["runs"].pop(0)
    if fate in ("preempted", "cut off"):
        status = 255
    else:
        env = os.environ | {"FAKE_STATUS": str(fate)}
        status = subprocess.run(["sh", "-c", flags["--command"]], cwd=worker, env=env).returncode
    if fate in ("preempted", 134, 143):
        plan["states"] = ["SUSPENDING", "SUSPENDED"]
(cloud / "plan.json").write_text(json.dumps(plan))
sys.exit(status)
