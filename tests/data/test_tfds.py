"""TFDS itself opens the datasets, without TensorFlow, and they are the very files that training reads."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import COUNTS, make_mnist, make_waterbirds, prepare_flags, printed_counts, snapshot, train_flags
from PIL import Image
from test_celeba import made_up

import vitspur.tfds  # noqa: F401
from vitspur.data import tfds_builders
from vitspur.data.formats import images
from vitspur.errors import InputError


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VITSPUR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/datasets"


def group_counts(examples, attributes=2):
    return np.bincount([attributes * example["label"] + example["attribute"] for example in examples]).tolist()


def test_data_source_reads_waterbirds(birds):
    splits = tfds.data_source("vitspur_waterbirds", builder_kwargs={"source": birds})
    assert {name: tuple(group_counts(examples)) for name, examples in splits.items()} == {
        name: COUNTS[number] for number, name in enumerate(("train", "val", "test"))
    }
    for example in splits["test"]:
        np.testing.assert_array_equal(example["image"], Image.open(birds / example["id"].decode()))
    features = tfds.builder("vitspur_waterbirds").info.features
    assert (features["label"].names, features["attribute"].names) == (["landbird", "waterbird"], ["land", "water"])


def test_data_source_reads_celeba_with_its_options(tmp_path, command):
    made_up(tmp_path / "celeba", "kaggle")
    options = {"source": tmp_path / "celeba", "label_column": "Smiling"}
    train = tfds.data_source("vitspur_celeba", split="train", builder_kwargs=options)
    printed = printed_counts(
        command(*prepare_flags(tmp_path / "celeba", "vit_s16_celeba", data__label_column="Smiling"))
    )
    assert group_counts(train) == [printed[name][0] for name in printed if "smiling/" in name]
    assert train[0]["image"].shape == (12, 10, 3)


def test_data_source_reads_real_faces(real_data):
    test = tfds.data_source("vitspur_celeba", split="test", builder_kwargs={"source": real_data / "faces"})
    listed = (real_data / "faces/celebA_split.csv").read_text().splitlines()
    wanted = {
        name: (int(grey), int(male))
        for _, name, male, grey, split in (row.split(",") for row in listed[1:])
        if split == "2"
    }
    assert {one["id"].decode(): (one["label"], one["attribute"]) for one in test} == wanted
    np.testing.assert_array_equal(
        test[5]["image"], Image.open(real_data / "faces/img_align_celeba" / test[5]["id"].decode())
    )


@pytest.mark.parametrize(("options", "colours"), [({}, {0, 1}), ({"test_colours": "all"}, {0, 1, 2, 3})])
def test_data_source_reads_colormnist(tmp_path, options, colours):
    source = make_mnist(tmp_path / "mnist")
    test = tfds.data_source("vitspur_cmnist", split="test", builder_kwargs={"source": source, **options})
    assert {int(example["attribute"]) for example in test} == colours
    red = next(example for example in test if example["attribute"] == 0)
    assert {tuple(pixel) for pixel in red["image"].reshape(-1, 3)} == {(255, 0, 0), (255, 255, 255)}


def test_training_reads_what_a_builder_built(birds, tmp_path, cache, command, monkeypatch):
    builder = tfds.builder("vitspur_waterbirds")
    assert not builder.is_prepared()
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=birds))
    assert (
        builder.info.splits["test"].num_examples
        == len(pickle.loads(pickle.dumps(builder)).as_data_source("test"))
        == 23
    )
    before = snapshot(cache)
    monkeypatch.setattr(tfds_builders.Builder, "write", lambda *_: pytest.fail("it was built a second time"))
    assert f"TFDS dataset: {builder.data_dir}" in command(*prepare_flags(birds)).stdout
    assert command(*train_flags(birds, tmp_path / "run")).status == 0
    assert snapshot(cache) == before


def test_a_new_interpreter_reads_what_prepare_built_without_tensorflow(birds, command):
    assert command(*prepare_flags(birds)).status == 0
    code = (
        "import sys, vitspur.tfds, tensorflow_datasets as tfds;"
        "image = tfds.data_source('vitspur_waterbirds', split='train[:10]+val')[12]['image'];"
        "print(image.dtype, 'tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ)
    assert done.stdout == "uint8 False\n", done.stderr
    assert "a variant of Waterbirds" in done.stderr


def test_two_variants_are_never_taken_for_each_other(birds, tmp_path):
    small = make_waterbirds(tmp_path / "small", {0: (2, 2, 2, 2)})
    builders = [tfds.builder("vitspur_waterbirds", source=source, data_dir=tmp_path / "d") for source in (birds, small)]
    for builder in builders:
        builder.download_and_prepare()
    with pytest.raises(InputError, match="several datasets called vitspur_waterbirds") as refusal:
        tfds.data_source("vitspur_waterbirds", data_dir=tmp_path / "d")
    for builder, count in zip(builders, (37, 8), strict=True):
        name = f"vitspur_waterbirds/{builder.builder_config.name}"
        assert name in str(refusal.value)
        assert len(tfds.data_source(name, split="train", data_dir=tmp_path / "d")) == count


def test_tfds_decodes_every_image_as_training_does(birds, tmp_path):
    copy = shutil.copytree(birds, tmp_path / "birds")
    picture = Image.open(copy / "001.Bird/1.jpg").convert("RGB")
    turned = Image.Exif()
    turned[0x0112] = 6
    forms = [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("RGB", "WEBP")]
    for number, (mode, form) in enumerate(forms, start=1):
        picture.convert(mode).save(copy / f"001.Bird/{number}.jpg", form)
    picture.save(copy / "001.Bird/9.jpg", exif=turned)
    for example in tfds.data_source("vitspur_waterbirds", split="all", builder_kwargs={"source": copy}):
        np.testing.assert_array_equal(example["image"], images.decode(copy / example["id"].decode()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"colours": "all"}, "takes no colours"),
        ({"config": "birds"}, "has no config birds"),
        ({"file_format": "tfrecord"}, "stored as array_record"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(Exception, match=message):
        tfds.builder("vitspur_cmnist", **arguments)
