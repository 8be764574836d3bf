"""Images of more than 8 bits, with damaged metadata, and in HEIC and DICOM."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from helpers import (
    as_before_the_keys,
    logits,
    predictions,
    prepare_flags,
    printed_counts,
    refused,
    results,
    save_pixels,
    train_flags,
)
from PIL import Image, PngImagePlugin

import vitspur
from vitspur.data import checking
from vitspur.data.formats import images
from vitspur.data.records import Record
from vitspur.progress import silent

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def grey(file):
    return np.asarray(images.decode(file))[..., 0]


def scanned(*paths, **options):
    return checking.scanned(
        [Record(path.name, path, 0, 0, "train") for path in paths], "data.source", silent, **options
    )


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_one_depth_holds_for_the_whole_dataset(tmp_path, bits, suffix):
    """The dark image stays darker than the bright one, and one of 8 bits stays as it is."""
    levels = RAMP.astype(np.uint16) << (bits - 8)
    named = {"bright": levels, "dark": levels // 4, "plain": RAMP}
    found = scanned(*(save_pixels(tmp_path / f"{name}{suffix}", pixels) for name, pixels in named.items()))
    assert found.bit_depth == bits and bool(found.notes) == (bits < 16)
    np.testing.assert_array_equal([grey(record.file) for record in found.records], [RAMP, RAMP // 4, RAMP])


def chunk(kind, content):
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def test_twelve_bit_colours_keep_their_contrast(tmp_path):
    colours = np.stack([RAMP, RAMP.T, RAMP[::-1]], axis=-1)
    lines = b"".join(b"\0" + line.tobytes() for line in (colours.astype(np.uint16) << 4).astype(">u2"))
    parts = {b"IHDR": struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0), b"IDAT": zlib.compress(lines), b"IEND": b""}
    (path := tmp_path / "1.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts.items()))
    np.testing.assert_array_equal(images.decode(scanned(path).records[0].file), colours)


def test_one_hot_pixel_that_darkens_all_the_rest_is_warned_of(tmp_path):
    paths = [save_pixels(tmp_path / f"{top}.png", RAMP.astype(np.uint16) * top) for top in (15, 16, 257)]
    assert "data.bit_depth=12 keeps their contrast" in scanned(*paths).notes[0]
    assert "1 images have pixels above" in scanned(*paths, bit_depth=12).notes[0]


def scans(folder, shift):
    for number, pixels in enumerate(np.random.default_rng(0).integers(0, 128, (20, 16, 16))):
        levels = (pixels + 128 * (number % 2)) << shift
        save_pixels(folder / f"{'ab'[number % 2]}/{number}.png", levels.astype(np.uint16 if shift else np.uint8))
    return folder


def trained(command, source, workdir, **settings):
    result = command(*train_flags(source, workdir, "own_data", train__steps=2, train__frozen=True, **settings))
    assert result.status == 0, result.stderr
    return workdir


def test_training_an_export_and_predict_see_twelve_bits_as_their_eight(tmp_path, command):
    deep, plain = (trained(command, scans(tmp_path / str(n), n), tmp_path / f"run{n}") for n in (4, 0))
    np.testing.assert_array_equal(logits(deep), logits(plain))
    assert any("only their low 12 bits" in warning for warning in results(deep)["warnings"])

    assert command("export", f"--workdir={deep}", f"--output={tmp_path / 'model'}").status == 0
    model = vitspur.load(tmp_path / "model")
    names = [row["id"] for row in predictions(deep)]
    found = model.logits(model.preprocess(tmp_path / "4" / name for name in names))
    np.testing.assert_allclose(found, logits(deep), atol=1e-4)
    for source in (tmp_path / "model", deep):
        printed = (command("predict", f"--model={source}", tmp_path / folder).stdout for folder in "40")
        first, second = ([line.split(",")[1:] for line in text.splitlines()] for text in printed)
        assert first == second and len(first) == 21


def test_a_stored_run_keeps_its_dark_pixels(tmp_path, command):
    workdir = trained(command, scans(tmp_path / "data", 4), tmp_path / "run", data__bit_depth=16)
    before = logits(workdir)
    as_before_the_keys(workdir, "bit_depth")
    (workdir / "predictions/test.csv").unlink()
    again = command("eval", f"--workdir={workdir}")
    assert again.status == 0 and "nearly black" in again.stderr
    np.testing.assert_array_equal(logits(workdir), before)


def test_load_refuses_a_dark_image_until_it_is_given_its_depth(tmp_path, caplog):
    path = save_pixels(tmp_path / "1.tif", RAMP.astype(np.uint16) << 4)
    assert vitspur.load("vit_test", "random", 16, bit_depth=12).preprocess([path]).max() == 1 and not caplog.text
    with pytest.raises(ValueError, match="only the low 12"):
        vitspur.load("vit_test", "random", 16).preprocess([path])


def saved(file_format, **options):
    Image.fromarray(RAMP).save(buffer := io.BytesIO(), file_format, **options)
    return buffer.getvalue()


def with_text(key, value, **options):
    (info := PngImagePlugin.PngInfo()).add_text(key, value, **options)
    return saved("PNG", pnginfo=info)


@pytest.mark.parametrize(
    "content",
    [
        with_text("exif", "taken on a phone"),
        with_text("Raw profile type exif", "\nexif\n4\nnot hexadecimal"),
        with_text("comment", "x" * (2 << 20), zip=True),
        saved("PNG", icc_profile=bytes(2 << 20)),
        with_text("comment", "intact").replace(b"intact", b"broken"),
        saved("WEBP", lossless=True, exif=b"Exif\0\0nonsense"),
        saved("JPEG", quality=100, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    ],
    ids=["text as exif", "raw profile", "long text", "long profile", "checksum", "webp", "jpeg"],
)
def test_metadata_never_makes_an_image_unreadable(content):
    np.testing.assert_allclose(grey(content), RAMP, atol=1)


def dicom(stored, kind="MONOCHROME2", bits=12, **tags):
    pydicom = pytest.importorskip("pydicom")
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.set_pixel_data(stored, kind, bits)
    file.update(tags)
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["MONOCHROME2", "MONOCHROME1"])
def test_dicom_is_rescaled_windowed_and_inverted(kind):
    """By part 3, C.11.2.1.2, a window of centre 40 and width 400 goes from -160 to 239."""
    hounsfield = np.array([[-1000, -160, -60, 140, 238, 240, 2000]])
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": [40, -600], "WindowWidth": [400, 1500]}
    shown = grey(dicom(((hounsfield + 1024) // 2).astype(np.uint16), kind, Modality="CT", **tags))
    assert (shown if kind == "MONOCHROME2" else 255 - shown).tolist() == [[0, 0, 64, 192, 254, 255, 255]]


def test_dicom_without_a_window_takes_the_datasets_depth(tmp_path):
    (path := tmp_path / "1.dcm").write_bytes(dicom(RAMP.astype(np.uint16) << 4, "MONOCHROME1"))
    np.testing.assert_array_equal(grey(scanned(path).records[0].file), 255 - RAMP)


@pytest.mark.parametrize(
    ("tags", "said"), [({"Rows": 60_000, "Columns": 60_000}, "over the limit"), ({"NumberOfFrames": 4}, "4 frames")]
)
def test_a_dicom_that_is_too_large_or_a_series_is_refused(tags, said):
    with pytest.raises(ValueError, match=said):
        images.decode(dicom(RAMP, bits=8, **tags))


def heic(pixels):
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(pixels)).save(buffer := io.BytesIO(), quality=-1)
    return buffer.getvalue()


@pytest.mark.parametrize(("suffix", "encode"), [(".HEIC", heic), (".dcm", lambda pixels: dicom(pixels, bits=8))])
def test_folders_of_heic_or_dicom_are_read(tmp_path, command, suffix, encode):
    for number in range(10):
        (path := tmp_path / "ab"[number % 2] / f"{number}{suffix}").parent.mkdir(exist_ok=True)
        path.write_bytes(encode(np.roll(RAMP, number, axis=0)))
    np.testing.assert_allclose(grey(path), np.roll(RAMP, 9, axis=0), atol=2)
    assert printed_counts(command(*prepare_flags(tmp_path, "own_data"))) == {"a": (3, 1, 1), "b": (3, 1, 1)}


@pytest.mark.parametrize(
    ("name", "start", "library"),
    [("heic", b"\0\0\0\x18ftypheic", "pillow_heif"), ("dicom", bytes(128) + b"DICM", "pydicom")],
)
def test_without_the_extra_the_message_names_it(tmp_path, command, monkeypatch, name, start, library):
    monkeypatch.setitem(sys.modules, library, None)
    for number in range(10):
        (path := tmp_path / "ab"[number % 2] / f"{number}.{name}").parent.mkdir(exist_ok=True)
        path.write_bytes(start + bytes([number]) * 40)
    refused(command(*prepare_flags(tmp_path, "own_data")), f"pip install 'vitspur[{name}]'")
