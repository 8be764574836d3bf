"""A gate passes only what was tested, and only what was varied is cleared."""

from pathlib import Path

import numpy as np
import pets
import pytest
from helpers import save_pixels

from vitspur.annotators.objects import ObjectFinder

GATE = "--fail-on-shortcut"


def predictions(count, is_right, place=lambda n: n // 2 % 2):
    rows = [{"path": f"{n}.png", "label": ("cat", "dog")[n % 2], "attribute": "ab"[place(n)]} for n in range(count)]
    pets.write_csv("data.csv", rows)
    answers = [("cat", "dog")[(n + (not is_right(n))) % 2] for n in range(count)]
    pets.write_csv("answers.csv", [{"path": f"{n}.png", "prediction": answers[n]} for n in range(count)])
    return "--data=data.csv", "--predictions=answers.csv"


def statuses(results):
    return {check["name"]: check["status"] for check in results["checks"]}


@pytest.mark.parametrize(
    ("count", "is_right", "verdict", "status"),
    [
        (800, lambda n: n // 4 % 20, "none_found", 0),
        (800, lambda n: n // 2 % 2 or n // 4 % 4, "harder", 0),
        (800, lambda n: n % 2 == n // 2 % 2 or n // 4 % 2, "shortcut", 3),
        (12, lambda n: True, "inconclusive", 4),
        (800, lambda n: n % 2, "inconclusive", 4),  # It always answers dog.
        (2000, lambda n: n // 4 % 10 < (4, 6)[n // 2 % 2], "harder", 4),  # It is no better than guessing.
    ],
)
def test_the_status_follows_the_evidence(audit, count, is_right, verdict, status):
    printed, results = audit(*predictions(count, is_right), GATE)
    assert (results["verdict"], printed.status) == (verdict, status)


def test_a_group_without_images_meets_no_least_accuracy(audit):
    flags = predictions(80, lambda n: n > 3, place=lambda n: n % 2 and n // 2 % 2)
    printed, _ = audit(*flags, "--min-worst-group=0.5")
    assert printed.status == 4 and "no image of cat/b" in printed.stderr
    assert audit(*flags, "--min-worst-group=0.99")[0].status == 3
    assert audit(*predictions(80, lambda n: n > 3), "--min-worst-group=0.5")[0].status == 0


def test_a_class_that_only_training_has_is_absent_too(audit):
    data = pets.table(12, split=lambda n: "test" if n % 4 == 0 else "train")
    printed, _ = audit(f"--data={data}", pets.model(), "--quick", "--min-worst-group=0.5")
    assert printed.status == 4 and "no image of dog" in printed.stderr


@pytest.fixture
def sound(here):
    """A model that is right on every image, with an attribute that it clearly does not rely on."""
    return f"--data={pets.table(120, attribute=lambda n: n // 2 % 2)}", pets.model(), GATE


def test_a_failed_check_clears_nothing_and_is_said_first(audit, sound):
    printed, results = audit(*sound, "--quick")
    assert (printed.status, statuses(results)["background"]) == (0, "skipped")
    assert "skipped, as the audit is a quick one" in printed.stdout

    printed, results = audit(*sound, "--config.eval.interventions=background")  # Its weights are out of reach.
    assert (printed.status, results["verdict"], statuses(results)["background"]) == (4, "inconclusive", "failed")
    first_screen = Path("audit/report.html").read_text().partition("</header>")[0]
    assert "Swapped backgrounds: failed" in printed.stdout and "Swapped backgrounds: failed" in first_screen


def test_images_without_an_object_lower_the_verdict(audit, sound, monkeypatch):
    monkeypatch.setattr(ObjectFinder, "grids", lambda _, images: np.zeros((len(images.records), 16, 16)))
    printed, results = audit(*sound, "--config.eval.interventions=background")
    assert (printed.status, results["verdict"], statuses(results)["background"]) == (4, "inconclusive", "skipped")
    assert "have no object that stands out" in printed.stdout


@pytest.mark.parametrize(
    "tints",
    [
        {"cat": (0.8, 1.2, 0.8), "dog": (1.1, 0.8, 1.2)},
        {"cat": (1.0, 1.0, 0.7), "dog": (0.9, 1.1, 0.7)},
        {"cat": (1.3, 0.8, 0.8), "dog": (0.8, 1.3, 0.8), "owl": (0.8, 0.8, 1.3)},
    ],
)
def test_a_model_that_reads_only_the_hue_is_found_out(audit, tints):
    pets.folders(count=30, colours={label: 120 * np.array(tint) for label, tint in tints.items()})
    directions = [(np.array(tint) / np.linalg.norm(tint)).tolist() for tint in tints.values()]
    model = pets.model(f"np.array([np.mean(one, axis=(0, 1)) for one in images]) @ np.transpose({directions})", tints)
    _, results = audit("--data=photos", model, "--config.eval.interventions=properties")
    (cast,) = (one for one in results["properties"]["measured"] if one["name"] == "colour cast")
    assert cast["verdict"] == "shortcut"


def test_a_property_that_could_not_be_moved_is_not_cleared(audit):
    for number in range(80):  # Dogs are on black, which no gain brightens, and cats on a grey that cannot go black.
        picture = np.full((32, 32, 3), (200, 0)[number % 2], np.uint8)
        picture[10:22, 10:22] = pets.pixels(list(pets.COLOURS.values())[number % 2], number, 12) // 4
        save_pixels(Path("photos", ("cat", "dog")[number % 2], f"{number}.png"), picture)
    centre = "np.array([np.asarray(one)[10:22, 10:22].mean(axis=(0, 1))[[0, 2]] for one in images])"
    _, results = audit("--data=photos", pets.model(centre), "--config.eval.interventions=properties")
    (brightness,) = (one for one in results["properties"]["measured"] if one["name"] == "brightness")
    assert brightness["offered"] and brightness["verdict"] == "inconclusive"
