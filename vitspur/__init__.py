"""Does this image classifier rely on a shortcut?"""

from typing import TYPE_CHECKING, Any

from vitspur.errors import InputError

if TYPE_CHECKING:
    from vitspur.api import audit, compare, load, repair, train

__version__ = "0.4.0"
__all__ = ["InputError", "audit", "compare", "load", "repair", "train"]


def __getattr__(name: str) -> Any:
    # On first use, so that `vitspur --help` does not wait for JAX.
    if name in __all__:
        from vitspur import api

        return getattr(api, name)
    raise AttributeError(f"module 'vitspur' has no attribute {name!r}")
