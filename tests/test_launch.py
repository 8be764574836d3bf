"""The launch scripts, with stand-ins for gcloud, Slurm, pip, uv and the Python that they install."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT

from vitspur.commands import flags, preflight

NAME = """Bob's "big" run $(touch pwned) `touch pwned` & 100%"""
TRAIN = ["train", "--config=vit_b16_waterbirds", "--config.data.source=it's $HOME"]
TPU = [f"--name={NAME}", "--zone=europe-west4-b", "--bucket=gs://bucket/", "--spot", "--no-check"]
ACTIVE = ["WAITING_FOR_RESOURCES", "network down", "PROVISIONING", "ACTIVE"]

QUICK = {"VITSPUR_POLL_SECONDS": "0", "VITSPUR_DELETE_TRIES": "12"}
JOB = {"SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "77", "SLURM_JOB_NODELIST": "node[1-2]"}
JOB |= {"SLURM_NTASKS": "8", "SLURM_CPUS_PER_TASK": "16"}

PROGRAMS = {
    "gcloud": f'exec {sys.executable} -S {ROOT / "tests/fake_gcloud.py"} "$@"',
    "python3": 'mkdir -p "$7/bin" && cp "$FAKE_CLOUD/bin/fake-uv" "$7/bin/uv"',
    "fake-uv": '[ "$1" = pip ] || { mkdir -p "$6/bin" && cp "$FAKE_CLOUD/bin/fake-python" "$6/bin/python"; }',
    "fake-python": '[ "$1" != -c ] || exit "${FAKE_NO_GPU:-0}"\n'
    'printf "%s\\n" "$(printf "%s\\t" "$@")" >> "$FAKE_CLOUD/ran"\n'
    '[ -n "$FAKE_HANGS" ] || exit "${FAKE_STATUS:-0}"\n'
    'trap \'sleep 0.3; echo saved >> "$FAKE_CLOUD/saved"; exit 143\' TERM; echo $$ >> "$FAKE_CLOUD/tasks"\n'
    "for _ in $(seq 600); do sleep 0.1; done",
    "ssh-keygen": "for key; do :; done\n"
    'case "$1" in -q) echo open > "$key";; -lf) echo 3072 ours;; *) grep -q open "$key";; esac',
    "ssh-add": '[ -n "$FAKE_AGENT" ] && echo "$FAKE_AGENT"',
    "scancel": 'kill $(cat "$FAKE_CLOUD/tasks")',
    "sbatch": 'while [ "${1#--}" != "$1" ]; do echo "$1" >> "$FAKE_CLOUD/slurm"; shift; done; "$@"',
    # As the real one does, it answers SIGTERM by killing its tasks, unless it is new enough to be told not to.
    "srun": '[ "$1" != --help ] || exec echo "$FAKE_SRUN_HELP"\n'
    'count="${1#--ntasks=}"\n'
    "shift 3; trap 'kill -9 $tasks' TERM; [ \"$1\" != --ignore-signals=TERM ] || { shift; trap : TERM; }\n"
    'for i in $(seq 0 $((count - 1))); do SLURM_PROCID=$i "$@" & tasks="$tasks $!"; done\n'
    '[ "$1" != sleep ] || echo $tasks > "$FAKE_CLOUD/idle"\n'
    "for task in $tasks; do while wait $task; s=$?; kill -0 $task 2> /dev/null; do :; done; done; exit $s",
    "scontrol": '[ "$1" = show ] && printf "node1\\nnode2\\n" || echo "$*" >> "$FAKE_CLOUD/slurm"',
    "squeue": 'echo "${FAKE_JOB_STATE:-RUNNING}"',
}


class Cloud:
    def __init__(self, folder):
        self.folder = folder
        self.clone = folder / "my clone"
        for name in ("launch", "configs"):
            shutil.copytree(ROOT / name, self.clone / name)
        for name in ("vitspur", "setup.py", "pyproject.toml", "constraints.txt", "README.md", "LICENSE"):
            (self.clone / name).touch()
        (self.clone / "scripts").mkdir()
        (self.clone / "scripts/setup.sh").write_text(f'cd "{ROOT}"; PATH="{Path(sys.executable).parent}:$PATH"')
        (folder / "bin").mkdir()
        for name, code in PROGRAMS.items():
            (folder / "bin" / name).write_text(f"#!/bin/sh\n{code}\n")
            (folder / "bin" / name).chmod(0o755)

    def start(self, script, *words, plan=None, **env):
        (self.folder / "plan.json").write_text(json.dumps(plan or {}))
        env = {
            "PATH": f"{self.folder / 'bin'}:{os.defpath}",
            "FAKE_CLOUD": str(self.folder),
            "HOME": str(self.folder),
        } | env
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        command = [self.clone / "launch" / script, *words]
        return subprocess.Popen(command, cwd=self.folder, env=env | QUICK, start_new_session=True, **pipes)

    def run(self, *words, **options):
        with self.start(*words, **options) as process:
            self.output = process.communicate(timeout=120)[0]
        assert not list(self.folder.rglob("pwned")) and "STALLED" not in self.output
        return process.returncode

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def calls(self, verb):
        return [words for words in map(json.loads, self.lines("calls")) if verb in words]

    def ran(self):
        """As vitspur itself reads the words that reached it."""
        return [flags.parse(line.split("\t")[2:-1]) for line in self.lines("ran")]

    @property
    def is_billed(self):
        return "states" in json.loads((self.folder / "plan.json").read_text())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cloud(tmp_path):
    return Cloud(tmp_path)


def test_the_scripts_pass_shellcheck():
    if not shutil.which("shellcheck"):
        pytest.skip("shellcheck is not installed")
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob("scripts/*.sh"), ROOT / ".ci/run"]
    assert subprocess.run(["shellcheck", "-x", *scripts], cwd=ROOT).returncode == 0


