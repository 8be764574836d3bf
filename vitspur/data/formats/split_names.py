"""Datasets spell their splits in many ways: seg_train, Testing, val2017, PublicTest."""

import collections
import functools
import re
from collections.abc import Sequence

from vitspur.data.records import SPLIT_NAMES, SPLITS

PLAIN = {name: split for split, names in zip(SPLITS, SPLIT_NAMES, strict=True) for name in names}
# Hugging Face's loader takes `eval` and `evaluation` for the test split too.
WORDS = PLAIN | {"trainval": "train", "eval": "test", "evaluation": "test", "holdout": "test", "heldout": "test"}
_FILLER = r"(?:set|data|images?|imgs?|list)?"
_WORD = re.compile(rf"({'|'.join(WORDS)}){_FILLER}")
_TOKENS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


@functools.lru_cache(maxsize=4096)
def parse(name: str) -> tuple[str, str]:
    """Returns the split that a name tells of, or nothing, and the name's other words."""
    words = [(_WORD.fullmatch(word), word) for word in map(str.lower, _TOKENS.findall(name))]
    splits = {WORDS[match[1]] for match, _ in words if match}
    splits -= {"val"} if "train" in splits else set()  # as in train_val
    return splits.pop() if len(splits) == 1 else "", " ".join(word for match, word in words if not match)


def of(name: str) -> str:
    return parse(name)[0]


def identity(name: str) -> str:
    """Returns the form in which spellings of one split agree: `Testing` is `test`, and `id_test` is not."""
    words = []
    for word in map(str.lower, re.findall(rf"{_TOKENS.pattern}|\d+", re.sub(r"-\d+-of-\d+.*", "", name))):
        match = _WORD.fullmatch(word)
        if not re.fullmatch(_FILLER, word):
            words.append(PLAIN.get(match[1], match[1]) if match else word)
    return " ".join(words)


def among(names: set[str], all_suffice: bool = True) -> dict[str, str]:
    """Returns the names that are splits. A bullet_train beside a test_tube and a dog is none.

    Names count if they differ in their split alone and one is for training, or if all of them tell of a split.
    """
    parsed = {name: parse(name) for name in names}
    by_rest = collections.defaultdict(set)
    for split, rest in parsed.values():
        by_rest[rest].add(split)
    every = {split for split, _ in parsed.values()}
    if all_suffice and "" not in every and "train" in every and len(every) > 1:
        return {name: split for name, (split, _) in parsed.items()}
    paired = {rest for rest, splits in by_rest.items() if "train" in splits and splits - {"train", ""}}
    return {name: split for name, (split, rest) in parsed.items() if split and rest in paired}


def in_paths(paths: Sequence[str], only_like_training: bool) -> list[str]:
    """Returns what names each path's split, or nothing: the outermost folders that show splits, or else the files.

    Beside train and test, a folder such as test_hard is held out too, unless names count `only_like_training`.
    """
    if "train" not in "".join(paths).lower():
        return [""] * len(paths)
    parts = [path.split("/") for path in paths]
    for depth in range(max(map(len, parts)) - 1):
        names = [path_parts[depth] if depth < len(path_parts) - 1 else "" for path_parts in parts]
        if splits := among(set(names)):
            return [name if name in splits or (of(name) and not only_like_training) else "" for name in names]
    stems = [re.sub(r"\d+|\.\w+$", "_", path_parts[-1]) for path_parts in parts]
    splits = among(set(stems), all_suffice=False)
    return [stem if stem in splits else "" for stem in stems]
