"""An audit tells a published dataset by its layout, as its folders would else be taken for classes."""

from pathlib import Path

from vitspur.data.datasets import spawrious, urbancars, wilds
from vitspur.data.formats import folders


def name_of(source: str) -> str:
    """Returns the `data.name` of a folder or a table, or nothing."""
    path = Path(source).expanduser()
    while path.is_dir() and len(children := folders.children(path)) == 1 and not spawrious.is_its_folder(path):
        if not children[0].is_dir() or children[0].is_symlink():
            break
        path = children[0]
    if wilds.layout_of(path) or any(wilds.layout_of(path / layout.table) for layout in wilds.LAYOUTS):
        return "wilds"
    if spawrious.is_its_folder(path):
        return "spawrious"
    return "urbancars" if (path / urbancars.SKEWED).is_dir() and (path / urbancars.BALANCED).is_dir() else ""
