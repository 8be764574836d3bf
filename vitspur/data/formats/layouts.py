"""A source's layout says which of its files hold the labels and the splits. What is ambiguous is refused."""

import dataclasses
import logging
import re
from collections.abc import Collection
from pathlib import Path

from vitspur.data.formats import columns, folders, label_sets, split_lists, split_names, tables
from vitspur.data.formats.catalogues import finding, parquet
from vitspur.data.formats.catalogues.base import Catalogue
from vitspur.data.formats.columns import Sample
from vitspur.data.formats.image_index import ImageIndex
from vitspur.data.formats.request import Request
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

MAX_DEPTH = 4  # of a label file, below the source
DOCUMENTS = (".json", ".xml")
NO_LABELS = re.compile(
    r"submission|licen[cs]e|readme|credit|attribution|copyright|checksum|md5|sha\d|prediction", re.IGNORECASE
)
BY_FOLDERS = "To go by the folders' names alone, set data.infer_layout=False."


@dataclasses.dataclass(frozen=True)
class Layout:
    root: Path
    tables: dict[Path, str]  # with the split of each, or nothing. Without any, the folders are the classes.
    named: dict[str, str]  # the columns, by role
    index: ImageIndex | None = None  # of the images, unless names are to be taken literally
    lists: dict[Path, str] = dataclasses.field(default_factory=dict)  # of images, with the split of each
    searched: bool = False  # whether the tables were found in a folder
    catalogue: Catalogue | None = None  # in place of tables or folders


def literal(source: str, named: dict[str, str], required: list[str]) -> Layout:
    folder, table = locate(source, "data.source", required, tables.CSV)
    return Layout(folder, {table: ""} if table else {}, named)


def locate(
    source: str, key: str, required: list[str], kinds: Collection[str] = tables.SUFFIXES
) -> tuple[Path, Path | None]:
    """Returns the folder that `source` stands for, and its table: `source` itself, or the one at the folder's top."""
    folder, table = _folder_or_table(source, key)
    if table:
        return folder, table
    candidates = [file for file in _at_the_top(folder) if file.suffix.lower() in kinds or kinds is tables.SUFFIXES]
    candidates = [file for file in candidates if tables.has_columns(file, required)]
    if len(candidates) > 1:
        raise _several(key, candidates)
    if candidates:
        log.info("Reading %s.", candidates[0])
    return folder, candidates[0] if candidates else None


def infer(source: str, request: Request) -> Layout:
    named = request.named
    given = ImageIndex(Path(request.image_folder).expanduser(), request.lenient) if request.image_folder else None
    file = Path(source).expanduser()
    # A stored run keeps its reading, and no earlier one was of a catalogue.
    if file.is_file() and not request.lenient and (catalogue := finding.of_a_file(file, named["path"], given)):
        return Layout(file.parent, {}, named, catalogue=catalogue)
    folder, table = _folder_or_table(source, "data.source")
    own_index = ImageIndex(folder, request.lenient)
    index = given or own_index
    searchable = index if index.root.is_dir() and (request.needs_images or not table) else None
    if table:
        _warn_of_other_splits(table)
        by_role = _named_columns(Sample(table, named), request, searchable)
        return Layout(folder, {table: ""}, by_role, searchable or _Nowhere(folder))

    plain = [named["path"] or "path", named["label"] or "label"]
    candidates = [
        file
        for file in _at_the_top(folder)
        if tables.has_columns(file, plain) and "submission" not in file.name and not _holds_images(file, request)
    ]
    may_be_packed = not (candidates or given or own_index.images)
    if may_be_packed and (catalogue := finding.of_containers(own_index.files, folder, named["path"])):
        return Layout(folder, {}, named, catalogue=catalogue)
    candidates = candidates or _beside_the_images(folder, own_index)
    samples = {path: _sample(path, named) for path in candidates if tables.is_table(path)}
    roles = {path: _named_columns(sample, request, searchable) for path, sample in samples.items()}
    labelled = [path for path, by_role in roles.items() if _is_label_file(samples[path], by_role)]
    documents = [] if labelled or request.lenient else _documents(folder, own_index)
    if catalogue := finding.of_annotations(documents, folder, index):
        return Layout(folder, {}, named, catalogue=catalogue)
    others = [path for path in candidates if path not in labelled and not _is_about_results(samples.get(path))]
    mentioning = split_lists.naming_images(others, index) if searchable else []
    lists = {path: split for path in mentioning if (split := _split_in_name(path))}
    if labelled:
        splits = _splits_of(labelled, folder)
        by_role = roles[labelled[0]]
        if differing := [path for path in labelled if not _same_columns(roles[path], by_role)]:
            raise InputError(
                f"data.source: {labelled[0]} and {differing[0]} have different columns. Make them alike, or name one."
            )
        return Layout(
            folder, splits, by_role, searchable or _Nowhere(folder), lists if len(labelled) == 1 else {}, searched=True
        )
    says_more = [path for path in lists if path in samples and _has_other_columns(samples[path], roles[path])]
    _refuse_unread([path for path in mentioning if path not in lists or path in says_more], others, samples)
    return Layout(folder, {}, named, own_index, lists)


