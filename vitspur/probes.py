"""A config's wishes become a suite of evaluators, whose inputs are read and checked before any training."""

import dataclasses

from ml_collections import ConfigDict

from vitspur.data.probes import relabelling
from vitspur.data.store import Dataset
from vitspur.evaluators import intervening, suite
from vitspur.evaluators.base import Options
from vitspur.evaluators.suite import Suite
from vitspur.interventions.investigation import Annotators
from vitspur.models import zoo
from vitspur.predictors import network
from vitspur.progress import Progress
from vitspur.repair import recipes, refitting


@dataclasses.dataclass(frozen=True)
class Probes:
    suite: Suite
    fingerprints: dict[str, str]  # of the files that the config names, by key
    groups: relabelling.Relabelling | None
    annotators: Annotators | None  # if a repair needs them


def read(config: ConfigDict, dataset: Dataset, progress: Progress) -> Probes:
    refitting.check(config, dataset)
    groups = relabelling.read(config.refit.groups, dataset.source) if config.refit.groups else None
    options, infers = options_of(config), refitting.infers(config, dataset, groups)
    if infers:  # The repair makes these anyway, so the report may as well have them.
        needed = recipes.INTERVENTIONS[config.refit.method]
        options = dataclasses.replace(options, interventions=(*options.interventions, *needed))
    options = dataclasses.replace(options, masks_of_every_split=bool(options.interventions or config.train.swap))
    chosen = Suite(dataset, options, _lacks(config), progress)
    annotators = intervening.annotators_for(dataset, options, progress) if infers or config.train.swap else None
    fingerprints = chosen.fingerprints | ({"refit.groups": groups.fingerprint} if groups else {})
    return Probes(chosen, fingerprints, groups, annotators)


def reason_to_skip(analysis: str, config: ConfigDict, dataset: Dataset) -> str | None:
    (kind,) = (kind for kind in suite.EVALUATORS if kind.name == analysis)
    return suite.reason_to_skip(kind(dataset, options_of(config), {}), _lacks(config))


def options_of(config: ConfigDict) -> Options:
    values = {
        "seed": config.seed,
        "masks_of_every_split": bool(config.eval.interventions),
        **config.data,
        **config.eval,
    }
    return Options(**{field.name: values[field.name] for field in dataclasses.fields(Options)})


def _lacks(config: ConfigDict) -> dict[str, str]:
    return network.lacks(zoo.lookup(config.model.name).network, config.model.name)
