"""The real command in a process of its own, forked from one that has already imported the libraries.

That saves the seconds of each new interpreter. Signals, limits, devices and exit statuses are as real as before.
"""

import atexit
import gc
import io
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import sys
import tempfile
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
draws = False
fetches = False
# The prelude for a new interpreter whose figures no one looks at.
QUICK = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import forked; forked.make_quick()"


def start_server():
    """Call before any test changes the environment, some of which the libraries read as they are imported."""
    CONTEXT.set_forkserver_preload(["vitspur.commands.train", "vitspur.api", "sklearn.metrics", "sklearn.linear_model"])
    multiprocessing.forkserver.ensure_running()


def make_quick():
    """Gives a run blank figures unless `draws` is set, as they take longer than its training. Frees less memory.

    Unless `fetches` is set, the annotators' published weights are out of reach, even where this machine has them.
    """
    import jax
    from PIL import Image

    from vitspur import files
    from vitspur.annotators import fetching
    from vitspur.display import figures

    def fetch_on_request(model, given, key, beside=""):
        if not (given or fetches):
            raise fetching.UnavailableError(f"{model} is out of reach")
        return fetch(model, given, key, beside)

    def save_on_request(figure, folder, name):
        is_a_workdir = (folder.parent / "config.json").exists() or folder.parent.name == files.DRAFT
        return save(figure, folder, name) if draws or not is_a_workdir else blank.getvalue()

    Image.new("RGB", (1, 1)).save(blank := io.BytesIO(), "PNG")
    save = figures.save
    figures.save = save_on_request
    fetch = fetching.fetch
    fetching.fetch = fetch_on_request
    jax.clear_caches = lambda: None  # A study would have every test after it trace all again.
    gc.freeze()
    gc.set_threshold(100_000)


class Forked:
    def __init__(self, *flags, prelude="", devices=1, draws=False):
        self._folder = tempfile.TemporaryDirectory()
        place = dict(os.environ), Path.cwd(), Path(self._folder.name)
        self._process = CONTEXT.Process(target=_main, args=(list(map(str, flags)), prelude, devices, draws, *place))
        self._process.start()

    def result(self):
        """Returns the exit status, standard output and standard error."""
        with self._folder as folder:
            try:
                self._process.join(600)
            finally:
                self._process.kill()
            return self._process.exitcode, *(Path(folder, name).read_text() for name in "12")


def _main(flags, prelude, devices, draws, env, cwd, folder):
    import jax

    for descriptor in (1, 2):
        os.dup2(os.open(folder / str(descriptor), os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    jax.config.update("jax_num_cpu_devices", devices)
    if not draws:
        make_quick()
    sys.argv[1:] = flags
    try:
        exec(prelude, {})
        runpy.run_module("vitspur", run_name="__main__")
    finally:
        atexit._run_exitfuncs()  # multiprocessing would leave without them.