def test_a_tpu_is_created_used_and_deleted(cloud):
    more = ["--type=v5e-16", "--data=gs://bucket/my data", "--project=ours"]
    assert cloud.run("tpu.sh", *TPU, *more, "--", *TRAIN, plan={"requests": [ACTIVE], "runs": [0]}) == 0, cloud.output
    [(args, overrides)] = cloud.ran()
    [created] = cloud.calls("create")
    assert (args.workdir, args.distributed, overrides) == (f"gs://bucket/{NAME}", True, {"data.source": "it's $HOME"})
    wanted = {"--accelerator-type=v5litepod-16", "--runtime-version=v2-alpha-tpuv5-lite", "--spot", "--project=ours"}
    wanted |= {"--valid-until-duration=15m"}
    assert wanted < set(created)
    copies = [words[-2:] for words in cloud.calls("rsync")]
    assert copies == [["gs://bucket/my data", "data"], [f"gs://bucket/{NAME}", f"runs/{NAME}"]]
    assert not cloud.is_billed


@pytest.mark.parametrize(
    ("requests", "runs", "status", "message"),
    [
        ([ACTIVE, ACTIVE], ["preempted", 0], 0, "SUSPENDED"),
        ([ACTIVE, ACTIVE], [143, 0], 0, "SUSPENDED"),  # It saved first.
        ([ACTIVE, ACTIVE], [134, 0], 0, "SUSPENDED"),  # It lost another worker.
        ([ACTIVE], ["cut off", 0], 0, "Attempt 2"),
        ([["WAITING_FOR_RESOURCES", "FAILED"], ACTIVE], [0], 0, "FAILED"),
        ([ACTIVE] * 3, ["preempted"] * 3, 1, "Not finished after 3 attempts"),
        ([["FAILED"]] * 3, [], 1, "Not finished after 3 attempts"),
        ([ACTIVE], [2], 2, "status 2"),
        ([ACTIVE], [1], 1, "status 1"),
    ],
)
@pytest.mark.slow
def test_only_a_lost_tpu_is_tried_again_and_none_is_left(cloud, requests, runs, status, message):
    plan = {"requests": requests, "runs": runs}
    assert cloud.run("tpu.sh", *TPU, "--attempts=3", "--", *TRAIN, plan=plan) == status, cloud.output
    assert message in cloud.output
    assert (len(cloud.calls("create")), len(cloud.calls("ssh"))) == (len(requests), len(runs))
    assert len({tuple(words) for words in cloud.calls("ssh")}) <= 1
    assert bool(cloud.calls("rsync")) == (status == 0)
    assert not cloud.is_billed


@pytest.mark.parametrize(
    ("verb", "status", "message", "billed"),
    [
        ("buckets", 2, "Cannot reach", False),
        ("accelerator-types", 2, "no v5litepod-4 in europe-west4-b", False),
        ("create", 1, "quota", False),
        ("delete", 1, "NOT DELETED", True),
    ],
)
def test_a_refusal_by_the_cloud_is_said(cloud, verb, status, message, billed):
    plan = {"requests": [ACTIVE], "runs": [0], "refuse": [verb]}
    assert cloud.run("tpu.sh", *TPU, "--", *TRAIN, plan=plan) == status
    assert message in cloud.output and cloud.is_billed == billed


@pytest.mark.parametrize(
    ("number", "more"),
    [(signal.SIGTERM, []), (signal.SIGHUP, ["--keep"]), (signal.SIGKILL, []), (signal.SIGKILL, ["--keep"])],
)
def test_no_exit_leaves_a_request_waiting(cloud, number, more):
    with cloud.start("tpu.sh", *TPU, *more, "--", *TRAIN, plan={"requests": [["WAITING_FOR_RESOURCES"]]}) as process:
        wait_until(lambda: cloud.calls("create"))
        os.killpg(process.pid, number)
        process.communicate(timeout=60)
    wait_until(lambda: not cloud.is_billed)


