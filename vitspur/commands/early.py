"""These checks come before a command's slow imports, so that bad input is refused at once.

Those of the data need no JAX. Those of the model and the run's folder need it, but nothing of the checks.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from vitspur import buckets
from vitspur.classifiers import naming
from vitspur.classifiers.options import ModelOptions
from vitspur.data import checking, preparation
from vitspur.data.formats import tables
from vitspur.data.records import Source
from vitspur.download import is_url
from vitspur.errors import InputError, first_few
from vitspur.progress import Progress


def for_training(config: ConfigDict, given: Collection[str], workdir: str | Path, progress: Progress) -> Source | None:
    """Returns the source, unless reading it could take long, or the run has begun and may have its own reading."""
    place = Path(config.data.source).expanduser()
    folder = buckets.locate(workdir)
    source = None
    is_new = not (buckets.is_remote(folder) or (folder / "config.json").exists())
    is_at_hand = config.data.name in ("table", "waterbirds") and not is_url(config.data.source)
    if is_new and is_at_hand and (config.data.source or config.data.name == "table"):
        if not place.is_file() or tables.is_table(place):
            source = preparation.read(config)
        if source and not all(
            os.path.exists(record.image) for record in source.records if isinstance(record.image, Path)
        ):
            checking.scanned(source.records, "data.source", progress)

    from vitspur.results.run_folder import RunFolder
    from vitspur.weights import loading, locate, pretrained
    from vitspur.weights.naming import check_image_size

    check_image_size(config.model.name, config.data.image_size)
    keep_the_runs_settings(config, given, workdir)
    RunFolder(workdir).check_settings(config)
    if config.model.weights not in ("", loading.RANDOM) and (path := locate.on_this_machine(config.model.weights)):
        pretrained.check_size(path, path.stat().st_size)
    return source


def keep_the_runs_settings(config: ConfigDict, given: Collection[str], workdir: str | Path) -> None:
    """Changes `config` where the folder's run began under other defaults. `given` has the keys of the flags."""
    from vitspur.results import kept
    from vitspur.results.run_folder import RunFolder

    kept.keep(RunFolder(workdir).stored_config(), config, given)


def for_a_finished_run(workdir: str) -> None:
    from vitspur.results.run_folder import RunFolder

    RunFolder(workdir).finished()


def for_predicting(model: str, options: ModelOptions, inputs: Sequence[Path]) -> None:
    naming.check(model, options)
    if missing := [str(path) for path in inputs if not path.exists()]:
        raise InputError(f"There is no such image or folder: {first_few(missing)}")
