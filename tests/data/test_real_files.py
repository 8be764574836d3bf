"""Tables, images and folders as people have them, through every reader."""

import base64
import csv
import io
import re
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from helpers import logits, predictions, prepare_flags, printed_counts, refused, save_noise, snapshot, train_flags
from PIL import Image

import vitspur
from vitspur.checks.consistency import pair_tables
from vitspur.data import readers
from vitspur.data.formats import images, prediction_table, tables
from vitspur.errors import InputError
from vitspur.repairs import relabelling

CLASSES = ("NA", "None", "1")
PLACES = ("null", "é t")
SPLITS = ("train", "val", "test")
ITEMS = [(f"in doors/{n}.png", CLASSES[n % 3], PLACES[n % 2], SPLITS[n // 6]) for n in range(18)]


def own(path):
    source = readers.read("table", str(path))
    return [(r.image, r.label, r.attribute, r.split) for r in source.records], source.classes, source.attributes


def metadata(path):
    return [(r.image, r.label, r.attribute, r.split) for r in readers.read("waterbirds", str(path)).records]


def pairs(path):
    listed, _ = pair_tables.read(str(path), readers.read("table", str(path.with_name("own.csv"))), False)
    return [(first.image, second.image, first.label, first.split) for first, second in listed]


def score(path):
    found = prediction_table.read(path, "label", "", "prediction", "val")
    return found.classes, found.attribute_values, np.stack([found.labels, found.attributes, found.predicted]).tolist()


def groups(path):
    return relabelling.read(str(path), readers.read("table", str(path.with_name("own.csv")))).fingerprint


TABLES = {
    own: [("path", "label", "attribute", "split"), *ITEMS],
    metadata: [
        ("img_filename", "y", "place", "split"),
        *((p, str(n % 2), "1", s) for n, (p, *_, s) in enumerate(ITEMS)),
    ],
    pairs: [("first", "second", "label", "split"), *((p, f"other/{p}", y, s) for p, y, _, s in ITEMS)],
    score: [("label", "attribute", "prediction", "split"), *((y, a, CLASSES[len(p) % 3], s) for p, y, a, s in ITEMS)],
    groups: [("id", "label", "attribute", "split"), *ITEMS],
}


def save(path, rows, separator=",", ending="\n", above="", **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(above)
        csv.writer(file, delimiter=separator, lineterminator=ending, **options).writerows(rows)
    return path


@pytest.mark.parametrize("reader", TABLES, ids=lambda reader: reader.__name__)
def test_any_mix_of_habits_gives_the_clean_files_result(reader, tmp_path):
    header, *clean = TABLES[reader]
    save(tmp_path / "own.csv", TABLES[own])
    expected = reader(save(tmp_path / "clean.csv", TABLES[reader]))
    rng = np.random.default_rng(0)

    def pick(*options):
        return options[rng.integers(len(options))]

    for _ in range(60):
        spelling = {"1": pick("1", "1.0", "1,0"), "0": pick("0", "0.0"), "val": pick("val", "valid", "Validation")}
        slash = pick("/", "\\")
        space = pick("{}", " {}", "{} ")
        order = rng.permutation(5)
        rows = [[pick(str.lower, str.upper, str.title)(name) for name in (*header, "notes")]]
        rows += [[spelling.get(cell, cell).replace("/", slash) for cell in (*row, "a, b; c")] for row in clean]
        rows = [[space.format(row[column]) for column in order] for row in rows]
        for _ in range(pick(0, 3)):
            rows.insert(rng.integers(len(rows) + 1), pick([], [""] * 5))
        above = pick("", "\ufeff") + pick("", "My data, 2nd try\n", "sep=;\r\n")
        habits = pick(",", ";", "\t"), pick("\n", "\r\n", "\r"), above
        assert reader(save(tmp_path / "saved.CSV", rows, *habits, quoting=pick(0, 1))) == expected, (rows, habits)


@pytest.mark.parametrize("seed", range(5))
def test_text_that_vitspur_writes_is_no_formula_and_reads_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("=+-@'\",; a\t"), rng.integers(4))) + "z" for _ in range(200)]
    names = [name for name in names if not name.startswith(" ")]
    text = "".join(tables.line([tables.as_text(name), "x"]) for name in ["name", *names, "a\r=1"])
    assert not any(row[0].startswith(tuple("=+-@\t\r")) for row in csv.reader(io.StringIO(text, newline="")))
    (tmp_path / "t.csv").write_text(text, newline="")
    assert [row.cells["name"] for row in tables.read_rows(tmp_path / "t.csv", ["name"])][:-1] == names


def in_every_form(folder):
    """Files, each with the pixels that a viewer shows."""
    rng = np.random.default_rng(0)
    rgb = Image.fromarray(rng.integers(0, 256, (4, 6, 3), np.uint8)).resize((60, 40), Image.Resampling.BICUBIC)
    grey = rgb.convert("L")
    palette = rgb.quantize()
    turned = Image.Exif()
    turned[0x0112] = 6
    half = np.array(rgb.convert("RGBA"))
    half[:20, :, 3] = 0
    on_white = Image.fromarray(np.where(half[..., 3:], half[..., :3], np.uint8(255)))
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    sideways = rgb.transpose(Image.Transpose.ROTATE_90)
    forms = {
        "grey.png": (grey, grey, {}),
        "palette.png": (palette, palette, {}),
        "palette.gif": (palette, palette, {}),
        "alpha.png": (Image.fromarray(half), on_white, {}),
        "alpha.webp": (Image.fromarray(half), on_white, {"lossless": True}),
        "cmyk.jpg": (rgb.convert("CMYK"), rgb, {"quality": 100}),
        "cmyk.tif": (rgb.convert("CMYK"), rgb, {}),
        "deep.png": (deep, grey, {}),
        "deep.tiff": (deep, grey, {}),
        "deep.pgm": (deep, grey, {}),
        "turned.JPEG": (sideways, rgb, {"exif": turned, "quality": 100, "subsampling": 0}),
        "turned.TIF": (sideways, rgb, {"exif": turned}),
    }
    folder.mkdir(parents=True)
    for name, (image, _, options) in forms.items():
        image.save(folder / name, **options)
    return {name: shown.convert("RGB") for name, (_, shown, _) in forms.items()}


def test_training_predict_and_the_report_see_what_a_viewer_shows(tmp_path, command):
    source = tmp_path / "my phötos"
    shown = in_every_form(source / "test/=odd")
    for name, picture in shown.items():
        np.testing.assert_allclose(np.int32(images.decode(source / "test/=odd" / name)), picture, atol=4, err_msg=name)
    for seed, name in enumerate(
        ["train/=odd/0", *(f"train/plain/{n}" for n in range(20)), "val/=odd/0", "val/plain/0"]
    ):
        save_noise(source / f"{name}.png", seed)
    settings = {"model__head_init": "zeros", "train__learning_rate": 0.1}
    assert command(*train_flags(source, tmp_path / "run", "own_data", **settings)).status == 0
    assert command("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'model'}").status == 0

    model = vitspur.load(tmp_path / "model")
    rows = predictions(tmp_path / "run")
    seen = [shown[row["id"].rpartition("/")[2]] for row in rows]
    assert len(rows) == len(shown)
    np.testing.assert_allclose(logits(tmp_path / "run"), model.logits(model.preprocess(seen)), atol=5e-3)
    printed = list(
        csv.DictReader(io.StringIO(command("predict", f"--model={tmp_path / 'model'}", source / "test").stdout))
    )
    expected = [one.probability for one in model.predict(seen)]
    np.testing.assert_allclose([float(row["probability"]) for row in printed], expected, atol=1e-3)

    page = (tmp_path / "run/report.html").read_text()
    ids = dict(csv.reader((tmp_path / "run/images.csv").read_text().splitlines()))
    found = re.findall(r'<img alt="image (\d+)" title="[^"]*" src="data:image/jpeg;base64,([^"]+)"', page)
    pictured = {ids[number].removeprefix("test/=odd/"): text for number, text in found if "=odd" in ids[number]}
    assert pictured.keys() == shown.keys()
    for name, text in pictured.items():
        thumbnail = Image.open(io.BytesIO(base64.b64decode(text)))
        assert np.abs(np.int32(thumbnail) - images.squash(shown[name], thumbnail.width)).mean() < 4, name


def pets(root, template="{split}/{label}/{n}.png"):
    for seed, (split, label, n) in enumerate((s, y, n) for s in SPLITS for y in ("cat", "dög") for n in range(2)):
        save_noise(root / template.format(split=split, label=label, n=n), seed)
    return root


CLEAN_COUNTS = {"cat": (2, 2, 2), "dög": (2, 2, 2)}


def test_an_untidy_read_only_source_with_links(tmp_path, command):
    root = pets(tmp_path / "high" / "my pëts")
    shutil.copytree(root / "train", root / "__MACOSX/train")
    for litter in (".DS_Store", "train/cat/._0.png", "train/cat/Thumbs.db"):
        (root / litter).write_bytes(b"\0")
    for moved in ("val", "test/cat/0.png"):
        (root / moved).symlink_to((root / moved).rename(tmp_path / moved.replace("/", "_")))
    paths = [root, *root.rglob("*")]
    before = snapshot(root)
    for path in paths:
        path.chmod(0o555)
    try:
        for source in (root, root.parent):
            assert printed_counts(command(*prepare_flags(source, "own_data"))) == CLEAN_COUNTS
    finally:
        for path in paths:
            path.chmod(0o755)
    assert snapshot(root) == before


def zipped(folder, archive, system, separator, encoding):
    """With names that are not marked as UTF-8, which zipfile itself never writes."""
    name = "dög".encode(encoding)
    with zipfile.ZipFile(archive, "w") as file:
        for path in sorted(folder.rglob("*")):
            member = separator.join(path.relative_to(folder).parts).replace("dög", "?" * len(name))
            entry = zipfile.ZipInfo(member + separator if path.is_dir() else member)
            entry.create_system = system
            file.writestr(entry, b"" if path.is_dir() else path.read_bytes())
    archive.write_bytes(archive.read_bytes().replace(b"?" * len(name), name))
    return archive


def test_zips_of_macos_and_windows(tmp_path, command):
    root = pets(tmp_path / "pets")
    for maker in [(3, "/", "utf-8"), (0, "/", "cp437"), (0, "\\", "cp437")]:  # Finder, Explorer, PowerShell
        archive = zipped(root, tmp_path / "pets.zip", *maker)
        assert printed_counts(command(*prepare_flags(archive, "own_data"))) == CLEAN_COUNTS
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("..\\outside.png", b"")
    refused(command(*prepare_flags(archive, "own_data")), "outside its folder")


def test_splits_may_lie_within_the_classes(tmp_path, command):
    assert (
        printed_counts(command(*prepare_flags(pets(tmp_path, "{label}/{split}/{n}.png"), "own_data"))) == CLEAN_COUNTS
    )


def test_a_folder_too_high_or_too_deep_is_pointed_out(birds, tmp_path, command):
    root = pets(tmp_path / "pets")
    save_noise(tmp_path / "holiday/beach.png", 99)
    refused(command(*prepare_flags(tmp_path, "own_data")), f"{root} has folders for splits")
    assert "test, val beside" in command(*prepare_flags(root / "train", "own_data")).stderr
    refused(command(*prepare_flags(root / "train/cat", "own_data")), "name the folder above the classes")
    refused(command(*prepare_flags(birds / "001.Bird")), f"perhaps {birds}.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("path,label\n" + "\n" * tables.MAX_LINES, "3,000,000 lines"),
        ("path,label" + "," * tables.MAX_LINE_LENGTH, "characters in a line"),
        ("path,label\n" + "".join(f"{n}.png,{n}\n" for n in range(10_001)), "10,001 classes"),
    ],
    ids=["rows", "line", "classes"],
)
def test_tables_past_a_limit(tmp_path, command, content, message):
    (tmp_path / "big.csv").write_text(content)
    refused(command(*prepare_flags(tmp_path / "big.csv", "own_data")), "over the limit", message)


def test_an_archive_that_unpacks_to_far_more_than_its_size(tmp_path):
    member = tarfile.TarInfo("zeros")
    member.size = 2 << 30
    (tmp_path / "bomb.tar").write_bytes(member.tobuf())
    with pytest.raises(InputError, match="200 times its size"):
        readers.read("table", str(tmp_path / "bomb.tar"))


def test_a_web_page_in_place_of_an_archive_or_weights(birds, tmp_path, command):
    for name in ("page.zip", "page.npz"):
        (tmp_path / name).write_text("\n<!DOCTYPE html><title>Quota exceeded</title>")
    refused(command(*prepare_flags(tmp_path / "page.zip")), "is a web page")
    flags = train_flags(birds, tmp_path / "run", model__weights=tmp_path / "page.npz")
    refused(command(*flags), "is a web page")
