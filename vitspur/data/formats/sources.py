"""A source of the user's own is listed here, whatever its layout."""

import collections
import logging
from pathlib import Path
from unicodedata import normalize

from vitspur.data.formats import (
    attributes,
    class_folders,
    folders,
    label_files,
    layouts,
    path_table,
    split_lists,
    split_names,
)
from vitspur.data.formats.catalogues import filling
from vitspur.data.formats.columns import NO_COLUMN
from vitspur.data.formats.layouts import Layout
from vitspur.data.formats.listing import Listing
from vitspur.data.formats.request import Request
from vitspur.errors import InputError, first_few

log = logging.getLogger(__name__)

# As `data.attribute_column`, for folders: the level below the classes.
SUBFOLDER = "subfolder"
# The settings for tables that mean something for folders too.
FOR_FOLDERS = (
    ("attribute_column", SUBFOLDER),
    *((f"{role}_column", NO_COLUMN) for role in ("attribute", "unit", "split")),
)


def fill(listing: Listing, source: str, request: Request) -> None:
    layout = _layout(source, request)
    named = request.named
    if layout.catalogue:
        filling.fill(listing, layout.catalogue, request)
        return
    if layout.tables:
        images = Path(request.image_folder).expanduser() if request.image_folder else None
        unit_column = request.unit_column or (NO_COLUMN if request.lenient else "")
        path_table.fill(listing, layout, images, unit_column, request.keep, request.labels is not None)
    else:
        _refuse_table_settings(source, request)
        _fill_from_folders(listing, layout, request)
    if named["split"] == NO_COLUMN and not layout.tables:
        listing.entries = [entry._replace(split="train", split_name="") for entry in listing.entries]
    if not layout.index:
        return
    has_splits = listing.has_split_column or {entry.split for entry in listing.entries} != {"train"}
    if named["split"] != NO_COLUMN and not has_splits:
        _take_other_splits(listing, layout, request.lenient)
    if not request.lenient:
        listing.keep_splits_apart()
    if layout.searched or not layout.tables:
        listing.warnings += _left_out(listing, layout)


def _layout(source: str, request: Request) -> Layout:
    named = request.named
    attribute = request.named["attribute"]
    if not request.infer_layout:
        single_column = attribute if attribute.isidentifier() else ""
        return layouts.literal(source, named, path_table.required_columns(named | {"attribute": single_column}))
    return layouts.infer(source, request)


def _refuse_table_settings(source: str, request: Request) -> None:
    settings = {f"{role}_column": name for role, name in request.named.items()}
    settings |= {"unit_column": request.unit_column, "image_folder": request.image_folder, "keep": request.keep}
    for key, value in settings.items():
        if value and (key, value) not in FOR_FOLDERS:
            raise InputError(f"data.{key} is set, but {source} holds no table with such columns. Name the CSV itself.")


def _fill_from_folders(listing: Listing, layout: Layout, request: Request) -> None:
    by_subfolder = {SUBFOLDER: True, NO_COLUMN: False}.get(request.named["attribute"])
    if index := layout.index:
        if not request.lenient:
            label_files.refuse_unread(index)
        folders.warn_of_others([path for path in index.files if not (folders.is_image(path) or path in layout.lists)])
        subfolders = class_folders.fill(listing, layout.root, index.images, by_subfolder, request.needs_training)
        if by_subfolder is None and not request.lenient:
            class_folders.refuse_two_levels(listing.entries, subfolders)
    else:
        listing.entries = class_folders.read(layout.root, bool(by_subfolder), request.needs_training)
        listing.reading = "folders, by their names alone"
    # macOS stores é as e and an accent.
    listing.entries = [
        entry._replace(label=normalize("NFC", entry.label), cells={SUBFOLDER: normalize("NFC", entry.attribute)})
        for entry in listing.entries
    ]
    groups = {(entry.label, entry.attribute) for entry in listing.entries if entry.attribute}
    listing.attributes = {SUBFOLDER: [attributes.Part(SUBFOLDER, bins=0)]} if groups else {}
    if groups and len({value for _, value in groups}) == len(groups):
        listing.warnings.append(
            "No two classes have a subfolder of the same name, so the groups cannot show a shortcut. Name them alike."
        )


def _take_other_splits(listing: Listing, layout: Layout, lenient: bool) -> None:
    """Takes the splits of lists, or else those that the images' paths show."""
    assert layout.index
    if layout.lists and not any(layout.tables.values()):
        split_lists.apply(listing, layout.lists, layout.index, by_folders=not layout.tables)
        listing.reading += f", splits from {first_few([path.name for path in layout.lists])}"
        return
    shown = split_names.in_paths([str(entry.image) for entry in listing.entries], lenient)
    if not any(shown):  # The paths may be those of another machine.
        shown = split_names.in_paths([entry.id.replace("\\", "/") for entry in listing.entries], lenient)
    if any(shown):
        listing.entries = [
            entry._replace(split=split_names.of(name) or "train", split_name=name)
            for entry, name in zip(listing.entries, shown, strict=True)
        ]
        listing.reading += ", splits from the images' paths"
        if "" in shown:
            listing.warnings.append(f"{shown.count(''):,} paths show no split, so those images are for training.")


def _left_out(listing: Listing, layout: Layout) -> list[str]:
    assert layout.index
    index = layout.index
    warnings = []  # A report shows them, so only the log names files.
    listed = {entry.image for entry in listing.entries}
    if masks := sorted(index.masks - listed):
        log.info("Masks such as %s are left out.", masks[0].relative_to(index.root).as_posix())
        warnings.append(f"{len(masks):,} files are masks of other images, so they are left out.")
    unlisted = collections.Counter(
        path.relative_to(index.root).parent.as_posix() for path in index.images if path not in listed
    )
    if layout.tables and unlisted.total() > len(listing.skipped):
        places = first_few([f"{count:,} in {folder}/" for folder, count in unlisted.most_common()], 3)
        log.info("The images that no table lists are %s.", places)
        count = unlisted.total() - len(listing.skipped)
        warnings.append(f"No table gives a label to {count:,} images, so they are left out.")
    return warnings
