"""An audit reads its data here, before the slow imports. `examining` then takes it through the pipeline."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitspur import files
from vitspur.audits import rows, settings
from vitspur.audits.request import Request
from vitspur.classifiers import naming
from vitspur.data.formats import tables
from vitspur.display import notebook
from vitspur.errors import InputError, explaining_out_of_memory
from vitspur.progress import Progress, silent
from vitspur.results import audit_folder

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
        return self.workdir / audit_folder.REPORT

    def __repr__(self) -> str:
        return f"<Audit, {self.verdict}: {self.results['finding']}>"

    def _repr_html_(self) -> str:
        return notebook.framed(self.page, "vitspur audit")


@dataclasses.dataclass(frozen=True, repr=False)
class Repair(Audit):
    """Is the audit of the repaired model, or of the model as it came if there is no `output`."""

    output: Path | None  # the folder of the repaired model, or of the training data for a model that has no head
    model: Any = None  # the repaired copy of a `torch.nn.Module`

    def __repr__(self) -> str:
        return f"<Repair, in {self.output}: {self.verdict}>" if self.output else "<Repair: nothing is clearly better>"


@dataclasses.dataclass(frozen=True, repr=False)
class MultiLabelAudit(Audit):
    labels: Mapping[str, Audit]  # of those that could be audited


def run(request: Request, changes: Mapping[str, Any], progress: Progress = silent) -> Audit:
    """`changes` has values by config key."""
    with tables.each_read_once():
        config = settings.config_for(request.data, changes, request.fits_a_head)
        if request.model_path:
            naming.check(request.model_path, request.options)
        if request.workdir:
            audit_folder.checked(request.workdir, settings.inputs(request, config), request.outputs)
        if request.output:
            _check_output(request)
        is_multi_label = request.options.multi_label or naming.states_several_labels(request.model_path)
        audited = None if is_multi_label else rows.read(config, not request.predictions, request.fits_a_head)
    # Else JAX takes three quarters of a GPU at its first use, and starves a model that another library runs there.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from vitspur.audits import examining, labels, subjects

    with explaining_out_of_memory(TO_SAVE_MEMORY):
        opened = subjects.open_files(request, config, progress)
        if opened.model:  # A model from the hub tells only now.
            is_multi_label = opened.model.card.is_multi_label
        if is_multi_label:
            labelled = labels.read(request, config, changes, opened, progress)
            if not config.eval.positive_class:
                whole, parts = labels.every(labelled)
                return MultiLabelAudit(*whole, {label: Audit(*part) for label, part in parts.items()})
            subject = labels.one(labelled, config.eval.positive_class)
        else:
            audited = audited or rows.read(config, not request.predictions, request.fits_a_head)
            subject = examining.open_subject(request, config, changes, audited, opened, progress)
        if not request.output:
            return Audit(*examining.audit(subject))
        from vitspur.audits import repairing  # An audit need not wait for the optimiser and the writers.

        done = repairing.repair(subject)
    if "repaired" in done.results and not done.results["repaired"]["output"]:
        return Repair(*done, None)
    output = Path(request.output).expanduser()
    return Repair(*done, output, repairing.module(subject, output))


def _check_output(request: Request) -> None:
    if "://" in request.output:
        raise InputError(f"--output: a repair is written to this machine, not to {request.output}. Name a folder.")
    output = Path(request.output).expanduser()
    files.check_empty(output)
    workdir = Path(request.workdir or request.default_workdir).expanduser().resolve()
    places = (workdir / name for name in request.outputs)
    if workdir.is_relative_to(output.resolve()) or any(map(output.resolve().is_relative_to, places)):
        raise InputError(f"--output and --workdir would both write to {output}. Name two folders, side by side.")
