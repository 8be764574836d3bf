"""Images are read in place from Parquet, WebDataset and .npz, and give what the same images give as files."""

import io
import json
import os
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import logits, predictions, prepare_flags, printed_counts, refused, results, snapshot
from PIL import Image

from vitspur.data import readers
from vitspur.data.formats import images, packed
from vitspur.data.formats.catalogues import arrays, parquet

NAMES = ["dog", "cat"]  # not in sorted order
SIZES = {"train": 14, "validation": 4, "test": 10}


def examples(split):
    """Each image's pixels, its class and its site."""
    seed = list(SIZES).index(split)
    labels = [NAMES[number % 3 > 0] for number in range(SIZES[split])]
    return [(pets.pixels(pets.COLOURS[label], [seed, n]), label, "ab"[n % 2]) for n, label in enumerate(labels)]


def png(pixels):
    return images.encode_png(pixels, effort=0)


def write_parquet(path, rows, features=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    stated = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(stated), path, **options)


def as_parquet(unlabelled=()):
    features = {"label": {"_type": "ClassLabel", "names": NAMES}, "site": {"_type": "ClassLabel", "names": ["a", "b"]}}
    for split in SIZES:
        rows = [
            {
                "image": {"bytes": png(pixels), "path": None},
                "label": -1 if split in unlabelled else NAMES.index(label),
                "site": "ab".index(site),
            }
            for pixels, label, site in examples(split)
        ]
        for shard, part in enumerate((rows[:3], rows[3:])):
            write_parquet(f"pets/data/{split}-0000{shard}-of-00002.parquet", part, features, row_group_size=2)
    return "pets"


def write_tar(path, members):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as tar:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))


def as_webdataset(pattern="pets/{split}/{shard}.tar"):
    for split in SIZES:
        samples = [
            [
                (f"{number % 3 if number < 3 else number - 3:04}.{field}", content)  # Each shard counts from 0.
                for field, content in [
                    ("png", png(pixels)),
                    ("cls", str(NAMES.index(label)).encode()),
                    ("json", json.dumps({"site": site}).encode()),
                    ("mask.png", png(pixels * 0)),
                ]
            ]
            for number, (pixels, label, site) in enumerate(examples(split))
        ]
        for shard, part in enumerate((samples[:3], samples[3:])):
            write_tar(pattern.format(split=split, shard=shard), [member for sample in part for member in sample])
    Path("pets/classnames.txt").write_text("\r\n".join(NAMES))
    return "pets"


def as_arrays(save=np.savez_compressed, keys=("{}_images", "{}_labels"), axes=(0, 1, 2, 3)):
    content = {}
    for split in SIZES:
        pixels, labels, _ = zip(*examples(split), strict=True)
        content[keys[0].format(split)] = np.ascontiguousarray(np.stack(pixels).transpose(axes))
        content[keys[1].format(split)] = np.array(labels)[:, None]
    save("pets.npz", **content)
    return "pets.npz"


