"""Which analyses apply to a run, and the images that they need: read and checked before any training."""

import dataclasses
from pathlib import Path

from ml_collections import ConfigDict

from vitspur.config import ANALYSES
from vitspur.data import masks, pairs, relabelling, unfamiliar
from vitspur.data.store import Dataset
from vitspur.models import zoo
from vitspur.models.vit import VisionTransformer
from vitspur.progress import Progress
from vitspur.run import discovery, refitting


@dataclasses.dataclass(frozen=True)
class Probes:
    skipped: dict[str, str]  # the reason, by analysis
    pairs: pairs.Pairs | None
    ood: unfamiliar.OodImages | None
    masks: masks.Masks | None
    fingerprints: dict[str, str]  # of the files that the config names, by key
    groups: relabelling.Relabelling | None = None


def read(config: ConfigDict, dataset: Dataset, progress: Progress) -> Probes:
    """Files that the config names are checked even if their analysis is skipped."""
    data, source = config.data, dataset.source
    skipped = {name: reason for name in ANALYSES if (reason := reason_to_skip(name, config, dataset))}
    fingerprints, paired, ood, objects = {}, None, None, None

    if data.pairs:
        paired = pairs.read(data.pairs, dataset, data.correct_labels, progress)
        paired = dataclasses.replace(paired, official=paired.official and not _composed(data.pairs))
        fingerprints["data.pairs"] = paired.fingerprint
    elif "consistency" not in skipped:
        paired = pairs.recoloured(source, config.eval.recolourings, progress)

    if data.ood:
        ood = unfamiliar.read(data.ood, dataset, progress)
        ood = dataclasses.replace(ood, official=ood.official and not _composed(data.ood))
        fingerprints["data.ood"] = ood.images.fingerprint
    elif "ood" not in skipped:
        ood = unfamiliar.built_in(dataset, progress)

    if data.masks:
        objects = masks.read(data.masks, source)
        fingerprints["data.masks"] = objects.fingerprint
    elif source.ink:
        objects = masks.Masks(source.ink)

    if "rollout" not in skipped and not objects:
        skipped["attention_on_object"] = "there are no object masks: set data.masks"
    if discovery.is_wanted(config, dataset) and (reason := discovery.reason_to_skip(dataset)):
        skipped["slices"] = reason

    refitting.check(config, dataset)
    if groups := relabelling.read(config.refit.groups, source) if config.refit.groups else None:
        fingerprints["refit.groups"] = groups.fingerprint
    return Probes(skipped, None if "consistency" in skipped else paired, ood, objects, fingerprints, groups)


def reason_to_skip(analysis: str, config: ConfigDict, dataset: Dataset) -> str | None:
    has_attention = isinstance(zoo.lookup(config.model.name).network, VisionTransformer)
    if analysis in ("masked_attention", "rollout") and not has_attention:
        return f"{config.model.name} is a convolutional network, and has no attention"
    if analysis not in config.eval.analyses:
        return "it is not in eval.analyses"
    if analysis == "consistency" and config.data.pairs:
        return None
    if analysis == "consistency" and not dataset.source.ink:
        return "there are no pairs: set data.pairs"
    if analysis == "masked_attention" and not config.eval.attention_distances:
        return "there are no distances: set eval.attention_distances"
    if analysis == "ood" and not (config.data.ood or dataset.source.ood):
        return "there are no OOD images: set data.ood"
    return None if "test" in config.eval.splits else "it uses the test split, which is not in eval.splits"


def _composed(location: str) -> bool:
    """`vitspur compose` writes the paper's layouts, with other scenes."""
    path = Path(location).expanduser().absolute()
    return any((folder / "compose.json").exists() for folder in [path, *path.parents][:3])
