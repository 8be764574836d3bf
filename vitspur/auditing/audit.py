"""An audit reads the data, opens the model, runs the evaluators and writes: an experiment without its training."""

import dataclasses
import html
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitspur.auditing import folder, rows, settings
from vitspur.classifiers import naming
from vitspur.classifiers.options import ModelLike, ModelOptions
from vitspur.errors import InputError, explaining_out_of_memory
from vitspur.progress import Progress, silent

# Data of such a name goes by its folder too.
COMMON_NAMES = ("metadata", "table", "data", "labels", "index", "test", "val", "train", "images", "annotations")
TO_SAVE_MEMORY = "Run it with a smaller --config.eval.batch_size, or keep JAX on the CPU with JAX_PLATFORMS=cpu."


@dataclasses.dataclass(frozen=True, repr=False)
class Audit:
    """Holds `results.json`, and the folder that it is in. A notebook shows it as its report."""

    results: dict[str, Any]
    workdir: Path
    page: str

    @property
    def verdict(self) -> str:
        return str(self.results["verdict"])

    @property
    def report(self) -> Path:
        return self.workdir / folder.REPORT

    def __repr__(self) -> str:
        return f"<Audit, {self.verdict}: {self.results['finding']}>"

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles from the notebook's.
        style = "width: 100%; height: 52rem; border: 1px solid #ddd"
        return f'<iframe sandbox title="vitspur audit" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def run(
    model: ModelLike | None,
    data: str,
    predictions: str,
    workdir: str | Path | None,
    quick: bool,
    changes: Mapping[str, Any],
    options: ModelOptions,
    progress: Progress = silent,
    write_training_data: str = "",
) -> Audit:
    _check_wishes(model, predictions, options)
    if write_training_data and (quick or predictions):
        raise InputError(
            "--write-training-data rests on interventions, so it goes with neither --quick nor --predictions."
        )
    fits_a_head = model is None and not predictions
    config = settings.config_for(data, changes, fits_a_head)
    model_text = "" if model is None or callable(model) else os.fspath(model)
    naming.check(model_text)
    inputs = [data, predictions, model_text, config.data.pairs, config.data.ood, config.data.masks]
    name = _default_folder(data, model_text or predictions or getattr(model, "__name__", ""))
    path = folder.checked(workdir, inputs) if workdir else None

    audited = rows.read(config, needs_images=not predictions, fits_a_head=fits_a_head)
    # Else JAX takes three quarters of a GPU at its first use, and starves a model that another library runs there.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from vitspur.auditing import examining  # Not above, so that bad data is refused without waiting for JAX.

    wishes = examining.Wishes(model, predictions, quick, options, write_training_data, path, name, inputs)
    with explaining_out_of_memory(TO_SAVE_MEMORY):
        return Audit(*examining.examine(wishes, config, audited, progress))


def _check_wishes(model: ModelLike | None, predictions: str, options: ModelOptions) -> None:
    if model is not None and predictions:
        raise InputError("Give a model or its predictions, not both.")
    for name, value in dataclasses.asdict(options).items():
        if value and model is None and not (predictions and name == "class_map"):
            raise InputError(f"--{name.replace('_', '-')} describes a model, and none was given.")


def _default_folder(data: str, model: str) -> Path:
    path = Path(data).expanduser().resolve()
    parts = [path.name.removesuffix(path.suffix), Path(model).name]
    if path.stem.lower() in COMMON_NAMES:
        parts.insert(0, path.parent.name)
    return Path("audits", re.sub(r"[^\w.-]+", "_", "_".join(filter(None, parts))))