def _holds_images(table: Path, request: Request) -> bool:
    return not request.lenient and parquet.holds_images(table)


def _documents(folder: Path, index: ImageIndex) -> list[Path]:
    """Returns the JSON and XML files, less those of single images."""
    stems = {name for path in index.images for name in (path.stem, path.name)}
    documents = [path for path in index.files if path.suffix.lower() in DOCUMENTS and path.stem not in stems]
    return [path for path in documents if len(path.relative_to(folder).parents) <= MAX_DEPTH]


class _Nowhere(ImageIndex):
    """Finds no image, for a source whose images are not needed or whose folder is not there."""

    files: list[Path] = []  # noqa: RUF012


def _folder_or_table(source: str, key: str) -> tuple[Path, Path | None]:
    path = Path(source).expanduser()
    tables.refuse_workbook(path, key)  # Else it would be unpacked, being a zip.
    return (path.parent, path) if tables.is_table(path) else (folders.as_folder(source, key), None)


def _at_the_top(folder: Path) -> list[Path]:
    """Returns the tables below the single folders in which archives wrap their content."""
    while len(children := folders.children(folder)) == 1 and children[0].is_dir() and not children[0].is_symlink():
        folder = children[0]
    return [child for child in children if not folders.is_image(child) and tables.is_table(child)]


def _beside_the_images(folder: Path, index: ImageIndex) -> list[Path]:
    """Returns the files that may hold labels, less those of single images."""
    stems = {path.stem for path in index.images}
    paths = []
    for path in index.files:
        is_table = not folders.is_image(path) and tables.kind(path) in (*tables.SUFFIXES, *tables.OTHER_TABLES, ".lst")
        if is_table and path.stem not in stems and not NO_LABELS.search(path.name):
            above = path.relative_to(folder).parents
            if len(above) <= MAX_DEPTH:
                paths.append(path)
    return paths


def _sample(path: Path, named: dict[str, str]) -> Sample:
    try:
        return Sample(path, named)
    except InputError as error:
        if tables.kind(path) == ".txt" and not tables.has_columns(path, ["label"]):  # Any notes may have that suffix.
            return Sample(path, named, empty=True)
        raise InputError(f"{error} If it holds no labels, set data.infer_layout=False.") from None


def _named_columns(sample: Sample, request: Request, index: ImageIndex | None) -> dict[str, str]:
    """Returns the columns by role. A role stays empty if it has its usual name, or if no column can be told."""
    named = request.named
    by_role = dict(named)
    taken = {*request.taken, "attribute", "split", *map(tables.heading, named.values())}
    by_role["path"] = named["path"] or sample.path_column(index)
    if "image" in sample.nested and not by_role["path"]:
        raise InputError(
            f"data.source: {sample.path} holds records or lists as its images. Name a Parquet file of encoded images "
            "itself, or save them as files, with a table of their names."
        )
    if tables.heading(by_role["path"]) in sample.cells:
        path_column = tables.heading(by_role["path"])
        if request.labels is None:
            by_role["label"] = named["label"] or sample.label_column(path_column, taken)
        else:
            by_role["label"] = named["label"] or sample.columns_of_labels(path_column, taken, request.labels)
        if not (named["split"] or "split" in sample.cells):
            by_role["split"] = sample.split_column({*taken, by_role["path"], *by_role["label"].split(",")})
    return {role: "" if name == role and not named[role] else name for role, name in by_role.items()}


