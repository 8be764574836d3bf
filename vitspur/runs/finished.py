"""`vitspur.train` returns a finished run."""

import dataclasses
from typing import Any

from vitspur.buckets import Location
from vitspur.display import notebook
from vitspur.results.run_folder import RunFolder


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    """Holds `results.json`, and the folder that it is in. A notebook shows it as its report."""

    results: dict[str, Any]
    workdir: Location

    @property
    def report(self) -> Location:
        return RunFolder(self.workdir).report

    def __fspath__(self) -> str:
        """Lets a run stand for its folder, as in `vitspur.audit(run, data)`."""
        return str(self.workdir)

    def __repr__(self) -> str:
        scores = [
            f"{split}: average {result['average']:.1%}, worst group {result['worst_group']:.1%}"
            for split, result in self.results["splits"].items()
        ]
        return f"<Run in {self.workdir}; {'; '.join(scores)}>"

    def _repr_html_(self) -> str:
        return notebook.framed(self.report.read_bytes().decode(), "vitspur run")
