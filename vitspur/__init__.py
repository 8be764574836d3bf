"""Does this image classifier rely on a shortcut?"""

import sys
from typing import TYPE_CHECKING, Any

from vitspur import moved

if TYPE_CHECKING:
    from vitspur.api import audit, compare, load

__version__ = "0.3.0"
__all__ = ["audit", "compare", "load"]

sys.meta_path.insert(0, moved.Importer())


def __getattr__(name: str) -> Any:
    # On first use, so that `vitspur --help` does not wait for JAX.
    if name in __all__:
        from vitspur import api

        return getattr(api, name)
    raise AttributeError(f"module 'vitspur' has no attribute {name!r}")
