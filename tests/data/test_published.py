"""Stand-ins in the layouts of WILDS, Spawrious and UrbanCars, and datasets that TFDS has written."""

import itertools
import json
import struct

import numpy as np
import pets
import pytest
from helpers import prepare_flags, printed_counts, refused, results, save_noise, train_flags

from vitspur.data import readers
from vitspur.data.datasets import spawrious
from vitspur.data.formats import images
from vitspur.errors import InputError


def make_camelyon17(root):
    folder = root / "camelyon17_v1.0"
    rows = [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for center, place in itertools.product(range(5), range(6)):
        slide = f"patient_{center * 20 + 4:03d}_node_1"
        save_noise(folder / f"patches/{slide}/patch_{slide}_x_{96 * place}_y_0.png", len(rows))
        rows.append(
            f"{len(rows) - 1},{center * 20 + 4:03d},1,{96 * place},0,{place % 2},{center},{center},{int(place > 3)}"
        )
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder


def make_iwildcam(root):
    folder = root / "iwildcam_v2.0"
    rows = [",split,location_remapped,location,sequence_remapped,y,datetime,filename"]
    cases = [("train", 0), ("train", 1), ("id_val", 0), ("id_test", 1), ("val", 2), ("test", 3)]
    for (split, location), y in itertools.product(cases, (0, 2, 10)):
        save_noise(folder / f"train/{len(rows)}.jpg", len(rows))
        rows.append(f"0,{split},{location},{location + 70},{len(rows)},{y},2013-06-05 05:44:19.000,{len(rows)}.jpg")
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder


def make_fmow(root, date="{year}-12-31T23:59:59Z"):
    folder = root / "fmow_v1.1"
    rows = ["split,category,timestamp,country_code"]
    for split, year, category in itertools.product(
        ("seq", "train", "val", "test"), (2012, 2013, 2015, 2016), ("zoo", "barn")
    ):
        save_noise(folder / f"images/rgb_img_{len(rows) - 1}.png", len(rows))
        rows.append(f"{split},{category},{date.format(year=year)},{'KEN' if category == 'zoo' else 'KO-'}")
    (folder / "rgb_metadata.csv").write_text("\n".join(rows) + "\n")
    (folder / "country_code_mapping.csv").write_text("name,alpha-3,region\nKenya,KEN,Africa\nAntarctica,ATA,\n")
    return folder


def test_camelyon17_holds_out_two_hospitals_whatever_its_split_column_says(command, tmp_path):
    folder = make_camelyon17(tmp_path)
    counts = printed_counts(command(*prepare_flags(tmp_path, data__name="wilds")))
    by_hospital = [(2, 0, 0), (0, 3, 0), (0, 0, 3), (2, 0, 0), (2, 0, 0)]
    assert counts == {f"{y}/{hospital}": by_hospital[hospital] for y in (0, 1) for hospital in range(5)}
    clean = readers.read("wilds", str(folder))
    table = folder / "metadata.csv"
    table.write_text("\ufeffPatches\n" + table.read_text().replace(",004,", ",4,").replace(",", ";").upper())
    assert readers.read("wilds", str(table)).records == clean.records
    assert {record.unit for record in clean.in_split("test")} == {"044"}


def test_iwildcam_trains_and_is_tested_on_new_cameras_alone(command, tmp_path):
    done = command(*train_flags(make_iwildcam(tmp_path), tmp_path / "run", data__name="wilds", train__steps=2))
    assert done.status == 0, done.stderr
    assert "less 3 id_test, 3 id_val" in done.stderr
    groups = results(tmp_path / "run")["splits"]["test"]["groups"]
    assert [name for name, group in groups.items() if group["count"]] == ["0/3", "2/3", "10/3"]


@pytest.mark.parametrize(
    "date",
    [
        "{year}-12-31T23:59:59Z",
        "31.12.{year} 23:59",
        "12/31/{year}",
        "{year}-01-01T00:00:00-05:30",
        "{year}-01-01 00:00:00.2017",
    ],
)
def test_fmow_is_split_by_year_and_grouped_by_region(tmp_path, date):
    source = readers.read("wilds", str(make_fmow(tmp_path, date)))
    numbers = {split: [int(r.image.stem[8:]) for r in source.in_split(split)] for split in ("train", "val", "test")}
    assert numbers == {"train": [8, 9], "val": [18, 19, 20, 21], "test": [30, 31]}
    assert {source.group_names[2 * r.label + r.attribute] for r in source.records} == {"zoo/Africa", "barn/Other"}
    assert readers.read("wilds", str(tmp_path), attribute_column="year").attributes == ("2012", "2013", "2015", "2016")


def test_a_wilds_folder_that_is_unclear_is_refused(command, tmp_path, birds):
    refused(command(*prepare_flags(birds, data__name="wilds")), "data.name=waterbirds")
    make_camelyon17(tmp_path)
    make_fmow(tmp_path, "31/12/13")
    refused(command(*prepare_flags(tmp_path, data__name="wilds")), "several datasets")
    refused(command(*prepare_flags(tmp_path / "fmow_v1.1", data__name="wilds")), "no year of four digits")
    table = make_fmow(tmp_path) / "rgb_metadata.csv"
    table.write_text("".join(line for line in table.open() if not line.startswith("seq")))
    refused(command(*prepare_flags(table, data__name="wilds")), "fewer rows than there are images")


@pytest.fixture(scope="module")
def dogs(tmp_path_factory):
    root = tmp_path_factory.mktemp("dogs") / "spawrious224"
    backgrounds = ("beach", "desert", "dirt", "jungle", "mountain", "snow")
    for seed, (*place, number) in enumerate(itertools.product("01", backgrounds, spawrious.CLASSES, range(2))):
        save_noise(root.joinpath(*place, f"{number}.png"), seed)
    return root


@pytest.mark.parametrize(
    ("benchmark", "train", "test"),
    [
        ("o2o_easy", {"snow": 4, "beach": 4}, {"jungle": 4}),
        ("o2o_medium", {"jungle": 4, "desert": 4}, {"snow": 4}),
        ("m2m_hard", {"snow": 2, "beach": 2}, {"dirt": 2, "jungle": 2}),
    ],
)
def test_a_corgis_backgrounds_in_spawrious(command, dogs, benchmark, train, test):
    done = command(*prepare_flags(dogs.parent, data__name=f"spawrious:{benchmark}"))
    corgis = {name[6:]: counts for name, counts in printed_counts(done).items() if name.startswith("corgi/")}
    assert {name: counts[0] + counts[1] for name, counts in corgis.items() if counts[0]} == train
    assert {name: counts[2] for name, counts in corgis.items() if counts[2]} == test
    assert "fewer images than Spawrious's" in done.stderr


@pytest.mark.parametrize("benchmark", spawrious.BENCHMARKS.values())
def test_each_benchmark_has_its_size_and_tests_no_pair_that_it_trains_on(benchmark):
    parts = list(spawrious._parts(benchmark))
    pairs = {split: {(p.breed, p.background) for p in parts if p.split == split} for split in ("train", "test")}
    assert not pairs["train"] & pairs["test"]
    assert sum(part.limit for part in parts if part.split == "train") == 2 * 4 * 3168


def test_an_audit_tells_published_layouts_by_themselves(audit, here, dogs):
    def groups(data, names, *flags):
        model = pets.model(f"np.zeros((len(images), {len(names)}))", names)
        printed, found = audit(f"--data={data}", model, "--quick", *flags)
        assert printed.status == 0, printed.stderr
        return {name: group["count"] for name, group in found["splits"]["test"]["groups"].items() if group["count"]}

    make_camelyon17(here / "wilds")
    assert groups("wilds", "01") == groups("wilds", "01", "--attribute-column=slide") == {"0/2": 3, "1/2": 3}
    every = groups(dogs, spawrious.CLASSES)
    assert sum(every.values()) == len(list(dogs.rglob("*.png"))) and "corgi/snow" in every


def test_an_unknown_benchmark_of_spawrious_is_refused(command, dogs):
    refused(command(*prepare_flags(dogs, data__name="spawrious:o2o")), "o2o_easy")


def test_urbancars_has_eight_groups_two_shortcuts_and_no_mask_among_its_images(command, tmp_path):
    places = ["bg-0.95_co_occur_obj-0.95/train", "bg-0.5_co_occur_obj-0.5/val", "bg-0.5_co_occur_obj-0.5/test"]
    for seed, (place, *kinds) in enumerate(itertools.product(places, *[("urban", "country")] * 3)):
        folder = tmp_path / "urbancars" / place / "obj-{}_bg-{}_co_occur_obj-{}".format(*kinds)
        for name in [
            "000.jpg",
            "000_mask.png",
            "000_co_occur_obj_mask.png",
            *["001.jpg"] * (kinds[1:] == ["urban", "country"]),
        ]:
            save_noise(folder / name, [seed, len(name), int(name[2])])
    counts = printed_counts(command(*prepare_flags(tmp_path, data__name="urbancars")))
    assert len(counts) == 8
    assert {name for name, each in counts.items() if each != (1, 1, 1)} == {
        "urban/urban & country",
        "country/urban & country",
    }
    source = readers.read("urbancars", str(tmp_path))
    assert source.classes == ("urban", "country")
    assert [suspect.name for suspect in source.suspects[1:]] == ["background", "object"]


def picture(number):
    return np.random.default_rng(number).integers(0, 256, (8, 8, 3), np.uint8)


def make_tfds(data_dir, file_format="array_record", splits=("train", "validation", "test")):
    """Written by TFDS. It cannot write TFRecord without TensorFlow, so that framing is put around its records."""
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordReader

    folder = data_dir / "pets/small/1.10.0"
    folder.mkdir(parents=True)
    features = {
        "photo": tfds.features.Image(),
        "kind": tfds.features.ClassLabel(names=["dog", "cat"]),
        "about": {"indoors": np.bool_, "site": tfds.features.Text()},
    }
    identity = tfds.core.DatasetIdentity("pets", tfds.core.Version("1.10.0"), str(folder), "pets", "small")
    info = tfds.core.DatasetInfo(
        builder=identity, features=tfds.features.FeaturesDict(features), supervised_keys=("photo", "kind")
    )
    writer = tfds.core.SequentialWriter(info, 7, file_format="array_record")
    writer.initialize_splits(list(splits))
    for place, split in enumerate(splits):
        examples = [
            {
                "photo": images.encode_png(picture(12 * place + row)),
                "kind": -1 if split == "unlabelled" else row % 2,
                "about": {"indoors": row < 4, "site": "ab"[row % 2]},
            }
            for row in range(12)
        ]
        writer.add_examples({split: examples})
    writer.close_all()
    if file_format == "tfrecord":
        for shard in folder.glob("*.array_record*"):
            records = ArrayRecordReader(str(shard)).read_all()
            framed = b"".join(struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
            shard.with_name(shard.name.replace("array_record", "tfrecord")).write_bytes(framed)
            shard.unlink()
        described = folder / "dataset_info.json"
        described.write_text(described.read_text().replace("array_record", "tfrecord"))
    return folder


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_tfds_dataset_keeps_its_images_classes_and_splits(tmp_path, monkeypatch, file_format):
    make_tfds(tmp_path, file_format)
    (tmp_path / "pets/small/1.9.0").mkdir()
    (tmp_path / "pets/small/1.9.0/dataset_info.json").write_text("an older version")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    source = readers.read("tfds:pets", "", attribute_column="about/indoors")
    assert source.group_names == ["dog/False", "dog/True", "cat/False", "cat/True"]
    assert all(source.group_counts(split).tolist() == [[4, 2], [4, 2]] for split in ("train", "val", "test"))
    np.testing.assert_array_equal(images.decode(source.in_split("val")[9].image), picture(21))
    assert readers.read("tfds:pets/small:1.10.0", str(tmp_path), label_column="about/site").classes == ("a", "b")


def test_a_tfds_dataset_trains_with_the_splits_that_it_lacks_drawn(command, tmp_path):
    make_tfds(tmp_path, splits=("train", "test", "unlabelled"))
    settings = {"data__name": "tfds:pets", "data__attribute_column": "about/indoors", "train__steps": 2}
    done = command(*train_flags(tmp_path, tmp_path / "run", **settings))
    assert done.status == 0, done.stderr
    assert "Left out are the splits unlabelled" in done.stderr
    assert [split["count"] for split in results(tmp_path / "run")["splits"].values()] == [4, 12]


def test_a_tfds_dataset_that_is_missing_damaged_or_has_code_is_refused(tmp_path):
    folder = make_tfds(tmp_path, "tfrecord")
    with pytest.raises(InputError, match="no prepared dataset cats"):
        readers.read("tfds:cats", str(tmp_path))
    with pytest.raises(InputError, match="about/indoors"):
        readers.read("tfds:pets", str(tmp_path), attribute_column="about/indoor")
    shard = next(folder.glob("*-train.*"))
    for content, message in ((shard.read_bytes()[:-9], "is damaged"), (b"", "should have 12 examples")):
        shard.write_bytes(content)
        with pytest.raises(InputError, match=message):
            readers.read("tfds:pets", str(tmp_path))
    described = json.loads((folder / "features.json").read_text())
    (folder / "features.json").write_text(json.dumps(described | {"pythonClassName": "this.Feature"}))
    with pytest.raises(InputError, match="never run"):
        readers.read("tfds:pets", str(tmp_path))
