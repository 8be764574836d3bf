"""On request, an export has its model in these formats too."""

from collections.abc import Callable
from pathlib import Path

from vitspur.weights import for_jax, for_transformers, google
from vitspur.weights.pretrained import Pretrained

# Where each goes in the export's folder, and what writes it.
FORMATS: dict[str, tuple[str, Callable[[Pretrained, Path], list[str]]]] = {
    "npz": ("model.npz", google.write),
    "transformers": ("transformers", for_transformers.write),
    "jax": ("model.jax", for_jax.write),
}
