"""Does this image classifier rely on a shortcut?"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vitspur.api import load

__version__ = "0.3.0"
__all__ = ["load"]


def __getattr__(name: str) -> Any:
    # On first use, so that `vitspur --help` does not wait for JAX.
    if name == "load":
        from vitspur.api import load

        return load
    raise AttributeError(f"module 'vitspur' has no attribute {name!r}")
