"""Decoding, cropping and batching."""

import io
import itertools

import numpy as np
import pytest
from helpers import train_batches
from PIL import Image

from vitspur.data import pipeline
from vitspur.data.formats import images

NOISE = np.random.default_rng(0).integers(0, 256, (11, 20, 30, 3), np.uint8)
EXAMPLES = [{"image": images.encode_png(pixels), "label": i, "attribute": 0} for i, pixels in enumerate(NOISE)]


def take(steps, *, first_step=0, seed=0, batch_size=4):
    options = {"size": 16, "batch_size": batch_size, "crop": True, "seed": seed, "first_step": first_step}
    with train_batches(EXAMPLES, **options) as batches:
        taken = list(itertools.islice(batches, steps))
    return {key: np.concatenate([batch[key] for batch in taken]) for key in ("image", "label")}


def test_a_batch_follows_from_the_seed_and_the_step():
    straight = take(9)
    assert straight["image"].dtype == np.uint8
    for step in (1, 3, 8):
        np.testing.assert_array_equal(take(1, first_step=step)["image"], straight["image"][4 * step : 4 * step + 4])
    assert take(9, seed=1)["label"].tolist() != straight["label"].tolist()


def test_each_epoch_has_every_example_in_a_new_order_with_new_crops():
    taken = take(1, batch_size=33)  # Larger than the dataset, too.
    epochs = taken["label"].reshape(3, 11)
    assert (np.sort(epochs) == np.arange(11)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert len({image.tobytes() for image in taken["image"]}) == 33


@pytest.mark.parametrize("batch_size", [1, 4, 11, 50])
def test_evaluation_squashes_every_example_once_in_order(batch_size):
    with pipeline.eval_batches(EXAMPLES, size=16, batch_size=batch_size) as batches:
        seen = np.concatenate([batch["image"] for batch in batches])
    np.testing.assert_array_equal(seen, [Image.fromarray(x).resize((16, 16), Image.BILINEAR) for x in NOISE])


def test_crops_span_the_recipes_areas_and_ratios():
    rng = np.random.default_rng(0)
    left, top, right, bottom = np.array([images.random_crop_box(500, 400, rng) for _ in range(3000)]).T
    assert (left.min(), top.min(), right.max(), bottom.max()) == (0, 0, 500, 400)
    area = (right - left) * (bottom - top) / 200_000
    ratio = (right - left) / (bottom - top)
    assert (area.min(), area.max()) == pytest.approx((0.05, 1), abs=0.02)
    assert (ratio.min(), ratio.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert images.random_crop_box(1000, 3, rng) == (498, 0, 502, 3)
    assert images.random_crop_box(1, 1, rng) == (0, 0, 1, 1)


def test_bits_crop_is_any_window_of_the_squashed_image():
    squashed = np.asarray(Image.fromarray(NOISE[0]).resize((18, 18), Image.BILINEAR))
    windows = {squashed[top : top + 16, left : left + 16].tobytes() for top in range(3) for left in range(3)}
    options = {"size": 16, "batch_size": 100, "crop": True, "precrop_size": 18, "seed": 0, "first_step": 0}
    with train_batches(EXAMPLES[:1], **options) as batches:
        assert {image.tobytes() for image in next(batches)["image"]} == windows


def saved(image, file_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return buffer.getvalue()


BLUE = Image.new("RGB", (4, 4), (94, 129, 193))


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (saved(BLUE.quantize()), (94, 129, 193)),
        (saved(BLUE.convert("CMYK"), "TIFF"), (94, 129, 193)),
        (saved(Image.new("L", (4, 4), 70)), (70, 70, 70)),
        (saved(Image.fromarray(np.full((4, 4), 70 * 257, np.uint16))), (70, 70, 70)),
        (saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0))), (255, 255, 255)),
    ],
    ids=["palette", "cmyk", "grey", "16-bit", "transparent"],
)
def test_images_decode_to_what_a_viewer_shows(file, colour):
    assert images.decode(file).getpixel((0, 0)) == colour


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(images.decode(saved(Image.fromarray(NOISE[0]), exif=exif)), np.rot90(NOISE[0], -1))


def test_too_many_pixels():
    with pytest.raises(ValueError, match="over the limit"):
        images.decode(saved(Image.new("1", (9000, 9000))))
