"""Some models need a library that vitspur does not install."""

import importlib
import os
from types import ModuleType

from vitspur.errors import InputError, first_line


def import_optional(module: str, extra: str, why: str) -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        return importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # The second is a torchvision that does not suit PyTorch.
        advice = f"pip install 'vitspur[{extra}]'"
        raise InputError(f"{why}, which cannot be imported ({first_line(error)}). Install it: {advice}") from None
