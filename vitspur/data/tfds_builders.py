"""These TFDS builders write every dataset that training reads. They need no TensorFlow.

TFDS's `GeneratorBasedBuilder` needs it once a split passes 1000 MiB. So they use TFDS's sequential writer, which
does not, holds one image at a time, and keeps the order of the records.
"""

import functools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

from vitspur import cache, threads
from vitspur.config import READER_OPTIONS
from vitspur.data import checking, readers, tfds_layout
from vitspur.data.formats import images
from vitspur.data.records import SPLITS, Record
from vitspur.data.tfds_layout import Content
from vitspur.errors import InputError, VitspurError, first_line, suggest
from vitspur.progress import Advance, Progress, silent

log = logging.getLogger(__name__)

gcs_utils._is_gcs_disabled = True  # Else TFDS may look for a dataset of the same name in Google's bucket.

EXAMPLES_PER_SHARD = 10_000
# The builder config until it is known what the data is.
UNPREPARED = "unprepared"


class Builder(tfds.core.dataset_builder.FileReaderBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Has a builder config for each content, so that a variant or a changed file is never taken for another.

    Args:
        source: as `data.source`. `download_and_prepare` also takes it as its `manual_dir`.
        data_dir: by default that of vitspur's cache, which training reads.
        config: the name of a prepared config. Given neither it, a source nor options, the only one there is taken.
        options: the `data.` keys that say how to read the source, such as `test_colours`.
    """

    VERSION = tfds.core.Version(tfds_layout.VERSION)
    DATASET: ClassVar[str]  # as `data.name`
    HOMEPAGE: ClassVar[str | None] = None
    # Whether to store as PNG the images that TFDS's decoder would read otherwise than vitspur's does.
    NORMALISES_IMAGES: ClassVar[bool] = True

    def __init__(
        self,
        *,
        source: str | os.PathLike[str] | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        config: str | None = None,
        version: str | None = None,
        file_format: Any = "array_record",
        content: Content | None = None,
        progress: Progress = silent,
        **options: Any,
    ) -> None:
        for name in options.keys() - READER_OPTIONS.keys():
            raise InputError(f"{self.name} takes no {name}. {suggest(name, ['source', *READER_OPTIONS])}")
        _check_file_format(file_format)
        self._root = Path(data_dir).expanduser() if data_dir else tfds_layout.data_dir()
        self._wanted_version = version
        self._options = options
        self._progress = progress
        self._content = content if source is None else self._read(os.fspath(source))
        if self._content:
            config = self._content.config_name
        elif config and config not in self._prepared():
            raise InputError(f"{self.name} has no config {config} in {self._root}. {self._choices()}")
        elif not config and not options and len(self._prepared()) == 1:
            (config,) = self._prepared()
            log.warning("%s is the one dataset prepared under that name: %s.", self.name, self._description(config))
        self._open(config or UNPREPARED)

    def download_and_prepare(self, *, download_config: Any = None, file_format: Any = None, **_: Any) -> None:
        """Builds the dataset, unless it is there and intact. Downloads go to vitspur's cache."""
        _check_file_format(file_format)
        manual_dir = download_config.manual_dir if download_config else None
        if manual_dir:
            self._content = self._read(os.fspath(manual_dir))
        elif self.builder_config_name == UNPREPARED:
            if self._prepared() and not self._options:
                raise InputError(f"{self._root} has several datasets called {self.name}. {self._choices()}")
            self._content = self._read("")
        if self._content is None:
            return
        folder = self._root / self.name / self._content.config_name
        folder.parent.mkdir(parents=True, exist_ok=True)
        with cache.building(folder) as draft:
            if draft:
                self.write(draft)
        self._open(self._content.config_name)

    def write(self, config_folder: Path) -> None:
        """Writes the dataset's files, in the folder of its version below `config_folder`."""
        assert self._content
        source = self._content.source
        folder = config_folder / tfds_layout.VERSION
        folder.mkdir()
        info = self._info()
        identity = tfds.core.DatasetIdentity(
            self.name, self.version, str(folder), type(self).__module__, self.builder_config_name
        )
        info = tfds.core.DatasetInfo(
            builder=identity,
            description=info.description,
            features=info.features,
            supervised_keys=info.supervised_keys,
            homepage=self.HOMEPAGE,
        )
        splits = {split: records for split in SPLITS if (records := source.in_split(split))}
        problems: list[str] = []
        try:
            writer = tfds.core.SequentialWriter(info, EXAMPLES_PER_SHARD, file_format="array_record")
            writer.initialize_splits(list(splits))
            with self._progress("Preparing", "images", 0, len(source.records)) as advance:
                # In one call, since each call rewrites the dataset's metadata.
                writer.add_examples({split: self._examples(rows, problems, advance) for split, rows in splits.items()})
            writer.close_all()
        except RuntimeError as error:  # ArrayRecord's word for a full disk.
            raise VitspurError(
                f"Cannot write {config_folder} ({first_line(error)}). Make room there, or set VITSPUR_CACHE."
            ) from None
        checking.refuse(problems, len(source.records), "data.source")

    @functools.cached_property
    def info(self) -> tfds.core.DatasetInfo:
        """Replaces TFDS's, which could not follow a change of the config."""
        return self._info()

    def _info(self) -> tfds.core.DatasetInfo:
        """Leaves the names of the classes and attributes to the stored files, if there is no source."""
        source = self._content.source if self._content else None
        attributes = source and (source.attributes if source.has_attribute else ["none"])
        features = {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(),
            "label": tfds.features.ClassLabel(names=source and source.classes),
            "attribute": tfds.features.ClassLabel(names=attributes),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=source and source.description,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
            homepage=self.HOMEPAGE,
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        raise AssertionError("`download_and_prepare` does not come here.")

    def _open(self, config_name: str) -> None:
        self.__dict__.pop("info", None)
        config = tfds.core.BuilderConfig(name=config_name, version=self.VERSION)
        super().__init__(data_dir=self._root, config=config, version=self._wanted_version, file_format="array_record")
        self._original_state["config"] = None if config_name == UNPREPARED else config_name  # for pickling

    def _read(self, source: str) -> Content:
        return tfds_layout.scan(readers.read(self.DATASET, source, **self._options), self._progress)

    def _prepared(self) -> list[str]:
        described = (self._root / self.name).glob(f"*/{tfds_layout.VERSION}/dataset_info.json")
        return sorted(path.parents[1].name for path in described if not path.parents[1].suffix)

    def _description(self, config: str) -> str:
        return str(tfds.builder_from_directory(self._root / self.name / config / tfds_layout.VERSION).info.description)

    def _choices(self) -> str:
        listed = "".join(f"\n  {self.name}/{config}: {self._description(config)}" for config in self._prepared())
        return "Give builder_kwargs={'source': PATH}" + (f", or name one of these:{listed}" if listed else ".")

    def _examples(self, records: Sequence[Record], problems: list[str], advance: Advance) -> Iterator[dict[str, Any]]:
        for record, file in zip(records, threads.in_order(self._file_to_store, records), strict=True):
            if isinstance(file, Exception):
                problems.append(checking.problem(record, file))
            else:
                yield {"id": record.id, "image": file, "label": record.label, "attribute": record.attribute}
            advance(1)

    def _file_to_store(self, record: Record) -> bytes | Exception:
        file = checking.checked_file(record)
        if isinstance(file, bytes) and self.NORMALISES_IMAGES:
            return images.as_plain_file(file)
        return file


class VitspurWaterbirds(Builder):
    """Waterbirds (Sagawa et al. 2020), or a variant in its layout."""

    DATASET = "waterbirds"
    HOMEPAGE = "https://github.com/kohpangwei/group_DRO"


class VitspurCeleba(Builder):
    """CelebA (Liu et al. 2015): by default grey hair against gender, on the paper's split."""

    DATASET = "celeba"
    HOMEPAGE = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"
    MANUAL_DOWNLOAD_INSTRUCTIONS = "manual_dir holds img_align_celeba, or its zip, and the annotations."


class VitspurCmnist(Builder):
    """MNIST's zeros and ones (LeCun, Cortes and Burges), on backgrounds whose colour goes with the digit."""

    DATASET = "cmnist"


class VitspurDigits(Builder):
    """The quick start's digits (Alpaydin and Kaynak), on red or green."""

    DATASET = "digits"


class VitspurTable(Builder):
    """A user's own images, as their files are: a rotated photograph would be many times larger as a PNG."""

    DATASET = "table"
    NORMALISES_IMAGES = False


class VitspurWilds(Builder):
    """Camelyon17, iWildCam or FMoW, as WILDS (Koh et al. 2021) splits it."""

    DATASET = "wilds"
    HOMEPAGE = "https://wilds.stanford.edu"


class VitspurSpawrious(Builder):
    """A benchmark of Spawrious (Lynch et al. 2023)."""

    DATASET = "spawrious"
    HOMEPAGE = "https://github.com/aengusl/spawrious"


class VitspurUrbancars(Builder):
    """UrbanCars (Li et al. 2023)."""

    DATASET = "urbancars"
    HOMEPAGE = "https://github.com/facebookresearch/Whac-A-Mole"


class VitspurTfds(Builder):
    """Another TFDS dataset, with one label and one attribute."""

    DATASET = "tfds"


BUILDERS = {builder.DATASET: builder for builder in Builder.__subclasses__()}

# Every validation asks again, and a folder's name is the digest of its content.
_stored_builder = functools.lru_cache(maxsize=8)(tfds.builder_from_directory)


def read(folder: Path, split: str) -> Sequence[dict[str, Any]]:
    """Returns a split's examples with their images undecoded, for vitspur's own decoder."""
    return _stored_builder(folder).as_data_source(split, decoders={"image": tfds.decode.SkipDecoding()})


def _check_file_format(file_format: Any) -> None:
    if file_format and tfds.core.FileFormat.from_value(file_format) != tfds.core.FileFormat.ARRAY_RECORD:
        raise InputError("vitspur's datasets are stored as array_record. Read them with tfds.data_source.")
