"""DICOM is read as scanners and archives store it: compressed, deflated, without a header or without a suffix."""

import struct
from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import logits, refused

from vitspur.data.formats import images, other_images

pydicom = pytest.importorskip("pydicom")
pytest.importorskip("libjpeg")
uid = pydicom.uid


def lossless_jpeg(pixels, bits, stated_shape=None):
    """ITU-T T.81, annex H, with the pixel to the left as the prediction, and five bits for each difference's size."""
    predictions = np.roll(pixels, 1, axis=1).astype(int)
    predictions[:, 0] = [1 << (bits - 1), *pixels[:-1, 0]]
    code = ""
    for difference in (pixels - predictions).ravel().tolist():
        size = abs(difference).bit_length()
        code += f"{size:05b}" + (
            f"{difference if difference > 0 else difference + (1 << size) - 1:0{size}b}" * (size > 0)
        )
    code += "1" * (-len(code) % 8)
    scan = int(code, 2).to_bytes(len(code) // 8).replace(b"\xff", b"\xff\x00")
    frame = struct.pack(">HHBHHB3B", 0xFFC3, 11, bits, *(stated_shape or pixels.shape), 1, 1, 0x11, 0)
    table = struct.pack(">HHB", 0xFFC4, 36, 0) + bytes([0] * 4 + [17] + [0] * 11) + bytes(range(17))
    return b"\xff\xd8" + frame + table + struct.pack(">HH6B", 0xFFDA, 8, 1, 1, 0, 1, 0, 0) + scan + b"\xff\xd9"


def save(path, pixels, form, **options):
    file = pydicom.Dataset()
    file.SOPClassUID = uid.ComputedRadiographyImageStorage
    file.Modality = "CR"
    file.set_pixel_data(pixels, "MONOCHROME2", bits_stored=12)
    if form == "lossless":
        file.PixelData = pydicom.encaps.encapsulate([lossless_jpeg(pixels, 12, **options)])
        file["PixelData"].VR = "OB"
        file.file_meta.TransferSyntaxUID = uid.JPEGLosslessSV1
    elif form in ("JPEG2000Lossless", "RLELossless"):
        file.compress(getattr(uid, form))
    elif form == "deflated":
        file.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    elif form == "headerless":
        del file.file_meta
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, **({"implicit_vr": True} if form == "headerless" else {"enforce_file_format": True}))
    return Path(path)


def scan(seed, level=2000):
    return np.random.default_rng(seed).integers(level - 900, level + 900, (40, 36)).astype(np.uint16)


@pytest.mark.parametrize("form", ["lossless", "JPEG2000Lossless", "RLELossless", "deflated", "headerless"])
def test_every_level_is_as_it_was_stored(here, form):
    decoded = images.decode(images.Shallow(save("a.dcm", scan(0), form), 12))
    np.testing.assert_array_equal(np.asarray(decoded)[..., 0], scan(0) >> 4)


def test_files_of_other_encoders_give_the_pixels_of_their_uncompressed_twins():
    samples = Path(pydicom.__file__).parent / "data/test_files"
    twins = {"SC_rgb_jpeg_gdcm.dcm": "SC_rgb_rle.dcm", "MR_small_jpeg_ls_lossless.dcm": "MR_small.dcm"}
    for compressed, plain in twins.items():
        np.testing.assert_array_equal(images.decode(samples / compressed), images.decode(samples / plain))


def test_a_disc_whose_files_have_no_suffix_is_audited(audit):
    names = ("IM000001", "1.2.840.113619.2.55", "SCAN.IMA")
    for place, (label, level) in enumerate({"clear": 1000, "opaque": 3000}.items()):
        for number, name in enumerate(names):
            save(f"scans/{label}/{name}", scan([place, number], level), "lossless")
        Path("scans", label, "DICOMDIR").write_bytes(bytes(128) + b"DICM")
        Path("scans", label, "NOTES").write_text("no image")
    model = pets.model("np.array([[128, np.mean(image)] for image in images])", ["clear", "opaque"])
    assert audit("--data=scans", model, "--quick")[1]["splits"]["test"]["count"] == 6
    np.testing.assert_allclose(logits(Path("audit"))[:, 1], np.repeat([62, 187], 3), atol=3)


def test_what_would_expand_past_the_limits_is_refused(command, here, monkeypatch):
    monkeypatch.setattr(other_images, "MOST_INFLATED_BYTES", 1000)
    save("huge.dcm", scan(0), "lossless", stated_shape=(60_000, 60_000))
    save("deflated.dcm", scan(0), "deflated")
    for name in ("huge.dcm", "deflated.dcm"):
        refused(command("predict", pets.model(), name), name, "over the limit")