FORMS = {
    "parquet": as_parquet,
    "webdataset": as_webdataset,
    "compressed shards": lambda: as_webdataset("pets/pets-{split}-00000{shard}.tar.gz"),
    "npz": as_arrays,
    "plain npz, channels first": lambda: as_arrays(np.savez, ("x_{}", "y_{}"), (0, 3, 1, 2)),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_audit_scores_the_test_images_as_they_were_stored(audit, here, form):
    source = FORMS[form]()
    model = pets.model()
    before = snapshot(here)
    has_sites = "npz" not in form
    printed, found = audit(f"--data={source}", model, "--quick", *["--attribute-column=site"] * has_sites)
    assert printed.status == 0, printed.stderr
    pixels, labels, sites = zip(*examples("test"), strict=True)
    rows = predictions(Path("audit"))
    assert [row["label"] for row in rows] == list(labels) and len({row["id"] for row in rows}) == len(rows)
    assert not has_sites or [row["attribute"] for row in rows] == list(sites)
    np.testing.assert_allclose(np.sort(logits(Path("audit"))), np.sort(np.mean(pixels, (1, 2))[:, [0, 2]]) / 40, 1e-5)
    assert found["splits"]["test"]["average"] == 1
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_run_trains_on_a_container(command, here):
    assert command(*pets.TRAIN, f"--config.data.source={as_parquet()}", "--workdir=run").status == 0
    assert [results(Path("run"))["splits"][split]["count"] for split in ("val", "test")] == [4, 10]


def test_a_model_without_names_could_follow_the_datasets_order_or_the_alphabets(audit):
    refused(audit(f"--data={as_parquet()}", pets.model(names=None), "--quick")[0], "dog, cat", "--class-names")


def test_a_test_split_whose_labels_are_withheld_gives_way_to_validation(audit):
    printed, found = audit(f"--data={as_parquet(['test'])}", pets.model(), "--quick")
    assert found["splits"]["test"]["count"] == 4 and "10 images of test have no labels" in printed.stderr


def test_what_is_in_doubt_among_shards_is_said(command, here):
    def prepare(source, **settings):
        return command(*prepare_flags(source, "own_data", **settings))

    as_parquet()
    Path("pets/data/train-00000-of-00002.parquet").rename("pets/data/extra-00000-of-00001.parquet")
    printed = prepare("pets")
    assert sum(counts[0] for name, counts in printed_counts(printed).items() if name in NAMES) == 11
    assert "1 of the 2 shards of train" in printed.stderr and "3 in no split" in printed.stderr
    refused(prepare("pets", data__label_column="kind"), "no column kind", "label, site")
    Path("pets/other").mkdir()
    Path("pets/data/extra-00000-of-00001.parquet").rename("pets/other/test.parquet")
    refused(prepare("pets"), "several datasets", "pets/other")


@pytest.mark.parametrize(
    ("form", "file"),
    [("parquet", "pets/data/test-00001-of-00002.parquet"), ("webdataset", "pets/test/1.tar"), ("npz", "pets.npz")],
)
def test_a_file_that_was_cut_short_is_named(audit, form, file):
    source = FORMS[form]()
    whole = Path(file).read_bytes()
    for length in (len(whole) // 3, len(whole) // 1024 * 512):
        Path(file).write_bytes(whole[:length])
        refused(audit(f"--data={source}", pets.model(), "--quick")[0], file)


def test_a_changed_byte_in_an_array_is_noticed(audit):
    as_arrays(np.savez)
    content = bytearray(Path("pets.npz").read_bytes())
    content[20_000] ^= 1
    Path("pets.npz").write_bytes(content)
    refused(audit("--data=pets.npz", pets.model(), "--quick")[0], "pets.npz", "checksum")


@pytest.mark.parametrize(
    ("pixels", "labels", "message"),
    [
        (np.zeros((4, 8, 8, 8), np.uint8), [0, 1, 0, 1], "Volumes"),
        (np.zeros((4, 8, 8), np.float32), [0, 1, 0, 1], "uint8"),
        (np.zeros((4, 8, 8), np.uint8), [0, 1, 0], "each of 4 images"),
        (np.zeros((4, 8, 8), np.uint8), np.array([{}, {}, {}, {}]), "object"),
        (np.zeros((4, 8, 8), np.uint8), [[0, 1], [1, 1], [1, 0], [0, 1]], "--multi-label"),
    ],
)
def test_arrays_that_are_no_labelled_images_are_refused(audit, pixels, labels, message):
    np.savez("odd.npz", images=pixels, labels=labels)
    refused(audit("--data=odd.npz", pets.model(), "--quick")[0], "odd.npz", message)


def test_containers_that_expand_past_the_limit_are_refused(audit, monkeypatch):
    monkeypatch.setattr("vitspur.data.formats.folders.RATIO_BEYOND_BYTES", 1 << 20)
    np.savez_compressed("big.npz", images=np.zeros((40, 256, 256), np.uint8), labels=np.arange(40) % 2)
    image = {"bytes": png(np.zeros((256, 256), np.uint8))}
    write_parquet("big.parquet", [{"image": image, "label": number % 2} for number in range(100)])
    for file in ("big.npz", "big.parquet"):
        refused(audit(f"--data={file}", pets.model(), "--quick")[0], file, "times its size")


@pytest.mark.parametrize("form", ["parquet", "npz", "compressed npz"])
def test_any_row_is_read_exactly_and_memory_stays_bounded(here, monkeypatch, form):
    monkeypatch.setattr(packed, "IN_MEMORY", packed.RecentBlocks(1 << 18))
    monkeypatch.setattr(parquet, "LARGEST_IN_MEMORY", 1 << 18)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 1 << 17)
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (300, 120, 110, 3), np.uint8)
    pixels[::7] //= 128  # These compress, so that blocks start anywhere in the stream.
    if form == "parquet":
        write_parquet("all.parquet", [{"img": png(each), "label": row % 2} for row, each in enumerate(pixels)])
    else:
        (np.savez if form == "npz" else np.savez_compressed)("all.npz", images=pixels, labels=np.arange(300) % 2)
    (source,) = here.iterdir()
    cached = snapshot(Path(os.environ["VITSPUR_CACHE"], "unpacked"))

    tracemalloc.start()
    records = readers.read("table", str(source), join_copies=False).records
    for row in random.permutation(300)[:100]:
        assert np.array_equal(images.decode(records[row].file), pixels[row])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < pixels.nbytes / 2
    assert snapshot(Path(os.environ["VITSPUR_CACHE"], "unpacked")) == cached


def test_copies_inside_a_container_do_not_count_as_held_out(audit):
    as_arrays()
    content = dict(np.load("pets.npz"))
    content["test_images"][1] = content["train_images"][1]
    np.savez("pets.npz", **content)
    assert audit("--data=pets.npz", pets.model(), "--quick")[1]["splits"]["test"]["count"] == 9


def test_an_archive_of_class_folders_is_no_shard(command, here):
    pets.folders()
    Path("photos/cat/0.json").write_text('{"title": "a cat"}')
    write_tar("photos.tar", [(str(path), path.read_bytes()) for path in sorted(Path("photos").glob("*/*"))])
    with zipfile.ZipFile("pets.zip", "w") as archive:
        for path in Path(as_parquet()).rglob("*.parquet"):
            archive.write(path)
    for source in ("photos.tar", "pets.zip"):
        assert printed_counts(command(*prepare_flags(source, "own_data"))).keys() >= set(NAMES)


@pytest.mark.draws
def test_the_report_shows_pictures_from_a_container(audit):
    audit(f"--data={as_webdataset()}", pets.model(names=NAMES), "--quick")
    assert Image.open("audit/figures/mistakes.png").width > 100