def test_a_request_that_is_being_provisioned_is_deleted_once_it_can_be(cloud):
    plan = {"states": ["PROVISIONING", "network down", "PROVISIONING", "ACTIVE"]}
    assert cloud.run("tpu.sh", *TPU[:2], "--delete", plan=plan) == 0
    assert len(cloud.calls("delete")) == 4 and not cloud.is_billed


def test_an_expired_request_is_made_anew_and_costs_no_attempt(cloud):
    plan = {"requests": [["WAITING_FOR_RESOURCES", "FAILED"]] * 2 + [["ACTIVE"]], "runs": [0]}
    assert cloud.run("tpu.sh", *TPU, "--attempts=1", "--", *TRAIN, plan=plan, VITSPUR_MINUTE_SECONDS="0") == 0
    assert cloud.output.count("has expired") == 2


def test_the_serving_quota_is_named(cloud):
    assert cloud.run("tpu.sh", *TPU, "--type=v5e-8", "--", *TRAIN) == 1
    assert "serving quota" in cloud.output


@pytest.mark.parametrize(
    ("key", "agent", "size", "status"),
    [("locked", "", 4, 2), ("locked", "ours", 16, 0), ("open", "theirs", 16, 2), ("open", "theirs", 4, 0)],
)
def test_a_key_that_ssh_could_not_use_rents_nothing(cloud, key, agent, size, status):
    (cloud.folder / ".ssh").mkdir()
    (cloud.folder / ".ssh/google_compute_engine").write_text(key)
    plan = {"requests": [["ACTIVE"]], "runs": [0]}
    assert cloud.run("tpu.sh", *TPU, f"--type=v5e-{size}", "--", *TRAIN, plan=plan, FAKE_AGENT=agent) == status
    assert ("ssh-add" in cloud.output) == (not cloud.calls("create")) == bool(status)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.stepz=1", "Did you mean train.steps"),
        ("data.source=data/birds", "data/birds, which gs://bucket/d lacks"),
    ],
)
@pytest.mark.slow
def test_a_command_that_would_fail_rents_nothing(cloud, setting, message):
    words = [*TPU[:-1], "--data=gs://bucket/d", "--", *TRAIN[:2], f"--config.{setting}"]
    assert cloud.run("tpu.sh", *words, plan={"refuse": ["gs://bucket/d/birds"]}) == 2
    assert message in cloud.output and not cloud.calls("create")


@pytest.mark.parametrize(
    ("words", "status", "printed"),
    [
        ([*TRAIN[:2], "--config.data.source=./data/a b", "--config.model.weights=google/vit-base"], 0, "/a b\n"),
        (["study", "--config=table2", "--config.data.source=data"], 0, "/\n"),
        (["eval", "--config.data.ood=data/scenes"], 0, "/scenes\n"),
        (TRAIN, 2, "would not have it's $HOME"),
        ([*TRAIN[:2], "--config.model.weights=checkpoints/mine.npz"], 2, "model.weights"),
        ([*TRAIN[:2], "--config.data.image_size=100"], 2, "96"),
        (["train", "--config=own_data"], 2, "needs a data.source"),
        (["train", f"--config={ROOT}/configs/quickstart.py"], 2, "this clone's configs/"),
    ],
)
def test_the_check_of_a_command_knows_what_the_workers_will_have(capsys, words, status, printed):
    assert preflight.main([*words, "--workdir=gs://bucket/run"]) == status
    assert printed in capsys.readouterr()[bool(status)]


def test_an_attempt_that_outlived_its_connection_is_stopped_by_the_next(cloud):
    with cloud.start("tpu_worker.sh", "", *TRAIN, FAKE_HANGS="1") as first:
        wait_until(lambda: cloud.lines("tasks"))
        assert cloud.run("tpu_worker.sh", "", *TRAIN) == 0
        assert "ended with status 143" in first.communicate(timeout=60)[0]


def test_a_kept_tpu_is_deleted_by_its_runs_name(cloud):
    assert cloud.run("tpu.sh", *TPU, "--keep", "--", *TRAIN, plan={"requests": [ACTIVE], "runs": [0]}) == 0
    assert cloud.is_billed and "costs money until: gcloud" in cloud.output
    assert cloud.run("tpu.sh", *TPU[:2], "--delete", plan={"states": ["ACTIVE"]}) == 0
    assert cloud.calls("delete")[0][4] == cloud.calls("create")[0][4]


