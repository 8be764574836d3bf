"""A config's wishes become a suite of evaluators, whose inputs are read and checked before any training."""

import dataclasses

from ml_collections import ConfigDict

from vitspur.data.probes import relabelling
from vitspur.data.probes.masks import Masks
from vitspur.data.probes.ood import OodImages
from vitspur.data.probes.pairs import Pairs
from vitspur.data.store import Dataset
from vitspur.evaluators import suite
from vitspur.evaluators.base import Options
from vitspur.evaluators.suite import Suite
from vitspur.models import zoo
from vitspur.predictors import network
from vitspur.progress import Progress
from vitspur.repair import refitting


@dataclasses.dataclass(frozen=True)
class Probes:
    skipped: dict[str, str]  # the reason, by analysis
    pairs: Pairs | None
    ood: OodImages | None
    masks: Masks | None
    fingerprints: dict[str, str]  # of the files that the config names, by key
    groups: relabelling.Relabelling | None = None
    suite: Suite = dataclasses.field(kw_only=True)


def read(config: ConfigDict, dataset: Dataset, progress: Progress) -> Probes:
    chosen = Suite(dataset, options_of(config), _lacks(config), progress)
    refitting.check(config, dataset)
    groups = relabelling.read(config.refit.groups, dataset.source) if config.refit.groups else None
    fingerprints = chosen.fingerprints | ({"refit.groups": groups.fingerprint} if groups else {})
    pairs = getattr(chosen.evaluators.get("consistency"), "pairs", None)
    ood, masks = getattr(chosen.all["ood"], "ood", None), getattr(chosen.all["rollout"], "masks", None)
    return Probes(chosen.skipped, pairs, ood, masks, fingerprints, groups, suite=chosen)


def reason_to_skip(analysis: str, config: ConfigDict, dataset: Dataset) -> str | None:
    (kind,) = (kind for kind in suite.EVALUATORS if kind.name == analysis)
    return suite.reason_to_skip(kind(dataset, options_of(config), {}), _lacks(config))


def options_of(config: ConfigDict) -> Options:
    values = {"seed": config.seed, **config.data, **config.eval}
    return Options(**{field.name: values[field.name] for field in dataclasses.fields(Options)})


def _lacks(config: ConfigDict) -> dict[str, str]:
    return network.lacks(zoo.lookup(config.model.name).network, config.model.name)
