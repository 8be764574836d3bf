"""An evaluator owns its inputs, its reason to skip, its computation, its results and its part of the report."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from vitspur.config import ANALYSES, ANALYSIS_OPTIONS
from vitspur.data.store import Dataset
from vitspur.predictors.base import Predictor
from vitspur.progress import Progress
from vitspur.report.gallery import Gallery
from vitspur.report.sections import Section
from vitspur.workdir.arrays import ArrayFolder

Results = Mapping[str, Any]
NO_TEST_SPLIT = "it uses the test split, which is not in eval.splits"


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field is the config key of that name, under `eval.` or `data.`."""

    splits: Sequence[str] = ("val", "test")
    analyses: Sequence[str] = ANALYSES
    attention_distances: Sequence[int] = ()
    attention_metric: str = ANALYSIS_OPTIONS["eval.attention_metric"]
    recolourings: int = ANALYSIS_OPTIONS["eval.recolourings"]
    feature_bank: int = ANALYSIS_OPTIONS["eval.feature_bank"]
    slices: str = ANALYSIS_OPTIONS["eval.slices"]
    positive_class: str = ""
    threshold: float = 0.0
    pairs: str = ""
    ood: str = ""
    masks: str = ""
    correct_labels: bool = False
    seed: int = 0
    interventions: Sequence[str] = ()
    sample: int = ANALYSIS_OPTIONS["eval.sample"]
    words: str = ""
    mask_weights: str = ""
    word_weights: str = ""
    masks_of_every_split: bool = False  # no key: whether anything uses the masks of other images than test's


@dataclasses.dataclass
class Findings:
    results: dict[str, Any]  # keys of `results.json`
    about: dict[str, Any] = dataclasses.field(default_factory=dict)  # its `method`, for `analyses` there
    figures: dict[str, Callable[[Results], Figure]] = dataclasses.field(default_factory=dict)
    galleries: dict[str, Gallery] = dataclasses.field(default_factory=dict)
    files: dict[str, str | bytes] = dataclasses.field(default_factory=dict)  # by their place in the run's folder
    drafts: dict[str, str] = dataclasses.field(default_factory=dict)  # files to correct, which are never replaced
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)  # the reasons that showed only as it ran
    failed: set[str] = dataclasses.field(default_factory=set)  # those of the skipped that should have run
    unanswered: set[str] = dataclasses.field(default_factory=set)  # the checks that were tried, and gave no result
    kept: list[str] = dataclasses.field(default_factory=list)  # the checks whose results are an earlier evaluation's


class Evaluator(abc.ABC):
    name: str  # its key in the results
    title: str
    needs = ""  # an ability of the predictor
    pictures: Sequence[str] = ()  # the names of all the figures and galleries that it may make

    def __init__(self, dataset: Dataset, options: Options, earlier: Mapping[str, "Evaluator"]) -> None:
        """Reads nothing yet. `earlier` has the evaluators that run before this one."""
        self.dataset, self.options, self.earlier = dataset, options, earlier
        self.fingerprints: dict[str, str] = {}  # of the files that it reads, by config key
        self.skipped: dict[str, str] = {}  # the reasons for the parts that it goes without

    def is_asked_for(self) -> bool:
        """Returns False to be left out without a word."""
        return True

    def reason_to_skip(self) -> str | None:
        return None if "test" in self.options.splits else NO_TEST_SPLIT

    def read(self, will_run: bool, progress: Progress) -> None:  # noqa: B027
        """Reads and checks its inputs before any training. Files that the user names are checked in any case."""

    def announce(self, predictor: Predictor) -> None:  # noqa: B027
        """Tells the predictor what it will ask for beside logits, so that one pass serves every evaluator."""

    @abc.abstractmethod
    def evaluate(self, predictor: Predictor, stored: ArrayFolder) -> Findings:
        """Computes its findings. `stored` keeps arrays for the user and for the next evaluation."""

    @classmethod
    @abc.abstractmethod
    def sections(cls, results: Results) -> list[Section]:
        """Returns its part of the report, from `results.json` alone."""
