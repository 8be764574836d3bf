"""A request holds what the user asked of an audit, beside its config keys."""

import dataclasses
import os
import re
from pathlib import Path
from typing import Any

from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.errors import InputError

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
    training_data: str  # the folder to write it to, if any

    def __post_init__(self) -> None:
        if self.model is not None and self.predictions:
            raise InputError("Give a model or its predictions, not both.")
        for name in self._given_options:
            if self.model is None and not (self.predictions and name == "class_map"):
                raise InputError(f"--{name.replace('_', '-')} describes a model, and none was given.")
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
        return Path("audits", re.sub(r"[^\w.-]+", "_", "_".join(filter(None, parts))))

    def describe(self) -> dict[str, Any]:
        """Returns what the audit's config says of the model."""
        subject = {"model": self.model_path or None, "predictions": self.predictions or None}
        return {**subject, "quick": self.quick, **self._given_options}

    @property
    def _given_options(self) -> dict[str, str]:
        return {name: value for name, value in dataclasses.asdict(self.options).items() if value}
