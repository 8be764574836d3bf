"""Two processes of two devices each, on loopback, against one device."""

import json
import shutil
import socket

import numpy as np
import pytest
from forked import Forked
from helpers import (
    ALL_ANALYSES,
    STEPS,
    Result,
    after_step,
    config_flags,
    logits,
    predictions,
    refused,
    results,
    run,
    saved_steps,
    train_batches,
    train_flags,
    untimed_curves,
)

from vitspur.config import flatten
from vitspur.data import pipeline

COUNT_READS = """
import atexit, sys
from vitspur.data import pipeline
seen, batches = [], pipeline.eval_batches
def counted(examples, **options):
    seen.append([len(examples), 0])
    class Spy:
        __len__ = lambda self: len(examples)
        def __getitem__(self, row):
            reads.append(row)
            return examples[row]
    seen[-1][1] = reads = []
    return batches(Spy(), **options)
pipeline.eval_batches = counted
atexit.register(lambda: print(seen, file=sys.stderr))
"""


def on_two_hosts(first, second, preludes=("", "")):
    with socket.create_server(("127.0.0.1", 0)) as free:
        where = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--hosts=2"]
    processes = [
        Forked(*flags, *where, f"--host={host}", devices=2, prelude=prelude)
        for host, (flags, prelude) in enumerate(zip((first, second), preludes, strict=True))
    ]
    return [Result(*process.result()) for process in processes]


def assert_same_result(workdir, reference):
    for split in ("val", "test"):
        ids = ([row["id"] for row in predictions(folder, split)] for folder in (workdir, reference))
        assert next(ids) == next(ids)
        np.testing.assert_allclose(logits(workdir, split), logits(reference, split), atol=2e-5)
        assert results(workdir)["splits"][split]["groups"] == results(reference)["splits"][split]["groups"]
    losses = (untimed_curves(folder)["train/loss"] for folder in (workdir, reference))
    np.testing.assert_allclose(*losses, atol=2e-5)


@pytest.mark.slow
def test_two_hosts_give_the_one_device_result_and_read_each_example_once(finished, birds, probes, tmp_path, command):
    """Batches of 10 in passes of 8. Of 23 test images the last batch is short; of 13 val images, host 1 gets 5."""
    analyses = probes | {"eval__analyses": ALL_ANALYSES, "eval__attention_distances": 0}
    flags = [train_flags(birds, tmp_path / name, train__micro_batch_size=2, **analyses) for name in ("run", "other")]
    prelude = (
        f"import jax; jax.config.update('jax_compilation_cache_dir', {str(tmp_path / 'compiled')!r})\n{COUNT_READS}"
    )
    first, second = on_two_hosts(*flags, preludes=(prelude, prelude))
    assert not list(tmp_path.glob("compiled/*_step*")), "read back, such a program can hang"
    assert (first.status, second.status) == (0, 0), first.stderr + second.stderr
    assert "4 x cpu on 2 hosts" in first.stderr
    assert "worst group" in first.stdout and "worst group" not in second.stdout
    assert not (tmp_path / "other").exists()
    assert_same_result(tmp_path / "run", finished[0])

    passes = (json.loads(host.stderr.splitlines()[-1]) for host in (first, second))
    for (count, ours), (_, theirs) in zip(*passes, strict=True):
        assert ours and theirs and sorted(ours + theirs) == list(range(count))

    alone = shutil.copytree(finished[0], tmp_path / "alone")
    assert command("eval", f"--workdir={alone}", *config_flags(analyses)).status == 0
    for name in ALL_ANALYSES.split(","):
        together, expected = (flatten(results(folder)[name]) for folder in (tmp_path / "run", alone))
        assert together == {key: pytest.approx(value, abs=1e-4) for key, value in expected.items()}


@pytest.mark.slow
def test_a_signal_to_one_host_saves_both_and_any_number_goes_on(finished, birds, tmp_path, command):
    """Steps 1 and 2 need no gather. Step 2 carries the signal, and is read once step 3 is dispatched."""
    stop = "os.kill(os.getpid(), signal.SIGTERM)"
    no_gather = """
from jax.experimental import multihost_utils
gathers, gather = [], multihost_utils.process_allgather
multihost_utils.process_allgather = lambda *given: gathers.append(1) or gather(*given)
""" + after_step("1 or step == 3", "assert step == 1 or not gathers; gathers.clear()")
    workdir = tmp_path / "run"
    divided = train_flags(birds, workdir, train__shard_weights=True)
    for host in on_two_hosts(divided, divided, preludes=(no_gather, after_step(1, stop))):
        assert host.status == 143, host.stderr
    assert saved_steps(workdir) == [3]

    assert "Resuming from step 3" in run(*train_flags(birds, workdir), prelude=after_step(7, stop)).stderr
    assert [host.status for host in on_two_hosts(divided, divided)] == [0, 0]
    assert (results(workdir)["resumed_from"], results(workdir)["step"]) == (7, STEPS)
    assert_same_result(workdir, finished[0])

    more = ("eval", f"--workdir={workdir}", "--config.eval.splits=train")
    assert [host.status for host in on_two_hosts(more, more)] == [0, 0]
    assert results(workdir)["splits"]["train"]["count"] == len(predictions(workdir, "train")) == 37


