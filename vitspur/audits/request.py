"""A request holds what the user asked of an audit, beside its config keys."""

import dataclasses
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.errors import InputError
from vitspur.results import audit_folder
from vitspur.shorthands import AUDIT_NAMES

# Data of such a name goes by its folder too.
COMMON_NAMES = ("metadata", "table", "data", "labels", "index", "test", "val", "train", "images", "annotations")


@dataclasses.dataclass(frozen=True)
class Request:
    data: str
    model: ModelLike | None
    predictions: str
    options: ModelOptions
    workdir: str | Path | None
    quick: bool
    training_data: str = ""  # the folder to write it to, if any
    review: str = ""
    output: str = ""  # a repair's folder. An audit has none.
    tune: int = 0  # blocks

    def __post_init__(self) -> None:
        if self.model is not None and self.predictions:
            raise InputError("Give a model or its predictions, not both.")
        for name in self.options.flags:
            if self.model is None and name != "multi_label" and not (self.predictions and name == "class_map"):
                raise InputError(f"--{name.replace('_', '-')} describes a model, and none was given.")
        if self.output and self.fits_a_head:
            raise InputError("A repair needs a model or its predictions: give --model or --predictions.")
        if self.tune < 0:
            raise InputError(f"--tune takes a number of blocks, such as 2, and not {self.tune}.")
        if self.training_data and (self.quick or self.predictions):
            raise InputError(
                "--write-training-data rests on interventions, so it goes with neither --quick nor --predictions."
            )

    @property
    def fits_a_head(self) -> bool:
        return self.model is None and not self.predictions

    @property
    def model_path(self) -> str:
        """Returns nothing for a function."""
        return "" if self.model is None or callable(self.model) else os.fspath(self.model)

    @property
    def default_workdir(self) -> Path:
        data = Path(self.data).expanduser().resolve()
        model = self.model_path or self.predictions or getattr(self.model, "__name__", "")
        parts = [data.name.removesuffix(data.suffix), Path(model).name]
        if data.stem.lower() in COMMON_NAMES:
            parts.insert(0, data.parent.name)
        return Path("repairs" if self.output else "audits", re.sub(r"[^\w.-]+", "_", "_".join(filter(None, parts))))

    @property
    def outputs(self) -> Sequence[str]:
        """Returns the names in the workdir that it may write."""
        return audit_folder.OF_A_REPAIR if self.output else audit_folder.OUTPUTS

    def describe(self) -> dict[str, Any]:
        """Returns what the audit's config says of the model."""
        subject = {"model": self.model_path or None, "predictions": self.predictions or None}
        further = {"review": self.review, "output": self.output, "tune": self.tune}
        return {
            **subject,
            "quick": self.quick,
            **self.options.flags,
            **{key: value for key, value in further.items() if value},
        }

    def flags(self, changes: Mapping[str, Any], shown: Callable[[str, str], str] = lambda key, text: text) -> list[str]:
        """Returns the flags that name the same model and data again. `shown` may shorten a value, by its key."""
        model = "FILE.py:NAME" if callable(self.model) else self.model_path
        texts = {name: value for name, value in self.options.flags.items() if isinstance(value, str)}
        values = {"model": model, "predictions": self.predictions, **texts}
        flags = [f"--{name.replace('_', '-')}={shown(name, text)}" for name, text in values.items() if text]
        flags += ["--multi-label"] if self.options.multi_label else []
        flags.append(f"--data={shown('data.source', self.data)}")
        names = {key: name.replace("_", "-") for name, key in AUDIT_NAMES.items()}
        for key, value in changes.items():
            text = ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
            flags.append(f"--{names.get(key, f'config.{key}')}={shown(key, text)}")
        return flags
