"""The dataset readers, and what they store."""

import gzip
import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import COUNTS, make_waterbirds, prepare_flags, printed_counts, refused
from PIL import Image

from vitspur.data import readers, store
from vitspur.data.datasets import mnist
from vitspur.data.formats import folders
from vitspur.errors import InputError
from vitspur.progress import silent


def prepare(source, name="waterbirds"):
    return store.store(name, readers.read(name, str(source)), silent)


def described(source):
    return [(r.image.name, r.label, r.attribute, r.split) for r in readers.read("waterbirds", str(source)).records]


@pytest.fixture
def copy(birds, tmp_path):
    return shutil.copytree(birds, tmp_path / "birds")


def test_tfds_itself_reads_the_prepared_dataset(birds):
    builder = tfds.builder_from_directory(prepare(birds).folder)
    assert builder.info.file_format.value == "array_record"
    assert builder.info.features["label"].names == ["landbird", "waterbird"]
    counts = np.zeros(4, int)
    for example in builder.as_data_source("test"):
        np.testing.assert_array_equal(example["image"], Image.open(birds / example["id"].decode()))
        counts[2 * example["label"] + example["attribute"]] += 1
    assert tuple(counts) == COUNTS[2]


def test_a_split_beyond_the_memory_of_tfds_shuffler_and_beyond_one_shard(tmp_path, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.shuffle.MAX_MEM_BUFFER_SIZE", 2000)
    monkeypatch.setattr("vitspur.data.tfds_builders.EXAMPLES_PER_SHARD", 3)
    dataset = prepare(make_waterbirds(tmp_path, {0: (9, 8, 7, 10)}))
    assert [example["id"].decode() for example in dataset.examples("train")] == [r.id for r in dataset.records("train")]


def test_the_cache_follows_the_content(birds, copy):
    assert prepare(copy).folder == prepare(birds).folder
    Image.new("RGB", (9, 9)).save(copy / "001.Bird/1.jpg")
    changed = prepare(copy)
    assert changed.examples(changed.source.records[0].split)[0]["image"] == (copy / "001.Bird/1.jpg").read_bytes()


@pytest.mark.parametrize("form", ["gztar", "tar", "zip"])
def test_an_archive_or_its_download_gives_the_folders_dataset(birds, server, command, form):
    archive = shutil.make_archive(server.folder / form, form, birds.parent, birds.name)
    expected = command(*prepare_flags(birds)).stdout
    assert command(*prepare_flags(archive)).stdout == expected
    url = archive.replace(str(server.folder), server.url)
    assert command(*prepare_flags(url)).stdout == command(*prepare_flags(url)).stdout == expected
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("config", "url"),
    [("vit_b16_waterbirds", "https://nlp.stanford.edu/data/dro/"), ("vit_b16_cmnist", "cvdf-datasets/mnist/train")],
)
def test_an_unreachable_download_says_what_to_do(no_internet, command, config, url):
    refused(command("prepare", f"--config={config}"), url, "--config.data.source")
    assert len(no_internet.requests) == 1