@pytest.mark.slow
def test_two_hosts_train_the_same_head_on_cached_features(birds, tmp_path, command):
    together, alone = (train_flags(birds, tmp_path / name, train__frozen=True) for name in ("together", "alone"))
    assert [host.status for host in on_two_hosts(together, together)] == [0, 0]
    assert command(*alone).status == 0
    assert_same_result(tmp_path / "together", tmp_path / "alone")


@pytest.mark.parametrize("fault", ["missing", "changed"])
def test_hosts_with_other_files_are_all_refused(birds, tmp_path, fault):
    theirs = tmp_path / "birds"
    if fault == "changed":
        shutil.copy(shutil.copytree(birds, theirs) / "001.Bird/1.jpg", theirs / "001.Bird/2.jpg")
    for host in on_two_hosts(*(train_flags(source, tmp_path / "run") for source in (birds, theirs))):
        refused(host, {"missing": "On host 1: data.source", "changed": "Hosts 0 and 1 differ in data.source"}[fault])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seed", range(12))
def test_the_hosts_shares_make_up_every_batch(seed):
    rng = np.random.default_rng(seed)
    count, batch_size, hosts = (int(value) for value in rng.integers((1, 1, 2), (20, 9, 5)))
    examples = [{"image": rng.integers(0, 256, (6, 6, 3), np.uint8), "label": i, "attribute": 0} for i in range(count)]
    owners = rng.integers(hosts, size=batch_size)

    def first_batches(make, **options):
        with make(examples, size=4, batch_size=batch_size, **options) as batches:
            return [batch for batch, _ in zip(batches, range(20), strict=False)]

    training = {"crop": True, "seed": seed, "first_step": 3}
    for make, options in ((pipeline.eval_batches, {}), (train_batches, training)):
        whole = first_batches(make, **options)
        for host in range(hosts):
            rows = np.flatnonzero(owners == host)
            for batch, share in zip(whole, first_batches(make, own_rows=rows.tolist(), **options), strict=True):
                for key, values in batch.items():
                    np.testing.assert_array_equal(share[key], values[rows[rows < len(values)]], strict=True)


@pytest.mark.parametrize("flags", [["--hosts=2"], ["--coordinator=127.0.0.1:1", "--hosts=2", "--host=2"]])
def test_incomplete_flags_are_refused(command, capsys, flags):
    with pytest.raises(SystemExit, match="2"):
        command("train", *flags)
    assert "go together" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("tasks", "visible", "wanted"), [("2", "4,5,6", [0, 1, 2]), ("2", "", [0, 1, 2, 3]), ("8", "0,1,2,3", None)]
)
def test_a_lone_task_on_a_slurm_node_takes_all_its_gpus(monkeypatch, tasks, visible, wanted):
    import jax

    from vitspur.devices import hosts

    env = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "16", "SLURM_GPUS_ON_NODE": "4"}
    env |= {"SLURM_STEP_NUM_TASKS": tasks, "SLURM_STEP_NUM_NODES": "2"}
    for name, value in (env | {"CUDA_VISIBLE_DEVICES": visible}).items():
        monkeypatch.setenv(name, value)
    given = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda _, n, i, **options: given.update(options, hosts=n))
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    hosts.join()
    assert (given["hosts"], given["local_device_ids"]) == (int(tasks), wanted)


@pytest.mark.parametrize("step", [{}, {"SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_NODELIST": "localhost"}])
def test_a_lone_command_in_a_larger_allocation_is_one_host(birds, tmp_path, command, monkeypatch, step):
    job = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    for name, value in (job | step).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: pytest.fail("it waited for other hosts"))
    assert command(*train_flags(birds, tmp_path), "--distributed").status == 0


def test_several_gpu_hosts_compile_without_the_cache(monkeypatch):
    import jax

    from vitspur.devices import compiling

    settings = {}
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    compiling.use_persistent_cache()
    assert settings == {"jax_enable_compilation_cache": False}
