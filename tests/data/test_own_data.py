"""The user's own images: a CSV, or a folder for each class."""

import collections
import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import predictions, prepare_flags, printed_counts, refused, results, save_noise, snapshot, train_flags
from PIL import Image

import vitspur
from vitspur.data import readers, splitting, store
from vitspur.data.records import Record
from vitspur.errors import InputError
from vitspur.progress import silent

CLASSES = ("NA", "cat", "sea lion")
PLACES = ("indoors", "é, outdoors")
SPLITS = ("train", "val", "test")
ROWS = [(f"images/{n}.png", CLASSES[n % 3], PLACES[n // 3 % 2], SPLITS[n // 6 % 3]) for n in range(90)]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for seed, (path, *_) in enumerate(ROWS):
        save_noise(folder / path, seed)
    return folder


@pytest.fixture
def table(pictures, tmp_path):
    """Writes a CSV beside the images."""
    (tmp_path / "images").symlink_to(pictures / "images")

    def write(rows=ROWS, header="path,label,attribute,split"):
        lines = [",".join(f'"{cell}"' for cell in row[: header.count(",") + 1]) for row in rows]
        (tmp_path / "data.csv").write_text("\n".join([header, *lines]), encoding="utf-8")
        return tmp_path / "data.csv"

    return write


@pytest.fixture
def prepare(command):
    return lambda source, **settings: command(*prepare_flags(source, "own_data", **settings))


def read(source, **options):
    found = readers.read("table", str(source), **options)
    return [
        (record.id.replace("\\", "/"), found.classes[record.label], found.attributes[record.attribute], record.split)
        for record in found.records
    ]


def folders(root, layout):
    for seed, name in enumerate(layout):
        save_noise(root / name, seed)
    return root


def test_three_classes_from_a_table_to_an_export(table, pictures, tmp_path, command):
    before = snapshot(pictures)
    assert command(*train_flags(table(), tmp_path / "run", "own_data")).status == 0
    test = results(tmp_path / "run")["splits"]["test"]
    assert {name: group["count"] for name, group in test["groups"].items()} == {
        f"{label}/{place}": 5 for label in CLASSES for place in PLACES
    }
    rows = predictions(tmp_path / "run")
    assert [(row["id"], row["label"], row["attribute"], "test") for row in rows] == [r for r in ROWS if r[3] == "test"]
    assert list(rows[0])[-1] == "logit_2"
    command("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'model'}")
    predicted = vitspur.load(tmp_path / "model").predict(tmp_path / row["id"] for row in rows)
    assert [prediction.label for prediction in predicted] == [row["prediction"] for row in rows]
    assert snapshot(pictures) == before


def test_without_an_attribute_the_groups_are_the_classes(table, tmp_path, command):
    result = command(*train_flags(table(header="path,label"), tmp_path / "run", "own_data", train__learning_rate=0.1))
    assert printed_counts(result) == dict.fromkeys(CLASSES, (18, 6, 6))
    stored = results(tmp_path / "run")
    assert tuple(stored["splits"]["test"]["groups"]) == CLASSES
    assert "has no attribute, so the table cannot show a shortcut" in stored["finding"]
    assert "test (20%) and val (20%) drawn from each training group (data.split_seed=0)" in result.stdout
    assert {row["attribute"] for row in predictions(tmp_path / "run")} == {""}


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.draws
@pytest.mark.slow
def test_many_groups_still_give_a_report(tmp_path, command):
    rows = [
        f"{save_noise(tmp_path / f'{n}.png', n)},{'long ' * 40}{n % 40},a{n // 40 % 3},{SPLITS[n // 120]}"
        for n in range(360)
    ]
    (tmp_path / "data.csv").write_text("\n".join(["path,label,attribute,split", *rows]))
    assert command(*train_flags(tmp_path / "data.csv", tmp_path / "run", "own_data")).status == 0
    assert len(results(tmp_path / "run")["splits"]["test"]["groups"]) == 120
    assert Image.open(tmp_path / "run/figures/groups.png").height < 3000


def test_tfds_reads_it_with_the_users_names(table):
    dataset = store.store("table", readers.read("table", str(table(header="path,label"))), silent)
    assert tfds.builder_from_directory(dataset.folder).info.features["label"].names == list(CLASSES)


def test_other_column_names_and_another_image_folder(table, pictures, tmp_path, prepare):
    path = table([(name.removeprefix("images/"), *rest) for name, *rest in ROWS], "File Name,Species,Place,Fold")
    refused(prepare(path), "has no column label", "data.label_column")
    columns = {"data__path_column": "file name", "data__label_column": "Species"}
    refused(prepare(path, data__infer_layout=False, **columns), "90 of 90 images cannot be read")
    columns["data__image_folder"] = pictures / "images"
    found = prepare(path, **columns)
    assert "gives no attribute. If it is one of place, set data.attribute_column" in found.stderr
    assert "splits from fold" in " ".join(found.stdout.split())
    refused(prepare(path, data__attribute_column="plaice", **columns), "has no column plaice")
    refused(prepare(path, data__attribute_column="species", **columns), "cannot serve twice")
    result = prepare(path, data__attribute_column="Place", data__split_column="Fold", **columns)
    assert set(printed_counts(result).values()) == {(5, 5, 5)}
    assert "Images by class/Place" in result.stdout


def test_columns_can_be_left_unread(table):
    assert read(table(), attribute_column="none", split_column="none") == read(table(header="path,label"))


@pytest.mark.parametrize("seed", range(30))
def test_a_table_as_people_save_it(table, tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    clean = [(path, str(CLASSES.index(label) * 5), place, split) for path, label, place, split in ROWS]
    count = pick(2, 3, 4)
    number = pick("{:d}", "{:.1f}", "{:.18e}")
    slash = pick("/", "\\")
    splits = dict(zip(SPLITS, pick("012", ("Training", "VALID", "test"), ("0.0", "1.0", "2.0")), strict=True))
    header = [pick(str.lower, str.upper, str.title)(name) for name in ("path", "label", "attribute", "split")]
    rows = [[path.replace("/", slash), number.format(int(y)), place, splits[split]] for path, y, place, split in clean]
    separator = pick(",", ";", "\t")
    order = rng.permutation(count)
    lines = [separator.join(f'"{row[column]}"' for column in order) for row in [header, *rows]]
    lines.insert(rng.integers(1, len(lines)), pick("", separator * (count - 1)))
    text = pick("\n", "\r\n").join(pick([], ["Our animals", ""]) + lines)
    (tmp_path / "Saved.CSV").write_bytes(text.encode(pick("utf-8", "utf-8-sig")))
    assert read(tmp_path / "Saved.CSV") == read(table(clean, ",".join(header[:count]).lower()))
    assert readers.read("table", str(tmp_path / "Saved.CSV")).classes == ("0", "5", "10")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label", "no rows"),
        ("path,label\na.png,cat\nb.png,cat", "only the class cat"),
        ("path,label\na.png,cat\nb.png,Cat", "'Cat' and 'cat' differ only in letter case"),
        ("path,label\na.png,cat\nb.png,", "line 3: label is empty"),
        ('path,label\na.png,cat\nb.png,"big\ncat"', "line break"),
        ("path,label\na.png,cat\n./a.png,dog", "line 3: ./a.png is on line 2 too"),
        ("path,label,attribute\na.png,a/b,c\nb.png,a,b/c", "two groups would have one name"),
        ("path,label,split\na.png,cat,train\nb.png,dog,", "line 3: split is empty"),
        ("path,label,split\na.png,cat,train\nb.png,dog,extra", "line 3: split is 'extra'"),
        ("path,label,split\na.png,cat,0\nb.png,dog,1", "only 0 and 1"),
        ("path,label,split,Split\na.png,cat,0,0", "two columns are called split"),
        ("path,label\n" + "".join(f"{n}.png,{n}\n" for n in range(10_001)), "10,001 classes .* over the limit"),
    ],
    ids=lambda value: value[:40],
)
def test_tables_that_cannot_be_read_for_sure(tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "data.csv")


def test_an_accent_is_one_name_however_it_is_encoded(table):
    assert read(table([(*ROWS[3][:2], "e\u0301, outdoors", "train"), *ROWS[4:]])) == ROWS[3:]


def test_an_old_workbook(tmp_path, prepare):
    (tmp_path / "labels.xls").touch()
    refused(prepare(tmp_path / "labels.xls"), "Save it as CSV")


def test_the_drawn_split_follows_its_own_seed_and_not_the_order_of_the_rows(table, prepare):
    first = read(table(header="path,label,attribute"))
    assert sorted(read(table(ROWS[::-1], "path,label,attribute"))) == sorted(first)
    assert sorted(read(path := table(header="path,label,attribute"), split_seed=1)) != sorted(first)
    assert prepare(path, seed=1).stdout == prepare(path, seed=2).stdout


@pytest.mark.parametrize("seed", range(20))
def test_the_drawn_split_is_stratified(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.geometric(0.04, (3, 4))
    shares = {"test": rng.uniform(0.05, 0.4), "val": rng.uniform(0.05, 0.3)}
    groups = [group for group, size in np.ndenumerate(sizes) for _ in range(size)]
    records = [Record(str(number), None, *group, "train") for number, group in enumerate(groups)]
    drawn = splitting.draw_from_train(records, shares, seed)
    assert [(r.id, r.label, r.attribute) for r in drawn] == [(r.id, r.label, r.attribute) for r in records]
    counts = collections.Counter((r.label, r.attribute, r.split) for r in drawn)
    for group, size in np.ndenumerate(sizes):
        assert [counts[*group, split] > 0 for split in ("train", "test", "val")] == [True, size > 1, size > 2]
        assert all(abs(counts[*group, split] - share * size) < 1 for split, share in shares.items())


def test_only_a_missing_split_is_drawn_and_only_from_training(table, prepare):
    path = table([(*row[:3], row[3].replace("val", "train")) for row in ROWS])
    assert [row for row in read(path) if row[3] == "test"] == [row for row in ROWS if row[3] == "test"]
    assert set(printed_counts(prepare(path)).values()) == {(8, 2, 5)}
    off = {"data__val_share": 0, "eval__splits": "test", "train__eval_every": 0}
    assert set(printed_counts(prepare(path, **off)).values()) == {(10, 0, 5)}


def test_a_folder_for_each_class_however_it_arrives(tmp_path, prepare):
    names = [
        f"{label}/{inner}{n}.{kind}"
        for label in ("cat", "dog")
        for n, (inner, kind) in enumerate([("", "JPG"), ("more/", "png")] * 5)
    ]
    root = folders(tmp_path / "above/pets", [*names, "cat/.thumb.jpg", "__MACOSX/cat/0.jpg"])
    (root / "cat/Thumbs.db").touch()
    (root / "credits.csv").write_text("photo,author\n")
    result = prepare(root)
    assert printed_counts(result) == {"cat": (6, 2, 2), "dog": (6, 2, 2)}
    assert "1 in all" in result.stderr
    assert "credits.csv" in result.stderr
    archive = shutil.make_archive(tmp_path / "pets", "zip", root.parent)
    assert read(root) == read(root.parent) == read(archive)
    assert sorted(row[0] for row in read(root)) == sorted(names)


def test_folders_for_splits_and_attributes(tmp_path):
    layout = [("Train", "cat", "in"), ("Train", "dog", "out"), ("valid", "cat", "out"), ("test", "dog", "in")]
    root = folders(tmp_path, [f"{'/'.join(parts)}/1.png" for parts in layout])
    expected = {("cat", "in", "train"), ("dog", "out", "train"), ("cat", "out", "val"), ("dog", "in", "test")}
    assert {row[1:] for row in read(root, attribute_column="subfolder")} == expected
    assert {row[2] for row in read(root, attribute_column="none")} == {""}


def test_a_class_may_be_called_train(tmp_path):
    root = folders(tmp_path, ["bus/1.png", "car/1.png", "train/1.png"])
    assert [row[1] for row in read(root)] == ["bus", "car", "train"]


def test_a_folder_with_its_table(table, tmp_path):
    assert read(table().parent) == ROWS
    shutil.copy(tmp_path / "data.csv", tmp_path / "old.csv")
    with pytest.raises(InputError, match="several tables"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("layout", "options", "message"),
    [
        ([], {}, "no images"),
        (["a.png", "b.png"], {}, "is in no class folder"),
        (["cat/a.png", "dog/a.png", "loose.png"], {}, "loose.png is in no class folder"),
        (["train/cat/a.png", "train/dog/a.png", "test/cat/a.png", "test/a.png"], {}, "test/a.png is in no class"),
        (["train/a.png", "test/a.png"], {}, "is in no class folder"),
        (["train/cat/a.png", "extra/cat/a.png"], {}, "has extra"),
        (["val/cat/a.png", "val/dog/a.png", "test/cat/a.png"], {}, "no training folder"),
        (["cat/a.png", "dog/a.png"], {"attribute_column": "subfolder"}, "is in no attribute folder"),
        (["cat/a.png", "dog/a.png"], {"label_column": "species"}, "data.label_column is set"),
        (["cat/a.png", "dog/\udce9.png"], {}, "not UTF-8"),
    ],
)
def test_folders_that_cannot_be_read_for_sure(tmp_path, layout, options, message):
    with pytest.raises(InputError, match=message):
        read(folders(tmp_path, layout), **options)


def test_a_link_that_loops(tmp_path):
    (folders(tmp_path, ["cat/a.png", "dog/a.png"]) / "dog/again").symlink_to(tmp_path)
    with pytest.raises(InputError, match="again is a link"):
        read(tmp_path)


def test_no_source(command):
    refused(command("prepare", "--config=own_data"), "--config.data.source")


def test_prepare_warns_of_what_would_spoil_the_result(table, tmp_path, prepare, command):
    rows = [row for row in ROWS if row[1::2] != ("cat", "val") and row[1:] != ("NA", "indoors", "test")]
    shutil.copy(tmp_path / "images/0.png", tmp_path / "copy.png")
    path = table([*rows, ("copy.png", "NA", "indoors", "val"), ("images/1.png", "cat", "indoors", "test")])
    expected = [
        "The val split has no images of class cat",
        "The test split has no NA/indoors images",
        "The test split has tiny groups, under 20 images: NA/é, outdoors (5)",
        "The same image is in two splits, 2 times",
    ]
    for _ in range(2):  # The second time from the cache.
        result = prepare(path)
        assert result.status == 0
        assert all(f"Warning: {warning}" in result.stderr for warning in expected), result.stderr
    command(*train_flags(path, tmp_path / "run", "own_data"))
    assert all(warning in " ".join(results(tmp_path / "run")["warnings"]) for warning in expected)


def test_sound_data_gets_no_warning(tmp_path, prepare):
    assert prepare(folders(tmp_path, [f"{n % 2}/{n}.png" for n in range(200)])).stderr == ""
