"""Stands in for gcloud. `plan.json` in $FAKE_CLOUD says what becomes of each request; a worker is a folder there."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

SERVING_QUOTA = 4

cloud = Path(os.environ["FAKE_CLOUD"])
words = sys.argv[1:]
plan = json.loads((cloud / "plan.json").read_text())
flags = dict(word.partition("=")[::2] for word in words if word.startswith("--"))
verb = words[3] if words[0] == "compute" else words[1]
worker = cloud / "worker"
status = 0


def end(status):
    (cloud / "plan.draft").write_text(json.dumps(plan))
    (cloud / "plan.draft").replace(cloud / "plan.json")
    with (cloud / "calls").open("a") as calls:
        print(json.dumps(words), file=calls)
    sys.exit(status)


def fail(message):
    print(f"ERROR: {message}", file=sys.stderr)
    end(1)


if {verb, words[-1]} & {*plan.get("refuse", [])}:
    fail(f"{verb} was denied")
if verb in ("scp", "ssh"):
    key = Path(os.environ["HOME"], ".ssh/google_compute_engine")
    in_agent = "ours" in os.environ.get("FAKE_AGENT", "")
    if not (key.exists() or "--quiet" in flags) or (key.exists() and "locked" in key.read_text() and not in_agent):
        fail("STALLED at a prompt for a passphrase")
    if verb == "scp" and plan["chips"] > 8 and os.environ.get("FAKE_AGENT") and not in_agent:
        fail("SSHKeyNotInAgent")
if verb == "create":
    assert not plan.get("states") and re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", words[4])
    plan["chips"] = int(flags["--accelerator-type"].rpartition("-")[2])
    if flags["--accelerator-type"].startswith("v5litepod") and SERVING_QUOTA < plan["chips"] <= 8:
        fail("Quota limit 'TPUV5sLitepodServingPerProjectPerZoneForTPUAPI' has been exceeded")
    plan["states"] = plan["requests"].pop(0)
    worker.mkdir()
elif verb == "list" and plan.get("states"):
    plan["seen"] = plan["states"].pop(0) if plan["states"][1:] else plan["states"][0]
    print(plan["seen"]) if plan["seen"] != "network down" else (status := 1)
elif verb == "delete":
    if plan.get("seen") in ("PROVISIONING", "network down"):
        fail(f"DeleteQueuedResource is not supported when the state is {plan['seen']}")
    assert plan.pop("states")
    shutil.rmtree(worker, ignore_errors=True)
elif verb == "scp":
    shutil.copy(words[4], worker / words[5].partition(":")[2])
elif verb == "ssh":
    fate = plan["runs"].pop(0)
    if fate == "preempted" and not any("ServerAliveInterval" in word for word in words):
        fail("STALLED on a connection to a VM that has vanished")
    if fate in ("preempted", "cut off"):
        status = 255
    else:
        env = os.environ | {"FAKE_STATUS": str(fate)}
        status = subprocess.run(["sh", "-c", flags["--command"]], cwd=worker, env=env).returncode
    if fate in ("preempted", 134, 143):
        plan["states"] = ["SUSPENDING", "SUSPENDED"]
end(status)