def _is_label_file(sample: Sample, by_role: dict[str, str]) -> bool:
    label = by_role["label"] or "label"
    has_label = (
        label == columns.FOLDER
        or tables.heading(label) in (*sample.cells, *sample.nested)
        or all(tables.heading(column) in sample.cells for column in label.split(","))
    )
    return has_label and tables.heading(by_role["path"] or "path") in sample.cells


def _has_other_columns(sample: Sample, by_role: dict[str, str]) -> bool:
    """Tells a table from a list, whose first line is no header but names an image like the rest."""
    heading = tables.heading(by_role["path"] or "path")
    return heading in sample.cells and len(sample.cells) > 1 and not heading.endswith(folders.IMAGE_SUFFIXES)


def _is_about_results(sample: Sample | None) -> bool:
    return bool(sample and ("prediction" in sample.cells or {"first", "second"} <= sample.cells.keys()))


def _same_columns(first: dict[str, str], second: dict[str, str]) -> bool:
    return first["path"] == second["path"] and set(first["label"].split(",")) == set(second["label"].split(","))


def _splits_of(paths: list[Path], folder: Path) -> dict[Path, str]:
    """Returns each table's split, by its name or else by its folder's. Two in one folder must differ in it."""
    by_name = {path: _split_in_name(path) for path in paths}
    by_folder = {
        path: next(filter(None, map(split_names.of, path.relative_to(folder).parent.parts[::-1])), "") for path in paths
    }
    splits = {path: by_name[path] or by_folder[path] for path in paths}
    places = {(path.parent, splits[path], *re.findall(r"-\d+-of-\d+", path.name)) for path in paths}
    if len(paths) == 1:
        return {paths[0]: "train" if splits[paths[0]] == "train" else ""}
    is_nested = any(table.parent in other.parent.parents for table in paths for other in paths if not splits[table])
    if len(places) < len(paths) or len({bool(split) for split in splits.values()}) > 1 or is_nested:
        raise _several("data.source", paths)
    return splits


def _several(key: str, paths: list[Path]) -> InputError:
    return InputError(f"{key} holds several tables ({first_few([str(path) for path in paths])}). Name one.")


def _refuse_unread(mentioning: list[Path], others: list[Path], samples: dict[Path, Sample]) -> None:
    for path in mentioning:
        names = list(samples[path].cells) if path in samples else []
        has = f" Its columns are {first_few(names, 12)}." if names else ""
        raise InputError(
            f"data.source: {path} names the images, but none of its columns is clearly the label.{has} Set "
            f"data.label_column to one, to one for each class (cat,dog), or to `{columns.FOLDER}`; and "
            f"data.path_column if need be. A list needs a header for that. {label_sets.IF_SEVERAL} {BY_FOLDERS}"
        )
    for path in others:
        is_unread = path.suffix.lower() in set(tables.OTHER_TABLES) - {".json"}
        if is_unread and re.search("label|meta|anno|split|train|test", path.name.lower()):
            raise InputError(
                f"data.source: {path} may hold labels or splits, in a format that vitspur does not read. "
                f"Save it as CSV. {BY_FOLDERS}"
            )


def _warn_of_other_splits(table: Path) -> None:
    table = table.absolute()
    by_name = _split_in_name(table)
    if (by_name or split_names.of(table.parent.name)) != "train":
        return
    named = table if by_name else table.parent
    of_its_kind = filter(tables.is_table if by_name else Path.is_dir, folders.children(named.parent))
    if beside := [path.name for path in of_its_kind if _split_in_name(path) not in ("", "train")]:
        log.warning(f"{first_few(beside)} beside {named} will not be read. To use it, name the folder {named.parent}.")


def _split_in_name(path: Path) -> str:
    return split_names.of(path.name.partition(".")[0])
