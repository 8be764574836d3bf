"""Configs and flags."""

import subprocess
import sys

import pytest
from helpers import refused, run, train_flags

from vitspur.commands import config_flags
from vitspur.config import flatten
from vitspur.models import zoo


@pytest.mark.parametrize("name", config_flags.shipped_configs())
def test_every_shipped_config_loads(name):
    config = config_flags.load(name, {})
    zoo.check_image_size(config.model.name, config.data.image_size)
    assert name in ("quickstart", f"{config.model.name}_{config.data.name}")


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
    result = run("train", "--config.train.stpes=5", "--config=quickstart")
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
        ("def get_config():\n    c = defaults().unlock()\n    del c.seed\n    return c", "lacks seed"),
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
