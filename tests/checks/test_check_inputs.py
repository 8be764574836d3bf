"""Pairs, OOD images and masks as users have them."""

import collections
import shutil
import types

import numpy as np
import pytest
from helpers import prepare_flags, refused, save_noise, save_pixels
from PIL import Image

from vitspur.checks.consistency.check import read_pairs
from vitspur.checks.ood.check import read_ood_images
from vitspur.commands import config_flags
from vitspur.data import masks
from vitspur.data import preparation as data
from vitspur.data.records import Record, Source
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.progress import silent
from vitspur.runs import inputs

OWN = "first,second,label\nx/0.png,x/1.png,waterbird\nx/2.png,x/3.png,landbird\nx/0.png,x/4.png,waterbird\n"


def read(source="", name="waterbirds", **settings):
    flags = {key.replace("__", "."): str(value) for key, value in settings.items()}
    config = config_flags.load("vit_s16_waterbirds", {"data.source": str(source), "data.name": name, **flags})
    network = zoo.lookup(config.model.name).network
    context = inputs.read(config, data.prepare(config, silent), network, silent).context
    return types.SimpleNamespace(
        pairs=context.read(read_pairs) if context.dataset.source.ink or config.data.pairs else None,
        ood=context.read(read_ood_images) if context.dataset.source.ood or config.data.ood else None,
    )


@pytest.fixture
def table(tmp_path):
    for number in range(5):
        save_noise(tmp_path / f"x/{number}.png", number)
    (tmp_path / "pairs.csv").write_text(OWN)
    return tmp_path / "pairs.csv"


def test_the_papers_layout_however_it_is_named(birds, probes, tmp_path):
    folder = probes["data__pairs"]
    archive = shutil.make_archive(tmp_path / "pairs", "zip", folder.parent, folder.name)
    found = [
        read(birds, data__pairs=place).pairs for place in (folder, folder.parent, folder / "metadata.csv", archive)
    ]
    assert len({pairs.fingerprint for pairs in found}) == 1
    pairs = found[0]
    assert (len(pairs.labels), pairs.variants["test_only"].sum(), pairs.official) == (73, 23, False)
    assert {pairs.images.records[row].id.split("/")[0] for row in pairs.first} == {"land_bg"}


def test_the_dataset_decides_which_birds_are_test_birds_and_labels_must_agree(birds, probes, tmp_path):
    folder = shutil.copytree(probes["data__pairs"], tmp_path / "pairs")
    header, *rows = (line.split(",") for line in (folder / "metadata.csv").read_text().splitlines())
    (folder / "metadata.csv").write_text("\n".join(map(",".join, [header, *([*r[:3], "2", *r[4:]] for r in rows)])))
    assert read(birds, data__pairs=folder).pairs.variants["test_only"].sum() == 23
    rows[3][2] = "10"[int(rows[3][2])]
    (folder / "metadata.csv").write_text("\n".join(map(",".join, [header, *rows])))
    with pytest.raises(InputError, match=r"line 5: .* in data\.source"):
        read(birds, data__pairs=folder)


def test_corrected_labels_reach_the_pairs(real_data):
    settings = {"source": real_data / "birds50/waterbird_complete95_forest2water2"}
    settings["data__pairs"] = real_data / "birds50/waterbird_bg"
    as_published, corrected = (read(**settings, data__correct_labels=flag).pairs for flag in (False, True))
    changed = [
        as_published.images.records[row].id for row in as_published.first[as_published.labels != corrected.labels]
    ]
    assert changed and all("Eastern_Towhee" in name for name in changed)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
        lambda text: "My pairs\n\n" + text.replace("first,second,label", "First , SECOND,Label") + ",,\n",
        lambda text: text.replace(",", "\t"),
    ],
)
def test_own_pairs_as_people_save_them(birds, table, save):
    clean = read(birds, data__pairs=table).pairs
    assert (clean.first.tolist(), clean.second.tolist(), clean.labels.tolist()) == ([0, 2, 0], [1, 3, 4], [1, 0, 1])
    table.write_text(save(OWN), encoding="utf-8", newline="")
    assert read(birds, data__pairs=table.parent).pairs.fingerprint == clean.fingerprint


def test_a_pair_with_a_training_image_is_no_test_pair(birds, table):
    rows = [line.split(",") for line in (birds / "metadata.csv").read_text().splitlines()[1:]]
    train, test = (next(birds / row[1] for row in rows if row[3] == code) for code in "02")
    lines = [f"x/0.png,{train},landbird", f"{test},x/1.png,landbird", "x/2.png,x/3.png,landbird"]
    table.write_text("\n".join(["first,second,label", *lines]))
    assert read(birds, data__pairs=table).pairs.variants["test_only"].tolist() == [False, True, False]
    table.write_text("\n".join(["first,second,label,split", *(f"{line},test" for line in lines)]))
    assert read(birds, data__pairs=table).pairs.variants["test_only"].tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("landbird", "Landbird", "line 3: the data has no class 'Landbird'. Did you mean landbird?"),
        ("x/4.png", "x/1.png", "on line 2 too"),
        ("x/3.png", "x/2.png", "the same image"),
        ("x/3.png", "", "second is empty"),
        ("x/3.png", "x/gone.png", "data.pairs: 1 of 5 images cannot be read"),
        ("x/3.png", "pairs.csv", "data.pairs: 1 of 5 images cannot be read"),
        ("second", "other", "has no column second"),
        (OWN.partition("\n")[2], "", "no rows"),
    ],
)
def test_faulty_pairs(birds, table, command, old, new, message):
    table.write_text(OWN.replace(old, new))
    refused(command(*prepare_flags(birds, data__pairs=table)), message)


