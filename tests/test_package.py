"""The package as it installs, and the shape of its imports."""

import ast
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, results, train_flags

# A module may import its own layer and those after it.
LAYERS = """
main __main__ commands api tfds study audits opening runs pipeline report training repairs checks annotators classifiers
results display stats devices data weights models config_files configs config
download cache own_folders files buckets processes threads progress user_code errors shorthands
""".split()  # noqa: SIM905
TINY_CONFIG = """
from vitspur.config import defaults, update


def get_config():
    update(config := defaults(), {settings})
    return config
"""


@pytest.mark.slow
def test_the_wheel_trains_from_another_folder(birds, tmp_path):
    for name in ("vitspur", "configs"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    subprocess.run([sys.executable, "-m", "build", "--wheel", tmp_path / "clone"], check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "clone/dist").iterdir())) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"vitspur"}

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)

    found = python("-c", "from vitspur.config_files import *; print(shipped_configs()['quickstart'])")
    assert found.stdout.strip() == str(tmp_path / "site/vitspur/configs/quickstart.py")
    done = python("-m", "vitspur", *train_flags(birds, "run"))
    assert done.returncode == 0, done.stderr
    assert results(tmp_path / "run")["splits"]["test"]["count"] == 23

    settings = {"model.name": "vit_test", "data.source": str(birds), "data.image_size": 32, "train.steps": 4}
    (tmp_path / "tiny.py").write_text(TINY_CONFIG.format(settings=settings | {"train.batch_size": 10}))
    done = python(shutil.copy(ROOT / "examples/spectral_decoupling.py", tmp_path), "tiny.py")
    assert done.returncode == 0, done.stderr
    assert "spectral decoupling: average" in done.stdout
    losses = [results(tmp_path / "runs" / name)["splits"]["test"]["loss"] for name in ("plain", "decoupled")]
    assert losses[0] != losses[1]


def test_imports_point_one_way():
    package = ROOT / "vitspur"
    for path in set(package.rglob("*.py")) - {package / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("vitspur"):
                for alias in node.names:
                    assert LAYERS.index(f"{node.module}.{alias.name}".split(".")[1]) >= layer, f"{path}: {node.module}"


def test_checks_see_neither_a_network_nor_a_config():
    paths = list((ROOT / "vitspur/checks").rglob("*.py"))
    forbidden = re.compile(r"ConfigDict|\bjax\b|flax|vitspur\.(models|weights|classifiers\.network)")
    assert paths and not [path for path in paths if forbidden.search(path.read_text())]


def test_the_jitted_steps_import_nothing_of_the_data_stack():
    code = "import sys, vitspur.training.steps; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "jax" in imported
    assert not {"grain", "tensorflow_datasets", "PIL", "vitspur.data"} & set(imported)


def test_our_side_of_the_benchmark_needs_only_jax_flax_and_optax():
    absent = [
        "clu",
        "filelock",
        "platformdirs",
        "etils.epath",
        "fsspec",
        "ml_collections",
        "safetensors",
        "PIL",
        "grain",
        "torch",
        "orbax",
    ]
    code = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); sys.path.insert(0, 'benchmarks');"
        "runpy.run_module('against_pytorch', run_name='__main__')"
    )
    flags = ["--alone", "--model=vit_test", "--image-size=32", "--rounds=1", "--job=inference"]
    done = subprocess.run([sys.executable, "-c", code, *flags], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "| inference |" in done.stdout
