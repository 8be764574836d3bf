"""A model's weights are loaded with a record of where they came from."""

import dataclasses
from pathlib import Path

import jax

from vitspur.download import file_name, is_web_page
from vitspur.errors import InputError
from vitspur.models import zoo
from vitspur.weights import exported, google, naming, pytorch, siglip, tensor_files
from vitspur.weights.locate import locate, published
from vitspur.weights.pretrained import Pretrained

RANDOM = "random"


@dataclasses.dataclass(frozen=True)
class Origin:
    source: str
    sha256: str | None  # None for random weights
    paper: bool
    stands_in_for: str = ""  # the address of Google's file, if this is the hub's copy of it


def load(
    name: str, weights: str, seed: int = 0, recorded: Origin | None = None, lenient: bool = False
) -> tuple[Pretrained, Origin]:
    """Reads `weights`, given as `model.weights`. If it is empty, a stored run keeps the source that it `recorded`.

    A `lenient` reading passes over the settings that a stored run did not follow when it began.
    """
    spec = naming.spec(name)
    if weights == RANDOM or not (weights or spec.published):
        params = jax.jit(zoo.random_params, static_argnums=(0, 1))(spec.network, spec.image_size, jax.random.key(seed))
        model = Pretrained(spec.network, jax.device_get(params), spec.image_size, spec.normalisation)
        return model, Origin(RANDOM, None, paper=False)

    if weights:
        source = weights
        path = locate(weights, spec)
        stands_in_for = ""
    elif recorded and recorded.source in (spec.url, spec.hub_name):
        source = recorded.source
        path = locate(recorded.source, spec)
        stands_in_for = recorded.stands_in_for
    else:
        source, path = published(spec)
        stands_in_for = spec.url if source != spec.url else ""
    stored = _read(path, spec, lenient)
    if stands_in_for:
        network = stored.network.clone(**stored.network.family.arithmetic["google"])
        stored = dataclasses.replace(
            stored, network=network, normalisation=spec.normalisation, folder=None, unfollowed=""
        )
    # Google publishes no checksums, so the paper's weights are known by their name and their head.
    published_name = source == spec.hub_name or (spec.url != "" and file_name(source) == file_name(spec.url))
    paper = spec.in_paper and published_name and stored.network.num_classes == spec.network.num_classes
    return stored, Origin(source, tensor_files.sha256(path), paper, stands_in_for)


def _read(path: Path, spec: zoo.ModelSpec, lenient: bool) -> Pretrained:
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` where it came from.")
    if is_web_page(path):
        raise InputError(f"{path} is a web page, not the weights. Fetch them again.")
    if start.startswith(b"PK\x03\x04"):
        return google.read(path, spec)
    if described := exported.stored_description(path.parent):
        return exported.read(path, described, spec)
    if spec.network.family.name == "siglip":
        return siglip.read(path, spec)
    return pytorch.read(path, spec, lenient=lenient)