def test_bad_archives(birds, tmp_path, command, monkeypatch):
    for form in ("gztar", "zip"):
        whole = tmp_path / shutil.make_archive(tmp_path / "whole", form, birds)
        (cut := whole.with_stem("cut")).write_bytes(whole.read_bytes()[:20_000])
        refused(command(*prepare_flags(cut)), str(cut), "not a whole tar or zip")
    (tmp_path / "page.tar.gz").write_text("<html>Quota exceeded</html>")
    refused(command(*prepare_flags(tmp_path / "page.tar.gz")), "not a whole tar or zip")

    with zipfile.ZipFile(tmp_path / "climbs.zip", "w") as archive:
        archive.writestr("../outside.txt", "x")
    with tarfile.open(tmp_path / "absolute.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo(str(tmp_path / "outside.txt")), io.BytesIO())
    for name in ("climbs.zip", "absolute.tar"):
        refused(command(*prepare_flags(tmp_path / name)), "outside its folder")
    assert not (tmp_path / "outside.txt").exists()

    monkeypatch.setattr(folders, "MAX_UNPACKED_BYTES", 1000)
    refused(command(*prepare_flags(whole)), "over the limit")


def test_the_dataset_is_found_from_above_unless_there_are_two(birds, copy, tmp_path):
    shutil.copytree(birds, tmp_path / "__MACOSX")
    assert described(tmp_path) == described(copy / "metadata.csv") == described(birds)
    shutil.copytree(birds, tmp_path / "second")
    with pytest.raises(InputError, match="several datasets"):
        described(tmp_path)
    with pytest.raises(InputError, match=r"no metadata\.csv"):
        described(copy / "001.Bird")


def test_bad_images_are_all_counted(copy, command):
    whole = (copy / "001.Bird/2.jpg").read_bytes()
    (copy / "001.Bird/2.jpg").write_bytes(whole[:-200])
    (copy / "001.Bird/3.jpg").write_text("not an image")
    for _ in range(2):  # The first attempt must leave nothing that the second takes for finished.
        refused(command(*prepare_flags(copy)), "2 of 73 images", "2.jpg", "3.jpg")
    (copy / "001.Bird/4.jpg").unlink()
    refused(command(*prepare_flags(copy)), "4.jpg: No such file")


@pytest.mark.parametrize(
    ("counts", "message"),
    [({0: (3, 3, 0, 0)}, "no training images of class waterbird"), ({0: (1, 1, 1, 1)}, "no val images")],
)
def test_missing_splits_and_classes(tmp_path, command, counts, message):
    refused(command(*prepare_flags(make_waterbirds(tmp_path, counts))), message)


@pytest.mark.parametrize("seed", range(40))
def test_metadata_as_people_save_it(birds, tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    header, *rows = (line.split(",") for line in (birds / "metadata.csv").read_text().splitlines())
    separator = pick(",", ";", "\t")
    order = rng.permutation(6)
    cell = pick("{}", " {} ", '"{}"')
    number = pick("{}", "{}.0", "{}.000e+00")
    slash = pick("/", "\\")
    splits = pick("012", ("Train", "valid", "TEST"))
    rows = [
        [i, f.replace("/", slash), number.format(y), splits[int(s)], number.format(p), b] for i, f, y, s, p, b in rows
    ]
    header = [pick(str.lower, str.upper, str.title)(name) for name in header]
    lines = [separator.join(cell.format(row[column]) for column in order) for row in [header, *rows]]
    lines.insert(rng.integers(len(lines) + 1), pick("", separator * 5))
    text = pick("\n", "\r\n", "\r").join(pick([], ["Waterbirds, our copy", ""], [f"sep={separator}"]) + lines)
    (tmp_path / pick("metadata.csv", "Metadata.CSV")).write_bytes(text.encode(pick("utf-8", "utf-8-sig")))
    assert described(tmp_path) == described(birds)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("img_filename,y,split\na.jpg,0,0", "has no column place"),
        ("img_filename,y,y,split,place", "two columns are called y"),
        ("HEADER\n\na.jpg,2,0,0", r"line 3: y is '2', but must be one of 0 \(landbird\), 1 \(waterbird\)"),
        ("HEADER\na.jpg,0.5,0,0", "line 2: y is '0.5'"),
        ("HEADER\na.jpg,0,0", "line 2: place is empty"),
        ("HEADER\n,0,0,0", "line 2: img_filename is empty"),
        ("HEADER\na,b.jpg,0,0,1", "line 2: 5 cells under 4 headings"),
        ("HEADER\na.jpg,0,0,0\n./a.jpg,0,2,0", "line 3: ./a.jpg is on line 2 too"),
        ('HEADER\n"a.jpg,0,0,0\nb.jpg,0,0,0', "stray quotation mark"),
        ("HEADER\né.jpg,0,0,0", "not UTF-8"),
    ],
)
def test_metadata_that_cannot_be_read_for_sure(tmp_path, text, message):
    (tmp_path / "metadata.csv").write_text(text.replace("HEADER", "img_filename,y,split,place"), encoding="cp1252")
    with pytest.raises(InputError, match=message):
        described(tmp_path)


def test_the_official_waterbirds_is_recognised_and_birds50_is_a_variant(real_data, command):
    official = readers.read("waterbirds", str(real_data / "waterbirds_official"))
    assert official.official
    assert len(official.records) == 11_788
    printed = command(*prepare_flags(real_data / "birds50/waterbird_complete95_forest2water2")).stdout
    assert "a variant of Waterbirds" in printed
    assert ["waterbird/land", "15", "45", "192", "1.3%"] in [line.split() for line in printed.splitlines()]


def test_waterbirds_among_wilds_other_datasets(birds, tmp_path):
    shutil.copytree(birds, tmp_path / "waterbirds_v1.0")
    (tmp_path / "waterbirds_v1.0/RELEASE_v1.0.txt").touch()
    (tmp_path / "camelyon17_v1.0").mkdir()
    (tmp_path / "camelyon17_v1.0/metadata.csv").write_text("patient,node,tumor\n")
    assert described(tmp_path) == described(tmp_path / "waterbirds_v1.0") == described(birds)


def test_labels_are_corrected_on_request(copy, command):
    (copy / "001.Bird").rename(copy / "021.Eastern_Towhee")
    metadata = (copy / "metadata.csv").read_text().replace("001.Bird", "021.Eastern_Towhee")
    shutil.copytree(copy / "021.Eastern_Towhee", copy / "144.Common_Tern")
    (copy / "metadata.csv").write_text(metadata.replace("021.Eastern_Towhee/1", "144.Common_Tern/1"))
    terns = sum("Tern" in line and line.split(",")[2] == "1" for line in (copy / "metadata.csv").read_text().split())

    def waterbirds(correct):
        counts = printed_counts(command(*prepare_flags(copy, data__correct_labels=correct)))
        return sum(counts["waterbird/land"] + counts["waterbird/water"])

    assert (waterbirds("false"), waterbirds("True")) == (31, terns)
    refused(command(*prepare_flags(copy, data__correct_labels="maybe")), "True or False")


