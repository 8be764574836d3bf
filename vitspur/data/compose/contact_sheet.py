"""The contact sheet is one picture with samples of everything that was composed."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont, ImageOps

from vitspur.data.formats import images

COLUMNS = 10
CELL = 128
GAP = 4
LABEL_WIDTH = 170


def draw(rows: Mapping[str, Sequence[Path]]) -> Image.Image:
    pitch = CELL + GAP
    sheet = Image.new("RGB", (LABEL_WIDTH + COLUMNS * pitch, GAP + len(rows) * pitch), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(16)
    for row, (label, paths) in enumerate(rows.items()):
        top = GAP + row * pitch
        pen.text((2 * GAP, top + CELL // 2), label, "black", font, anchor="lm")
        for column, path in enumerate(paths):
            cell = ImageOps.pad(images.decode(path), (CELL, CELL), color="white")
            sheet.paste(cell, (LABEL_WIDTH + column * pitch, top))
    return sheet
