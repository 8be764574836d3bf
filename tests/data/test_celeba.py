"""CelebA in each layout, from made-up annotations and from the real ones."""

import csv
import gzip
import shutil

import numpy as np
import pytest
from helpers import predictions, prepare_flags, printed_counts, refused, results, save_noise, train_flags

from vitspur.data import readers, store
from vitspur.data.datasets import celeba
from vitspur.errors import InputError
from vitspur.progress import silent

# The attributes, the partition and the images.
LAYOUTS = {
    "official": ("Anno/list_attr_celeba.txt", "Eval/list_eval_partition.txt", "Img/img_align_celeba"),
    "torchvision": ("celeba/list_attr_celeba.txt", "celeba/list_eval_partition.txt", "celeba/img_align_celeba"),
    "kaggle": ("list_attr_celeba.csv", "list_eval_partition.csv", "img_align_celeba/img_align_celeba"),
    "wilds": tuple(
        f"celebA_v1.0/{name}" for name in ("list_attr_celeba.csv", "list_eval_partition.csv", "img_align_celeba")
    ),
    "group_dro": tuple(
        f"celebA/data/{name}" for name in ("list_attr_celeba.csv", "list_eval_partition.csv", "img_align_celeba")
    ),
}
GROUPS = ["not_gray_hair/female", "not_gray_hair/male", "gray_hair/female", "gray_hair/male"]
PAPER = dict(zip(GROUPS, [(3208, 994, 1249), (841, 190, 231), (802, 201, 259), (3208, 983, 1221)], strict=True))
# Smiling, Gray_Hair, Male and the split.
FACES = {f"{n + 1:06d}.jpg": (n % 2, n // 2 % 2, n // 4 % 2, n // 8 % 3) for n in range(48)}
SMILING = {"data__label_column": "Smiling", "data__attribute_column": "gray hair"}


def made_up(root, layout):
    attributes, partition, images = (root / name for name in LAYOUTS[layout])
    for seed, name in enumerate(FACES):
        save_noise(images / name, seed)
    spaced = attributes.suffix == ".txt"
    rows = [[name, *(f"{2 * flag - 1:{2 if spaced else 0}}" for flag in face[:3])] for name, face in FACES.items()]
    splits = [[name, str(face[3])] for name, face in reversed(FACES.items())]  # They are joined by name.
    names = ["Smiling", "Gray_Hair", "Male"]
    for path, lines in {
        attributes: ([["48"], [*names, ""]] if spaced else [["image_id", *names]]) + rows,
        partition: ([] if spaced else [["image_id", "partition"]]) + splits,
    }.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("".join((" " if spaced else ",").join(line) + "\r\n" for line in lines).encode())
    return root


def authors_lists(folder):
    rows = [f"{n},{name},{male},{grey},{split}" for n, (name, (_, grey, male, split)) in enumerate(FACES.items())]
    (folder / "celebA_split.csv").write_text("\n".join([",image_id,Male,Gray_Hair,split", *rows[:45]]))
    (folder / "celebA_ood.csv").write_text(",image_id,Male,Bald\n0,000047.jpg,1,1\n1,000048.jpg,1,1\n")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_pair_in_every_layout(tmp_path, layout):
    source = readers.read("celeba", str(made_up(tmp_path, layout)), label_column="Smiling", attribute_column="MALE")
    assert (source.classes, source.attributes) == (("not_smiling", "smiling"), ("female", "male"))
    found = {r.id: (r.label, r.attribute, r.split, r.image) for r in source.records}
    images = tmp_path / LAYOUTS[layout][2]
    assert found == {name: (y, a, ("train", "val", "test")[s], images / name) for name, (y, _, a, s) in FACES.items()}
    assert not source.official


def test_images_that_are_still_zipped_or_lie_elsewhere(tmp_path, command):
    root = made_up(tmp_path / "data", "torchvision")
    expected = command(*prepare_flags(root, "vit_s16_celeba", **SMILING)).stdout
    (root / "celeba/img_align_celeba").rename(moved := tmp_path / "img_align_celeba")
    refused(command(*prepare_flags(root, "vit_s16_celeba", **SMILING)), "no img_align_celeba folder")
    assert command(*prepare_flags(root, "vit_s16_celeba", data__image_folder=moved, **SMILING)).stdout == expected
    shutil.make_archive(root / "celeba/img_align_celeba", "zip", tmp_path, moved.name)
    assert command(*prepare_flags(root, "vit_s16_celeba", **SMILING)).stdout == expected


def test_a_run_on_a_split_file_that_is_not_the_papers(tmp_path, command):
    authors_lists(root := made_up(tmp_path / "data", "kaggle"))
    result = command(*train_flags(root, tmp_path / "run", "vit_s16_celeba"))
    assert "a celebA_split.csv that is not the paper's" in result.stdout
    assert not results(tmp_path / "run")["paper"]["data"]
    assert len(predictions(tmp_path / "run")) == 13


def test_a_run_does_not_depend_on_the_ood_images(tmp_path, no_internet, caplog):
    authors_lists(made_up(tmp_path, "kaggle"))
    first = store.store("celeba", readers.read("celeba", str(tmp_path)), silent)
    assert [record.id for record in first.source.ood] == ["000047.jpg", "000048.jpg"]
    (tmp_path / "celebA_ood.csv").unlink()
    second = store.store("celeba", readers.read("celeba", str(tmp_path)), silent)
    assert "Going on without the OOD images" in caplog.text
    assert (second.fingerprint, second.folder) == (first.fingerprint, first.folder)


def test_the_papers_split_is_never_replaced_silently(tmp_path, no_internet, command):
    result = command(*prepare_flags(made_up(tmp_path, "wilds"), "vit_s16_celeba"))
    refused(result, "raw.githubusercontent.com/deeplearning-wisc", "celebA_split.csv", "--config.data.split=seeded")
    official = command(*prepare_flags(tmp_path, "vit_s16_celeba", data__split="official"))
    assert printed_counts(official) == dict.fromkeys(GROUPS, (4, 4, 4))
    assert "not the paper's split" in official.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label_column": "Grey_Hair"}, "Did you mean gray_hair"),
        ({"label_column": "Male"}, "are both male"),
        ({"label_column": "Young"}, "has no column young"),
        ({"label_column": "Smiling", "split": "seeded"}, "Gray_Hair against Male only"),
        ({"split_seed": 1}, "fixed unless data.split=seeded"),
    ],
)
def test_bad_settings(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        readers.read("celeba", str(made_up(tmp_path, "official")), **options)


@pytest.mark.parametrize(("cut", "message"), [(5, "line 50: 3 values where 4 belong"), (21, "in only one of")])
def test_annotations_that_were_cut_short(tmp_path, cut, message):
    path = made_up(tmp_path, "official") / LAYOUTS["official"][0]
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(InputError, match=message):
        readers.read("celeba", str(tmp_path), split="official")


def test_no_source(command):
    refused(command("prepare", "--config=vit_s16_celeba"), "cannot be downloaded", "--config.data.source")


@pytest.fixture
def real(real_data, tmp_path):
    def lay_out(layout, with_lists=True):
        *annotations, images = (tmp_path / "data" / name for name in LAYOUTS[layout])
        images.mkdir(parents=True)
        for path in annotations:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(gzip.decompress((real_data / "celeba" / f"{path.name}.gz").read_bytes()))
        for name in celeba.SHA256 if with_lists else ():
            shutil.copyfile(real_data / "celeba" / name, annotations[0].parent / name)
        return tmp_path / "data", images

    return lay_out


def by_group(source):
    counts = zip(*(source.group_counts(split).ravel().tolist() for split in ("train", "val", "test")), strict=True)
    return dict(zip(GROUPS, counts, strict=True))


@pytest.mark.parametrize("layout", ["official", "torchvision", "kaggle", "wilds"])
@pytest.mark.slow
def test_the_real_annotations_give_the_published_groups(real, layout):
    root, images = real(layout)
    grey = readers.read("celeba", str(root))
    assert (by_group(grey), len(grey.ood), grey.official) == (PAPER, 3351, True)
    assert {record.image.parent for record in [*grey.records, *grey.ood]} == {images}
    blond = readers.read("celeba", str(root), label_column="Blond_Hair")
    assert list(zip(*by_group(blond).values(), strict=True)) == [
        (71629, 66874, 22880, 1387),
        (8535, 8276, 2874, 182),
        (9767, 7535, 2480, 180),
    ]


@pytest.mark.slow
def test_the_papers_task_prepares_with_downloaded_lists(real, real_data, server, monkeypatch, command):
    root, images = real("kaggle", with_lists=False)
    for name in celeba.SHA256:
        shutil.copyfile(real_data / "celeba" / name, server.folder / name)
    monkeypatch.setattr(celeba, "URL", f"{server.url}/")
    source = readers.read("celeba", str(root))
    face = save_noise(root.parent / "face.jpg", 0).read_bytes()
    for record in [*source.records, *source.ood]:
        (images / record.id).write_bytes(face + record.id.encode())
    result = command(*prepare_flags(root, "bit_m_r50x1_celeba"))
    assert printed_counts(result) == PAPER
    assert "OOD images: 3,351" in result.stdout
    assert "on the paper's split" in result.stdout
    assert "Warning" not in result.stderr


def test_the_training_images_are_those_that_the_authors_loader_draws(real, real_data):
    with (real_data / "celeba/celebA_split.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "0"]
    groups = {
        key: [row["image_id"] for row in rows if row["Gray_Hair"] + row["Male"] == key]
        for key in ("00", "01", "10", "11")
    }
    legacy = np.random.RandomState(1)
    drawn = [*legacy.choice(groups["00"], 3208, replace=False), *legacy.choice(groups["11"], 3208, replace=False)]
    source = readers.read("celeba", str(real("wilds")[0]))
    assert {record.id for record in source.in_split("train")} == {*drawn, *groups["01"], *groups["10"]}


@pytest.mark.slow
def test_a_seeded_split_has_the_papers_sizes_and_says_that_it_is_another(real):
    root, _ = real("kaggle", with_lists=False)
    first, other = (readers.read("celeba", str(root), split="seeded", split_seed=seed) for seed in (0, 1))
    assert (by_group(first), by_group(other), len(first.ood), first.official) == (PAPER, PAPER, 3351, False)
    assert "not the paper's split" in first.description
    assert len({record.id for record in [*first.records, *first.ood]}) == len(first.records) + 3351
    assert first.in_split("test") != other.in_split("test")
