"""A source is a catalogue if it is a file of one of the formats, or a folder of them."""

from collections.abc import Sequence
from pathlib import Path

from vitspur.data.formats import tables
from vitspur.data.formats.catalogues import annotations, arrays, coco, cvat, parquet, webdataset
from vitspur.data.formats.catalogues.base import Catalogue
from vitspur.data.formats.image_index import ImageIndex
from vitspur.errors import InputError, first_few


def of_a_file(path: Path, image_column: str, images: ImageIndex | None) -> Catalogue | None:
    """`images` are where the user says that they are. By default they lie beside the file, or beside its folder."""
    folder = path.parent
    if images is None:
        is_apart = folder.absolute().name.lower() == "annotations"
        images = ImageIndex(folder.absolute().parent if is_apart else folder)
    return of_containers([path], folder, image_column) or of_annotations([path], folder, images)


def of_containers(paths: Sequence[Path], root: Path, image_column: str) -> Catalogue | None:
    """Returns the catalogue of the files that hold their images, if there are any."""
    parquets = [path for path in paths if path.suffix.lower() in tables.PARQUET]
    tars = [path for path in paths if webdataset.SHARD.fullmatch(path.name)]
    archives = [path for path in paths if path.suffix.lower() == ".npz"]
    parquets = list(filter(parquet.holds_images, parquets))
    # One is enough: a shard that is damaged, or has no labels, must not be passed over.
    shards = tars if any(map(webdataset.is_shard, tars)) else []
    datasets = [*parquets[:1], *shards[:1], *archives]
    if len(datasets) > 1:
        listed = first_few([str(path) for path in datasets])
        raise InputError(f"data.source holds several datasets ({listed}). Name the one you mean.")
    if parquets:
        return parquet.read(parquets, root, image_column)
    if shards:
        return webdataset.read(shards, root, image_column)
    return arrays.read(archives[0]) if archives else None


def of_annotations(paths: Sequence[Path], root: Path, images: ImageIndex) -> Catalogue | None:
    by_format = {kind: found for kind in (coco, cvat) if (found := list(filter(kind.recognises, paths)))}
    if len(by_format) > 1:
        listed = first_few([str(found[0]) for found in by_format.values()])
        raise InputError(f"data.source holds annotations in two formats ({listed}). Name one.")
    for kind, found in by_format.items():
        return annotations.catalogue(kind.TITLE, {path: kind.read(path) for path in found}, root, images)
    return None