@pytest.mark.parametrize(
    ("script", "words", "step"),
    [("tpu.sh", TPU, "queued-resources create"), ("gpu.sh", TPU[:1], "-m vitspur"), ("slurm.sh", TPU[:1], "sbatch")],
)
def test_a_dry_run_says_what_it_would_create_and_does_nothing(cloud, script, words, step):
    before = set(cloud.folder.rglob("*"))
    assert cloud.run(script, *words, "--dry-run", "--", *TRAIN) == 0, cloud.output
    assert all(phrase in cloud.output for phrase in ("creates", "delete", step))
    assert set(cloud.folder.rglob("*")) - before == {cloud.folder / "plan.json"}
    assert cloud.run(script, "--help") == 0
    assert "--dry-run" in cloud.output and "shellcheck" not in cloud.output


@pytest.mark.parametrize(
    "words",
    [
        ["--type=v9-8", "--", *TRAIN],
        ["--attempts=0", "--", *TRAIN],
        ["--bucket=bucket", "--", *TRAIN],
        ["--name=a/b", "--", *TRAIN],
        ["--type=v6e-16", "--", "study"],
        ["--", *TRAIN, "--workdir=x"],
        ["--"],
    ],
)
def test_bad_flags_rent_nothing(cloud, words):
    assert cloud.run("tpu.sh", *TPU, *words) == 2
    assert cloud.output.startswith("Error: ") and not cloud.lines("calls")


def test_one_gpu_machine(cloud):
    assert cloud.run("gpu.sh", TPU[0], "--", *TRAIN, FAKE_NO_GPU="1") == 2
    assert "finds no GPU" in cloud.output and not cloud.ran()
    assert cloud.run("gpu.sh", TPU[0], "--runs=~/runs", "--", *TRAIN) == 0, cloud.output
    assert cloud.ran()[0][0].workdir == f"{cloud.folder}/runs/{NAME}"


@pytest.mark.parametrize(
    ("env", "requeued"),
    [
        ({}, False),
        ({"FAKE_STATUS": "143"}, True),
        ({"FAKE_STATUS": "143", "SLURM_RESTART_COUNT": "4"}, False),
        ({"FAKE_STATUS": "143", "FAKE_JOB_STATE": "COMPLETING"}, False),
        ({"FAKE_STATUS": "1"}, False),
    ],
)
def test_slurm_runs_on_each_node_and_requeues_a_saved_run(cloud, env, requeued):
    cloud.run("slurm.sh", TPU[0], "--nodes=2", "--sbatch=--partition=gpu", "--", *TRAIN, **JOB | env)
    ran = sorted((args.workdir, args.coordinator, args.hosts, args.host) for args, _ in cloud.ran())
    assert ran == [(f"runs/{NAME}", "node1:20077", 2, host) for host in (0, 1)]
    assert {"--nodes=2", "--partition=gpu"} < set(cloud.lines("slurm"))
    assert ("requeue 77" in cloud.lines("slurm")) == requeued


def test_a_slurm_job_without_a_gpu_trains_nothing(cloud):
    assert cloud.run("slurm.sh", TPU[0], "--", *TRAIN, FAKE_NO_GPU="1", **JOB) == 2
    assert "finds no GPU" in cloud.output and not cloud.ran()


@pytest.mark.parametrize(
    ("nodes", "srun", "signalled", "saved"),
    [
        (1, "", "everything", 1),
        (1, "", "script", 1),
        (1, "", "tasks", 1),
        (2, "--ignore-signals", "everything", 2),
        (2, "", "script", 2),
        (2, "", "tasks", 2),
        (2, "", "everything", 0),
    ],
)
def test_a_slurm_job_saves_when_it_is_ended(cloud, nodes, srun, signalled, saved):
    """The time limit's warning signals the script, a grace time srun's tasks, and a preemption every process."""
    env = JOB | {"SLURM_JOB_NUM_NODES": str(nodes), "FAKE_HANGS": "1", "FAKE_SRUN_HELP": srun}
    with cloud.start("slurm_job.sh", "5", "fake-python", "-m", "vitspur", *TRAIN, **env) as job:
        wait_until(lambda: len(cloud.lines("tasks")) == nodes and (nodes > 1 or cloud.lines("idle")))
        tasks = [int(task) for task in cloud.lines("idle" if nodes == 1 else "tasks")]
        for process in {"everything": [-job.pid], "script": [job.pid], "tasks": tasks}[signalled]:
            os.kill(process, signal.SIGTERM)
        output = job.communicate(timeout=60)[0]
        with contextlib.suppress(ProcessLookupError):  # Slurm ends what a job leaves behind.
            os.killpg(job.pid, signal.SIGKILL)
    assert len(cloud.lines("saved")) >= saved and (job.returncode == 143) == bool(saved)
    assert ("has no --ignore-signals" in output) == (nodes > 1 and not srun)
