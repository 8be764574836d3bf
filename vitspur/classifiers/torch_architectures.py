"""`--architecture` names a network of timm or torchvision, as in `resnet18` or `timm:resnet18(stem_width=32)`."""

import ast
import contextlib
import dataclasses
import importlib.util
import re
import warnings
from typing import Any

from vitspur.classifiers.libraries import import_optional
from vitspur.errors import InputError, first_line, suggest

FLAG = "--architecture"
LIBRARIES = ("timm", "torchvision")
SPELLING = re.compile(rf"(?:({'|'.join(LIBRARIES)})[:/])?(\w+)(?:\.[\w.-]+)?(\(.*\))?")
# With these, a library would fetch or open other weights.
FORBIDDEN = re.compile("pretrained|checkpoint|weights|num_classes")
# A library builds these otherwise for its pretrained weights, and no tensor shows which way a model was built.
UNSTATED = {
    ("torchvision", "inception_v3"): ("transform_input", True, False),
    ("torchvision", "googlenet"): ("transform_input", True, False),
    ("timm", "fbnetc_100"): ("bn_eps", 1e-3, 1e-5),
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    library: str
    name: str
    arguments: dict[str, Any]

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments.items())
        return f"{self.library}:{self.name}{f'({arguments})' if arguments else ''}"

    def build(self, num_classes: int) -> Any:
        """Returns the network with random weights."""
        module = _library(self.library)
        build = module.create_model if self.library == "timm" else module.models.get_model
        try:
            with warnings.catch_warnings(action="ignore"):
                return build(self.name, num_classes=num_classes, **self.arguments)
        except Exception as error:  # These libraries raise all kinds.
            raise InputError(f"{FLAG}: cannot build {self}: {first_line(error)}") from None

    def check_stated(self) -> None:
        key, pretrained, plain = UNSTATED.get((self.library, self.name), ("", None, None))
        if key and key not in self.arguments:
            raise InputError(
                f"{self} has the same tensors whatever its {key}. Give {FLAG}='{self}({key}={pretrained})' if it began "
                f"with the library's pretrained weights, and ({key}={plain}) if not."
            )


def named(text: str) -> list[Architecture]:
    """Returns one for each library that has the name."""
    spelling = SPELLING.fullmatch(text.strip())
    if not spelling:
        raise InputError(f"{FLAG} is {text!r}. Write resnet18, torchvision:resnet18 or timm:resnet18(stem_width=32).")
    library, name, call = spelling.groups("")
    arguments = _arguments(call)
    installed = [each for each in LIBRARIES if importlib.util.find_spec(each)] or LIBRARIES
    offered = {each: _names(each) for each in ([library] if library else installed)}
    found = [Architecture(each, name, arguments) for each, names in offered.items() if name in names]
    if not found:
        close = suggest(name, [each for names in offered.values() for each in names])
        advice = close if close.startswith("Did") else "Their list_models() has the names."
        raise InputError(f"{FLAG}: {name} is no model of {' or '.join(offered)}. {advice}")
    return found


def _library(name: str) -> Any:
    return import_optional(name, "timm", f"{FLAG} needs {name}")


def _names(library: str) -> list[str]:
    module = _library(library)
    return list(module.list_models() if library == "timm" else module.models.list_models(module.models))


def _arguments(call: str) -> dict[str, Any]:
    """Parses `(key=value, ...)`. It runs no code."""
    with contextlib.suppress(ValueError, SyntaxError):
        parsed = ast.parse(f"build{call or '()'}", mode="eval").body
        if isinstance(parsed, ast.Call) and isinstance(parsed.func, ast.Name) and not parsed.args:
            arguments = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in parsed.keywords}
            if all(keyword.arg and not FORBIDDEN.search(keyword.arg) for keyword in parsed.keywords):
                return arguments
    raise InputError(
        f"{FLAG} takes plain values by name, as in (img_size=384, global_pool='avg'). The weights and the number of "
        "classes are the file's."
    )
