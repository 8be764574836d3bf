import functools
import http.server
import os
import shutil
import tempfile
import threading
from importlib import metadata
from pathlib import Path

import fake_bucket
import forked
import pytest
from helpers import STEPS, Result, make_probes, make_waterbirds, results, run, train_flags

# Tiny models spend their time compiling. JAX reads these when it is imported, here and in every child process.
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# One worker may read a program that the other is still writing. It then compiles it itself.
os.environ["PYTHONWARNINGS"] = "ignore:Error reading persistent compilation cache"
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Each worker has one core.
# The older code generator takes half the time. Other versions of XLA may lack the flag, and would abort on it.
QUICK_CODE = "xla_cpu_use_fusion_emitters" if metadata.version("jaxlib").startswith("0.10.") else ""
USERS_XLA_FLAGS = os.environ.get("XLA_FLAGS", "").replace(f" --{QUICK_CODE}=false", "")
if QUICK_CODE:
    os.environ["XLA_FLAGS"] = f"{USERS_XLA_FLAGS} --{QUICK_CODE}=false"

# So that neither worker is left with a long file at the end.
SLOWEST = ["test_train", "test_hosts", "test_study", "test_plan", "test_export", "test_eval", "test_resume"]
SLOWEST += ["test_interventions", "test_outside_models", "test_repair", "test_faults", "test_benchmarks"]


def pytest_addoption(parser):
    parser.addoption("--hub", action="store_true", help="also run the tests that download real weights")
    parser.addoption("--slow", action="store_true", help="also run the slowest tests")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # The workers inherit it, and so each program is compiled once for all.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="vitspur-compiled-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("hub") and not config.getoption("hub"):
            item.add_marker(pytest.mark.skip(reason="it downloads real weights: pass --hub"))
        if item.get_closest_marker("slow") and not config.getoption("slow"):
            item.add_marker(pytest.mark.skip(reason="it is slow: pass --slow"))
    items.sort(key=lambda item: SLOWEST.index(item.path.stem) if item.path.stem in SLOWEST else len(SLOWEST))


@pytest.fixture
def as_users_compile(monkeypatch):
    """For real models, which need the compiler's optimisations and should be checked with them."""
    import jax

    from vitspur.devices import compiling

    if QUICK_CODE:
        monkeypatch.setitem(compiling.CPU_OPTIONS, QUICK_CODE, True)
    monkeypatch.setenv("XLA_FLAGS", USERS_XLA_FLAGS)
    monkeypatch.delenv("JAX_DISABLE_MOST_OPTIMIZATIONS")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITSPUR_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JAX_PLATFORMS", os.environ.get("JAX_PLATFORMS") or "cpu")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("TF_CPP_MIN_LOG_LEVEL", "3")
        fake_bucket.install()
        forked.start_server()
        forked.make_quick()
        yield


@pytest.fixture(autouse=True)
def _draw_and_fetch_on_request(request, monkeypatch):
    monkeypatch.setattr(forked, "draws", bool(request.node.get_closest_marker("draws")))
    monkeypatch.setattr(forked, "fetches", bool(request.node.get_closest_marker("hub")))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("VITSPUR_TEST_DATA"):
        pytest.skip("VITSPUR_TEST_DATA is not set")
    return Path(os.environ["VITSPUR_TEST_DATA"])


@pytest.fixture(scope="session")
def transformers():
    """Gigabytes with PyTorch, so not among the dev packages. `.ci/run` installs both."""
    pytest.importorskip("torch")
    return pytest.importorskip("transformers")


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    """Read only."""
    return make_waterbirds(tmp_path_factory.mktemp("birds"))


@pytest.fixture(scope="session")
def probes(birds, tmp_path_factory):
    """The settings that give `birds` its pairs, OOD scenes and masks. Read only."""
    return make_probes(tmp_path_factory.mktemp("probes"), birds)


@pytest.fixture(scope="session")
def finished(birds, tmp_path_factory):
    """An uninterrupted run, and what it printed. Read only."""
    workdir = tmp_path_factory.mktemp("finished") / "run"
    result = run(*train_flags(birds, workdir), draws=True)
    assert result.status == 0, result.stderr
    return workdir, result


@pytest.fixture
def unfinished(finished, tmp_path):
    """As if killed between the checkpoints of steps 8 and 12."""
    workdir = shutil.copytree(finished[0], tmp_path / "run")
    (workdir / "results.json").unlink()
    shutil.rmtree(workdir / "checkpoints" / str(STEPS))
    return workdir


@pytest.fixture
def colour_words(monkeypatch):
    """Stands in for SigLIP: a green corner is a forest, a blue one an ocean, and no other word suits anything."""
    import numpy as np

    from vitspur.annotators.words import WordScorer
    from vitspur.data.formats.images import decode

    def of_images(_, images):
        examples = images.examples()
        corners = [np.asarray(decode(examples[row]["image"]))[:4, :4].mean((0, 1)) for row in range(len(examples))]
        return np.array(corners)[:, 1:] / 2000

    monkeypatch.setattr(WordScorer, "of_images", of_images)
    monkeypatch.setattr(
        WordScorer, "of_texts", lambda _, texts: np.array([[" of forest" in one, " of ocean" in one] for one in texts])
    )


@pytest.fixture
def colour_patches(monkeypatch):
    """Stands in for DINOv2: two patches have alike tokens if they have alike colours."""
    import numpy as np
    from PIL import Image

    from vitspur.annotators.tokens import Patches, PatchReader
    from vitspur.data.formats.images import decode

    waves = np.random.default_rng(0).normal(size=(3, 24)) / 40

    def compute(_, images):
        examples = images.examples()
        for row in range(len(examples)):
            phases = np.reshape(decode(examples[row]["image"]).resize((16, 16), Image.BOX), (1, 256, 3)) @ waves
            yield Patches.of(np.concatenate([np.sin(phases), np.cos(phases)], axis=-1), np.ones((1, 256)))

    monkeypatch.setattr(PatchReader, "_compute", compute)
    monkeypatch.setattr(PatchReader, "digest", "colours")


@pytest.fixture
def command(capsys):
    """The command, in this process: seconds quicker than `helpers.run`, where signals and devices do not matter."""
    from vitspur.commands.cli import main

    def call(*flags):
        capsys.readouterr()
        status = main([str(flag) for flag in flags])
        return Result(status, *capsys.readouterr())

    return call


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def audit(command, here):
    """An audit in an empty working directory, into `audit`. It returns what was printed, and the results if any."""

    def call(*flags, workdir="audit"):
        printed = command("audit", f"--workdir={workdir}", *flags)
        return printed, results(Path(workdir)) if printed.status in (0, 3, 4) else None

    return call


@pytest.fixture
def server(tmp_path):
    """Serves `server.folder` at `server.url`, on loopback. As a proxy it refuses everything."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            httpd.requests.append(self.path)

        def log_message(self, *_):
            pass

        def copyfile(self, source, target):
            target.write(source.read(httpd.cut_after))

    folder = tmp_path / "served"
    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as httpd:
        httpd.folder = folder
        httpd.url = f"http://127.0.0.1:{httpd.server_port}"
        httpd.requests = []
        httpd.cut_after = None
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def no_internet(server, monkeypatch):
    """Sends every https request to the loopback server, which turns it down."""
    monkeypatch.setenv("https_proxy", server.url)
    return server


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