def test_folders_that_hold_something_else(birds, probes, tmp_path, command):
    (tmp_path / "empty").mkdir()
    for settings, message in [
        ({"data__pairs": birds}, "holds neither a CSV"),
        ({"data__ood": tmp_path / "empty"}, "there are no images"),
        ({"data__ood": birds}, "73 of its images are in data.source too"),
        ({"data__masks": probes["data__ood"] / "gone"}, "data.masks:"),
        ({"data__masks": save_noise(tmp_path / "masks/a.png", 0).parent}, "no mask of a test image"),
    ]:
        refused(command(*prepare_flags(birds, **settings)), message)


def test_recolourings():
    pairs = read(name="digits").pairs
    records = pairs.images.records
    random = pairs.variants["random"]
    assert (random.sum(), pairs.variants["bw"].sum(), len(records)) == (433 * 20, 433, 433 * 22)
    assert len({records[row].image.tobytes() for row in pairs.second[:21]}) == 21
    for first, second in zip(pairs.first[::50], pairs.second[::50], strict=True):
        foreground, background = records[second].id.rpartition("/")[2].split(" on ")
        ink = Image.fromarray(records[first].image[..., 2])  # Red and green have no blue.
        expected = Image.composite(*(Image.new("RGB", (8, 8), colour) for colour in (foreground, background)), ink)
        np.testing.assert_allclose(records[second].image.astype(int), expected, atol=1)
    assert records[pairs.second[~random][0]].id.endswith("black on white")

    sample = read(name="digits", eval__recolourings=1).pairs
    used = collections.Counter(
        sample.images.records[row].id.split("/")[2] for row in sample.second[sample.variants["random"]]
    )
    assert (len(used), set(used.values()), sample.official) == (20, {21, 22}, False)


@pytest.mark.slow
def test_colormnists_pairs_and_ood(real_data):
    found = read(real_data / "mnist", "cmnist", eval__recolourings=2)
    assert (found.pairs.variants["bw"].sum(), len(found.pairs.labels)) == (2115, 3 * 2115)
    colours = collections.Counter(tuple(record.image[0, 0]) for record in found.ood.images.records)
    assert colours == {(255, 0, 0): 2430, (0, 255, 0): 2431}  # MNIST has 4,861 test digits from 5 to 9.


def source_of(folder, *names):
    records = [
        Record(name, save_noise(folder / "images" / name.lstrip("/"), 0, (8, 16)), 0, 0, "test") for name in names
    ]
    return Source(records, ("a",), ("",), "", False, "")


@pytest.mark.parametrize("form", ["0/255", "0/1", "bits", "16 bits", "red", "palette", "alpha", "twice the size"])
def test_masks_in_any_form(tmp_path, form):
    on = np.zeros((8, 16), np.uint8)
    on[:4, :12] = 1
    palette = Image.fromarray(on).convert("P")
    palette.putpalette([0, 0, 0, 128, 0, 0])
    pixels = {
        "0/255": on * 255,
        "0/1": on,
        "bits": on > 0,
        "16 bits": on.astype(np.uint16),
        "red": np.dstack([on * 128, 0 * on, 0 * on]),
        "alpha": np.dstack([0 * on] * 3 + [on * 255]),
        "twice the size": np.kron(on, np.full((2, 2), 255, np.uint8)),
    }
    save_pixels(tmp_path / "masks/wrapped/cat/1.png", pixels.get(form, on))
    if form == "palette":
        palette.save(tmp_path / "masks/wrapped/cat/1.png")
    found = masks.read(str(tmp_path / "masks"), source_of(tmp_path, "cat/1.jpg", "dog/1.jpg"))
    assert found.coverage("cat/1.jpg", 2).tolist() == [[1, 0.5], [0, 0]]
    assert found.coverage("dog/1.jpg", 2) is None


@pytest.mark.parametrize(
    ("files", "shape", "message"),
    [
        (["1.png"], (8, 16), "could be the mask of cat/1.jpg or of dog/1.jpg"),
        (["a/cat/1.png", "b/cat/1.png"], (8, 16), "several files"),
        (["cat/1.png"], (16, 8), "must have its image's shape"),
    ],
)
def test_masks_that_could_be_misread(tmp_path, files, shape, message):
    for name in files:
        save_noise(tmp_path / "masks" / name, 0, shape)
    with pytest.raises(InputError, match=message):
        masks.read(str(tmp_path / "masks"), source_of(tmp_path, "cat/1.jpg", "dog/1.jpg"))
