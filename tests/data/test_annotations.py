"""COCO's JSON and CVAT's XML give each image the label of what is marked in it."""

import json
from pathlib import Path

import pets
import pytest
from helpers import predictions, refused, save_pixels

LABELS = ["cat", "cat", "dog"] * 3


def save_images(folder, seed=0):
    """Their folders are sites, and no classes."""
    names = [f"{'north' if number < 4 else 'south'}/{number}.png" for number in range(len(LABELS))]
    for number, (name, label) in enumerate(zip(names, LABELS, strict=True)):
        save_pixels(Path(folder, name), pets.pixels(pets.COLOURS[label], [seed, number]))
    return names


def write_coco(path, names, labels=LABELS, further=()):
    categories = [{"id": 0, "name": "pets"}, {"id": 3, "name": "cat"}, {"id": 12, "name": "dog"}]
    marks = [*enumerate(labels), *enumerate(labels[:2]), *further]  # Two cats are one label.
    coco = {
        "images": [{"id": f"i{n}", "file_name": name, "location": name[:5]} for n, name in enumerate(names)][::-1],
        "annotations": [{"image_id": f"i{n}", "category_id": {"cat": 3, "dog": 12}[label]} for n, label in marks],
        "categories": categories,
    }
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    Path(path).write_text(json.dumps(coco), encoding="utf-8-sig")


def write_cvat(path, names, mark='<tag label="{label}"><attribute name="Location">{site}</attribute></tag>', top=""):
    images = (
        f'<image id="{n}" name="{name}" subset="default">{mark.format(label=label, site=name[:5])}</image>'
        for n, (name, label) in enumerate(zip(names, LABELS, strict=True))
    )
    Path(path).write_text(
        f'<?xml version="1.0"?>{top}<annotations><version>1.1</version>{"".join(images)}</annotations>'
    )


def as_coco_2017():
    write_coco("set/annotations/instances_train2017.json", save_images("set/train2017", 1))
    write_coco("set/annotations/instances_val2017.json", save_images("set/val2017"))
    Path("set/annotations/captions_val2017.json").write_text('{"images": [], "annotations": [{"image_id": 1}]}')


def as_roboflow():
    for seed, split in enumerate(("valid", "train")):
        write_coco(f"set/{split}/_annotations.coco.json", save_images(f"set/{split}", seed))


def with_boxes():
    mark = '<box label="{label}" xtl="1"><attribute name="location">{site}</attribute></box>'
    write_cvat("set/annotations.xml", save_images("set/images"), mark)


@pytest.mark.parametrize(
    ("make", "source"),
    [
        (as_coco_2017, "set"),
        (as_coco_2017, "set/annotations/instances_val2017.json"),
        (as_roboflow, "set"),
        (lambda: write_cvat("set/annotations.xml", save_images("set/images")), "set"),
        (with_boxes, "set/annotations.xml"),
    ],
)
def test_labels_splits_and_attributes_come_from_the_annotations(audit, make, source):
    make()
    printed, found = audit(f"--data={source}", pets.model(), "--quick", "--attribute-column=location")
    assert printed.status == 0, printed.stderr
    counts = {name: group["count"] for name, group in found["splits"]["test"]["groups"].items()}
    assert counts == {"cat/north": 3, "cat/south": 3, "dog/north": 1, "dog/south": 2}
    assert all(row["label"] == row["prediction"] for row in predictions(Path("audit")))


def test_an_image_with_two_labels_or_none_is_never_given_one(audit):
    write_coco("set/labels.json", save_images("set"), LABELS[:-1], [(0, "dog")])
    flags = "--data=set", pets.model(), "--quick"
    refused(audit(*flags)[0], "0.png has the labels cat, dog", "--multi-label", "8.png has no label")
    assert audit(*flags, "--skip=unlabelled")[1]["splits"]["test"]["count"] == 7
    labels = audit(*flags, "--multi-label", workdir="both")[1]["labels"]
    assert {name: (entry["positives"], entry["count"]) for name, entry in labels.items()} == {
        "cat": (6, 9),
        "dog": (3, 9),
    }


def test_entities_are_never_expanded(audit):
    Path("secret.txt").write_text("hidden")
    for entity in ('"cat"', f'SYSTEM "{Path("secret.txt").absolute().as_uri()}"'):
        write_cvat("a.xml", save_images("."), '<tag label="cat">&e;</tag>', f"<!DOCTYPE a [<!ENTITY e {entity}>]>")
        printed, _ = audit("--data=a.xml", pets.model(), "--quick")
        refused(printed, "a.xml", "DOCTYPE")
        assert "hidden" not in printed.stderr


def test_damaged_and_rival_files_are_named(audit):
    names = save_images("set")
    flags = "--data=set", pets.model(), "--quick"
    write_coco("set/first.json", names[:-1])
    refused(audit(*flags)[0], "first.json", "image i8")
    write_coco("set/first.json", names)
    Path("set/first.json").write_bytes(Path("set/first.json").read_bytes().replace(b'"cat"', b"null"))
    refused(audit(*flags)[0], "first.json", "category 3 has no name")
    write_coco("set/first.json", names)
    write_coco("set/second.json", names)
    refused(audit(*flags)[0], "first.json", "second.json", "Name one")
    Path("video.xml").write_text('<annotations><track label="cat"><box frame="0"/></track></annotations>')
    refused(audit("--data=video.xml", *flags[1:])[0], "video.xml", "CVAT for images")
