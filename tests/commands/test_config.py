"""Configs and flags."""

import functools
import itertools
import json
import subprocess
import sys

import jax
import numpy as np
import pytest
from helpers import ROOT, refused, run_afresh, train_flags

from vitspur import config_files
from vitspur.commands import config_flags
from vitspur.config import flatten
from vitspur.data import readers
from vitspur.devices import sharding
from vitspur.models import zoo
from vitspur.runs import provenance
from vitspur.training import recipe, steps
from vitspur.weights import adapt
from vitspur.weights.pretrained import Pretrained

param_shapes = functools.cache(zoo.param_shapes)
traced = set()


@pytest.mark.parametrize("name", config_files.shipped_configs())
@pytest.mark.slow
def test_every_shipped_config_loads_and_its_step_traces(name):
    config = config_flags.load(name, {})
    allocated = sum(array.nbytes for array in jax.live_arrays())
    size = config.data.image_size
    spec = zoo.lookup(config.model.name)
    mesh = sharding.data_mesh()
    zoo.check_image_size(spec.network, config.model.name, size)
    assert config.data.name in readers.READERS
    assert name in ("quickstart", "own_data", f"{config.model.name}_{config.data.name}")

    model = Pretrained(spec.network, {}, size, spec.normalisation)
    network = adapt.with_settings(model, num_classes=2, **recipe.network_settings(config)).network
    sgd = recipe.optimizer(config)
    rows = (4, config.train.batch_size // 4)
    weights = np.ones(2, np.float32)
    assert jax.eval_shape(lambda: sgd.update(weights, sgd.init(weights), weights)[0]).shape == (2,)
    # Tracing takes seconds, and most configs differ from another only in their data, weights and numbers.
    if (program := (network, size, rows, config.train.schedule, bool(config.train.clip_norm))) in traced:
        return
    state = jax.eval_shape(lambda params: steps.initial_state(params, sgd), param_shapes(network, size))
    batch = {
        "image": jax.ShapeDtypeStruct((*rows, size, size, 3), np.uint8),
        "label": jax.ShapeDtypeStruct(rows, np.int32),
        "mask": jax.ShapeDtypeStruct(rows, bool),
    }
    after, measured = jax.eval_shape(steps.make_train_step(network, spec.normalisation, sgd, mesh), state, batch, 0)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)
    assert measured["loss"].shape == ()
    assert sum(array.nbytes for array in jax.live_arrays()) < allocated + (1 << 20)
    traced.add(program)


def test_every_model_of_the_paper_has_its_three_configs():
    models = [name for name, spec in zoo.MODELS.items() if spec.in_paper and spec.published]
    for model, dataset in itertools.product(models, ("waterbirds", "celeba", "cmnist")):
        assert provenance.recipe_differences(config_flags.load(f"{model}_{dataset}", {})) == []


def test_bits_recipe():
    config = config_flags.load("bit_s_r101x1_celeba", {})
    expected = {
        "train.steps": 500,
        "train.batch_size": 512,
        "train.clip_norm": 0,
        "train.select": "best_average",
        "train.eval_every": 100,
        "model.dropout": 0,
        "model.head_init": "zeros",
        "model.weight_epsilon": 1e-10,
    }
    assert expected.items() <= flatten(config).items()
    rates = {0: 0, 50: 1.5e-3, 100: 3e-3, 200: 3e-3, 201: 3e-4, 300: 3e-4, 301: 3e-5, 400: 3e-5, 401: 3e-6, 499: 3e-6}
    assert {step: float(recipe.schedule(config)(step)) for step in rates} == pytest.approx(rates)

    shorter = recipe.schedule(config_flags.load("bit_s_r101x1_celeba", {"train.steps": "50"}))
    assert [float(shorter(step)) for step in (5, 20, 21, 31, 41)] == pytest.approx([1.5e-3, 3e-3, 3e-4, 3e-5, 3e-6])


@pytest.mark.parametrize(
    ("dataset", "override", "sizes"),
    [
        ("waterbirds", None, (512, 480)),
        ("cmnist", None, (160, 128)),
        ("waterbirds", 240, (256, 240)),
        ("cmnist", 64, (80, 64)),
    ],
)
def test_bits_precrop_follows_the_image_size(dataset, override, sizes):
    config = config_flags.load(f"bit_m_r50x1_{dataset}", {"data.image_size": str(override)} if override else {})
    assert (recipe.precrop_size(config), config.data.image_size) == sizes


def test_another_model_brings_no_other_recipe():
    swapped = config_flags.load("vit_b16_waterbirds", {"model.name": "bit_m_r50x1"})
    assert swapped.train.learning_rate == 0.03
    assert {"train.schedule", "data.image_size"} <= set(provenance.recipe_differences(swapped))
    assert provenance.recipe_differences(config_flags.load("vit_s16_waterbirds", {"model.name": "resnet50"}))


def test_validation_counts_towards_the_recipe_only_where_it_picks_the_checkpoint():
    bit, vit = (
        config_flags.load(f"{name}_waterbirds", {"train.eval_every": "5"}) for name in ("bit_m_r50x1", "vit_s16")
    )
    assert (provenance.recipe_differences(bit), provenance.recipe_differences(vit)) == (["train.eval_every"], [])


@pytest.mark.parametrize(
    ("name", "flags", "wrong"),
    [
        ("vit_s16_cmnist", {"data.test_colours": "all"}, ["data"]),
        ("vit_s16_cmnist", {}, []),
        ("bit_m_r50x1_waterbirds", {"train.eval_every": "5"}, ["recipe"]),
    ],
)
def test_a_run_is_not_called_the_papers_in_what_differs(name, flags, wrong):
    began = {"weights": {"paper": True, "source": "a.npz"}, "data": {"official": True, "description": "Its data"}}
    shown = provenance.labels(config_flags.load(name, flags), began)
    assert [part for part, same in shown["paper"].items() if not same] == wrong
    assert sum("not the paper's" in note for note in shown["notes"]) == len(wrong)


