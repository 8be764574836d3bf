"""An audit reads its data here, before the slow imports. `examining` then takes it through the pipeline."""

import dataclasses
import html
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vitspur.audits import rows, settings
from vitspur.audits.request import Request
from vitspur.classifiers import naming
from vitspur.data.formats import tables
from vitspur.errors import explaining_out_of_memory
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
        # A frame keeps the page's styles from the notebook's.
        style = "width: 100%; height: 52rem; border: 1px solid #ddd"
        return f'<iframe sandbox title="vitspur audit" style="{style}" srcdoc="{html.escape(self.page)}"></iframe>'


def run(request: Request, changes: Mapping[str, Any], progress: Progress = silent) -> Audit:
    """`changes` has values by config key."""
    with tables.each_read_once():
        config = settings.config_for(request.data, changes, request.fits_a_head)
        naming.check(request.model_path)
        if request.workdir:
            audit_folder.checked(request.workdir, settings.inputs(request, config))
        audited = rows.read(config, needs_images=not request.predictions, fits_a_head=request.fits_a_head)
    # Else JAX takes three quarters of a GPU at its first use, and starves a model that another library runs there.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    from vitspur.audits import examining

    with explaining_out_of_memory(TO_SAVE_MEMORY):
        return Audit(*examining.examine(request, config, audited, progress))