def test_the_official_labels_and_their_known_errors(real_data):
    from vitspur.data.datasets import waterbirds

    folder = str(real_data / "waterbirds_official")
    original, corrected = (readers.read("waterbirds", folder, correct_labels=choice) for choice in (False, True))
    changed = [old for old, new in zip(original.records, corrected.records, strict=True) if old != new]
    assert (len(changed), sum(record.split == "test" for record in changed)) == (180, 90)
    assert not corrected.official
    assert "180 labels corrected" in corrected.description
    for source, choice in ((original, False), (corrected, True)):
        assert all(waterbirds.label_of(record.id, choice) == record.label for record in source.records)


def test_colormnist_has_the_protocols_shares(real_data):
    source = readers.read("cmnist", str(real_data / "mnist"), test_colours="all")
    assert not source.official and "not the paper's two" in source.description
    assert source.attributes == ("red", "green", "purple", "pink")
    train, val, test = (source.group_counts(split) for split in ("train", "val", "test"))
    shares = [[0.45, 0.05, 0.45, 0.05], [0.05, 0.45, 0.05, 0.45]]
    np.testing.assert_allclose(train / train.sum(axis=1, keepdims=True), shares, atol=1e-4)
    assert (train.sum() + 2 * val.sum(), val.sum(), test.sum()) == (25_330, 1266, 2115)
    assert np.ptp(val, axis=1).max() <= 1
    assert np.ptp(test, axis=1).max() <= 1

    assert len({record.id for record in source.records}) == len(source.records)
    splits_of_digit = {}
    for record in source.records:
        splits_of_digit.setdefault(record.id.rpartition("/")[0], []).append(record.split)
    assert set(map(tuple, splits_of_digit.values())) == {("train", "train"), ("val",), ("test",)}


def test_only_colormnist_with_two_test_colours_is_the_papers(real_data):
    four, two = (readers.read("cmnist", str(real_data / "mnist"), test_colours=choice) for choice in ("all", "paper"))
    assert two.official
    assert two.group_counts("test").tolist() == [[490, 490, 0, 0], [568, 567, 0, 0]]
    assert all(
        [r.id for r in two.in_split(split)] == [r.id for r in four.in_split(split)] for split in ("train", "val")
    )


@pytest.fixture
def small_mnist(server):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 3, (200, 28, 28), np.uint8)
    for name in mnist.SHA256:
        array = images if "images" in name else (np.arange(200) % 3).astype(np.uint8)
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (server.folder / f"{name}.gz").write_bytes(gzip.compress(header + array.tobytes()))
    return server.folder, images


def test_colormnist_pixels(small_mnist):
    folder, images = small_mnist
    colours = {"red": (255, 0, 0), "green": (0, 255, 0), "purple": (128, 0, 255), "pink": (255, 0, 128)}
    dataset = prepare(folder, "cmnist")
    assert not dataset.source.official
    for example in dataset.examples("test"):
        _, index, colour = example["id"].decode().split("/")
        assert (example["label"], list(colours)[example["attribute"]]) == (int(index) % 3, colour)
        expected = np.where(images[int(index), :, :, None] > 0, 255, colours[colour])
        np.testing.assert_array_equal(Image.open(io.BytesIO(example["image"])), expected)


def test_mnist_unzipped_in_torchvisions_layout_and_cut_short(small_mnist, tmp_path):
    folder, _ = small_mnist
    (raw := tmp_path / "data/MNIST/raw").mkdir(parents=True)
    for file in folder.iterdir():
        (raw / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    assert prepare(tmp_path / "data", "cmnist").fingerprint == prepare(folder, "cmnist").fingerprint
    (cut := raw / "t10k-images-idx3-ubyte").write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(InputError, match="t10k-images-idx3-ubyte is not a whole"):
        prepare(tmp_path / "data", "cmnist")


def test_the_mnist_download_is_checked(small_mnist, server, monkeypatch):
    monkeypatch.setattr(mnist, "URL", f"{server.url}/")
    with pytest.raises(InputError, match="SHA256"):
        readers.read("cmnist", "")


def test_the_real_mnist_passes_that_check(real_data, server, monkeypatch):
    shutil.copytree(real_data / "mnist", server.folder / "mnist", copy_function=shutil.copyfile)
    monkeypatch.setattr(mnist, "URL", f"{server.url}/mnist/")
    assert readers.read("cmnist", "").official


def test_digits():
    from sklearn.datasets import load_digits

    source = readers.read("digits", "")
    digits = load_digits().target
    indices = [int(record.id.split("/")[0]) for record in source.records]
    assert sorted(indices) == np.flatnonzero(digits < 8).tolist()
    assert [record.label for record in source.records] == (digits[indices] >= 4).tolist()
    train = source.group_counts("train")
    test = source.group_counts("test")
    np.testing.assert_allclose(train.diagonal() / train.sum(axis=1), 0.95, atol=0.002)
    assert np.ptp(test, axis=1).max() <= 1
