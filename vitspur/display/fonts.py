"""matplotlib's own font lacks Chinese, Japanese and other scripts, which it would draw as boxes."""

import contextlib
import functools
import logging

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

log = logging.getLogger(__name__)

DEFAULT = "DejaVu Sans"
_fallbacks: dict[str, None] = {}  # the families that `legible` has relied on, in order


def legible(text: str) -> str:
    """Returns the text with its code point in place of any character that no font on this machine has."""
    if text.isascii():
        return text
    return "".join(letter if _family_with(letter) else f"U+{ord(letter):04X} " for letter in text).rstrip()


def use_fallbacks(figure: Figure) -> None:
    for text in figure.findobj(Text):
        text.set_text(legible(text.get_text()))
    for text in figure.findobj(Text) if _fallbacks else ():
        text.set_fontfamily([DEFAULT, *_fallbacks])


@functools.cache
def _family_with(letter: str) -> str:
    if letter.isascii() or _has(DEFAULT, letter):
        return DEFAULT
    for family in (*_fallbacks, *_installed()):
        if _has(family, letter):
            _fallbacks[family] = None
            return family
    _say_that_a_font_is_missing()
    return ""


@functools.cache
def _installed() -> list[str]:
    """Returns the families, those without serifs first. The Last Resort font has only boxes."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    for path in set(font_manager.findSystemFonts()) - listed:  # matplotlib lists them only once, when it first runs.
        with contextlib.suppress(OSError, RuntimeError, NotImplementedError):
            font_manager.fontManager.addfont(path)
    families = {font.name for font in font_manager.fontManager.ttflist if not font.name.startswith(("Last", "."))}
    return sorted(families, key=lambda name: ("Sans" not in name, name))


def _has(family: str, letter: str) -> bool:
    with contextlib.suppress(OSError, RuntimeError, ValueError):
        path = font_manager.findfont(font_manager.FontProperties(family=[family]), fallback_to_default=False)
        font = font_manager.get_font(path)
        return bool(font.scalable and font.get_char_index(ord(letter)))
    return False


@functools.cache
def _say_that_a_font_is_missing() -> None:
    log.warning(
        "No font here has all the letters of your names, so figures give code points for them; the tables have them "
        "right. Install one, such as fonts-noto-cjk."
    )