def test_a_config_with_only_the_first_releases_keys(birds, tmp_path, command):
    stored = json.loads((ROOT / "tests/fixtures/run_format_1/config.json").read_text())
    settings = {key: value for key, value in stored.items() if key not in ("format_version", "provenance")}
    settings["eval"]["splits"] = ("val",)
    body = f"from ml_collections import ConfigDict\ndef get_config(): return ConfigDict({settings!r}).lock()"
    (tmp_path / "old.py").write_text(body)
    assert command("train", f"--config={tmp_path / 'old.py'}", f"--workdir={tmp_path / 'run'}").status == 0


def test_the_papers_recipe():
    expected = {
        "train.steps": 2000,
        "train.warmup_steps": 500,
        "train.batch_size": 512,
        "train.learning_rate": 0.03,
        "train.clip_norm": 1.0,
        "train.select": "last",
        "data.image_size": 384,
        "data.augmentation": "random_resized_crop",
        "model.dropout": 0.1,
        "model.head_init": "uniform",
        "model.gelu": "erf",
        "model.weights": "",
    }
    assert expected.items() <= flatten(config_flags.load("vit_b16_waterbirds", {})).items()
    smaller = expected | {"train.steps": 1000, "data.image_size": 224}
    assert smaller.items() <= flatten(config_flags.load("vit_s16_cmnist", {})).items()


def test_the_warm_up_scales_with_the_steps_unless_it_is_given():
    def warmup(**overrides):
        flags = {f"train.{key}": str(value) for key, value in overrides.items()}
        return config_flags.load("vit_b16_waterbirds", flags).train.warmup_steps

    assert warmup(steps=100) == 25
    assert warmup(steps=100, warmup_steps=10) == warmup(warmup_steps=10, steps=100) == 10


@pytest.mark.parametrize("text", ["val,test", "('val','test')", '["val", "test"]', "(val, test,)"])
def test_tuples_however_they_are_typed(text):
    assert config_flags.load("quickstart", {"eval.splits": text}).eval.splits == ("val", "test")


def test_a_misspelt_key_gets_a_message():
    result = run_afresh("train", "--config.train.stpes=5", "--config=quickstart")
    refused(result, "no config key train.stpes", "Did you mean train.steps?")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"batch_size": 3}, "Did you mean train.batch_size?"),
        ({"train": 3}, "no config key train"),
        ({"train__steps": "ten"}, "train.steps must be a whole number"),
        ({"train__steps": 0}, "train.steps is 0"),
        ({"train__learning_rate": "nan"}, "train.learning_rate is nan"),
        ({"train__learning_rate": "inf"}, "train.learning_rate is inf"),
        ({"train__warmup_steps": 99}, "exceeds train.steps"),
        ({"model__dropout": 1}, "model.dropout is 1.0"),
        ({"seed": -1}, "seed is -1"),
        ({"precision": "float16"}, "precision cannot be 'float16'"),
        ({"model__name": "ViT_B16"}, "Did you mean vit_b16?"),
        ({"data__name": "waterbird"}, "Did you mean waterbirds?"),
        ({"data__name": "digits"}, "reads no files"),
        ({"data__image_size": 100}, "Use 96 or 112"),
        ({"model__name": "dinov2_s14"}, "Use 28 or 42"),
        ({"data__val_share": 0.3}, "data.val_share is set, but means nothing to data.name=waterbirds"),
        ({"data__val_share": 0.5, "data__test_share": 0.5}, "nothing to train on"),
        ({"data__source": "nowhere"}, "nowhere does not exist"),
        ({"eval__splits": "val,tset"}, "eval.splits cannot be 'tset'"),
        ({"train__select": "best_average", "train__eval_every": 0}, "train.eval_every cannot be 0"),
    ],
)
def test_bad_settings_fail_before_anything_is_written(birds, tmp_path, command, setting, message):
    refused(command(*train_flags(birds, tmp_path / "run", **setting)), message)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def get_config():\n    c = defaults()\n    c.train.stpes = 3\n    return c", "mine.py, line 4"),
        ("def get_config(:", "SyntaxError"),
        ("config = defaults()", "must define get_config()"),
        ("def get_config():\n    c = defaults().unlock()\n    c.train.stpes = 3\n    return c", "train.steps?"),
        ("def get_config():\n    c = defaults().unlock()\n    del c.train\n    c.train = 3\n    return c", "a section"),
    ],
)
def test_faulty_config_files(tmp_path, command, body, message):
    (tmp_path / "mine.py").write_text(f"from vitspur.config import defaults\n{body}\n")
    refused(command("prepare", f"--config={tmp_path / 'mine.py'}"), message)


def test_an_unknown_config(command):
    refused(command("train", "--config=configs/vit_b16_waterbird.py"), "Did you mean vit_b16_waterbirds?")
    refused(command("train", "--config=mine/quickstart.py"), "neither a file nor a shipped config")


def test_a_value_may_follow_a_space(birds, command):
    assert "landbird" in command("prepare", "--config", "vit_s16_waterbirds", "--config.data.source", birds).stdout


@pytest.mark.parametrize("module", ["vitspur", "vitspur.main"])
def test_help_imports_nothing_slow(module):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "usage: vitspur" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "vitspur.commands.cli" in imported
    assert not imported & {"jax", "numpy", "rich", "ml_collections"}
