"""Copies of an image are found even if they were re-encoded or resized. Crops, mirror images and edits are not.

Drawn splits follow from what is found here, so a change to it must leave stored runs their own way.
"""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from vitspur import cache, files, threads
from vitspur.data import scanning
from vitspur.data.formats import images
from vitspur.data.formats.packed import File, Packed
from vitspur.data.records import Record
from vitspur.progress import unseen

log = logging.getLogger(__name__)

VERSION = 1
MANY = 5000  # images, from which the search can take long enough to be announced
SKETCH_SIDE = 16
# The search: each of so many random orders sets a sketch beside so many others.
ORDERS = 12
NEIGHBOURS = 6
FREQUENCIES = 8
LEAST_COSINE = 0.9
MOST_CANDIDATES = 3  # of one image, which keeps the work linear among images that all look alike
# The comparison, in blocks of a reduced image. Differences are in levels of 255.
BLOCK = 4
LARGEST_SIDE = 64
MOST_MEAN_DIFFERENCE = 3.0
MOST_BLOCK_DIFFERENCE = 20.0
LEAST_DETAIL = 0.25
LEAST_CORRELATION = 0.8
LEAST_MATCHING = 0.6  # of the blocks with detail
LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic", ".heif", ".hif", ".gif")
LOSSLESS_STARTS = (b"\x89PNG", b"P5", b"P6", b"BM", b"II*", b"MM\0")


def marked(records: Sequence[Record], only_equal_files: bool = False) -> list[Record]:
    """Returns the records with one `same_as` for all copies of an image. An unreadable one is refused later."""
    rows = [row for row, record in enumerate(records) if isinstance(record.image, File)]
    paths = [cast(File, records[row].image) for row in rows]
    if len(paths) > MANY:
        log.info(f"Looking for copies among {len(paths):,} images. The first time, that reads them all.")
    scans, unread = scanning.scan(paths, unseen, scanning.DEPTHS if only_equal_files else SKETCHES)
    keys = [digest.decode() for digest in scans["sha256"].tolist()]
    if not only_equal_files:
        keys = _least_digests(paths, scans)
    for place in unread:  # Stored predictions need no images, but a path that is listed twice is still one image.
        keys[place] = files.digest(str(paths[place]))
    counts = collections.Counter(keys)
    updated = list(records)
    for row, key in zip(rows, keys, strict=True):
        if counts[key] > 1:
            updated[row] = dataclasses.replace(records[row], same_as=key)
    return updated


def in_splits(records: Sequence[Record], splits: Sequence[str]) -> set[str]:
    """Returns the `same_as` of the copies that these splits hold."""
    return {record.same_as for record in records if record.same_as and record.split in splits}


def _sketch(content: bytes) -> tuple[np.ndarray]:
    try:
        image = images.decode_roughly(content, 2 * LARGEST_SIDE)
    except images.UNREADABLE:
        return (np.zeros(SKETCH_SIDE**2, np.uint8),)
    grey = image.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR)
    return (np.frombuffer(grey.tobytes(), np.uint8),)


SKETCHES = scanning.Measurement([("sketch", "u1", SKETCH_SIDE**2)], _sketch, VERSION)


def _least_digests(paths: Sequence[File], scans: np.ndarray) -> list[str]:
    """Returns for each file the least digest among its copies. Neither names nor the order of the files has a say."""
    digests, firsts, places = np.unique(scans["sha256"], return_index=True, return_inverse=True)
    key = ["copies", VERSION, b"".join(digests.tolist()).decode()]
    cached = cache.Arrays("scans")
    least = cached.read(key)
    if least is None:
        least = _least_copies([paths[first] for first in firsts], scans["sketch"][firsts])
        cached.write(key, least)
    return [digest.decode() for digest in digests[least[places]].tolist()]


def _least_copies(paths: Sequence[File], sketches: np.ndarray) -> np.ndarray:
    """Returns for each file the place of the first of its copies."""
    pairs = candidates(sketches)
    verdicts = threads.in_order(lambda pair: are_copies(paths[pair[0]], paths[pair[1]]), pairs.tolist())
    pairs = pairs[np.fromiter(verdicts, bool, len(pairs))]
    if not len(pairs):
        return np.arange(len(paths))
    from scipy.sparse import coo_array, csgraph  # Not above: a refusal need not wait for it.

    graph = coo_array((np.ones(len(pairs)), pairs.T), (len(paths), len(paths)))
    _, components = csgraph.connected_components(graph, directed=False)
    return np.asarray(np.unique(components, return_index=True)[1][components])


def candidates(sketches: np.ndarray) -> np.ndarray:
    """Returns the pairs of sketches that are nearly the same, as (pairs, 2), without trying them all.

    Sorted by the signs of random projections (Charikar 2002), similar vectors often end up side by side.
    """
    vectors = _outlines(sketches)
    centred = vectors - vectors.mean(axis=0) / 2 if len(vectors) else vectors  # Faces, say, all point one way.
    random = np.random.RandomState(0)  # whose numbers no version of NumPy changes
    candidates = [np.zeros((0, 2), int)]
    for _ in range(ORDERS):
        signs = centred @ random.standard_normal((vectors.shape[1], 64)).astype(np.float32) > 0
        order = np.argsort(np.packbits(signs, axis=1).view(">u8")[:, 0], kind="stable")
        ordered = vectors[order]
        for step in range(1, NEIGHBOURS + 1):
            close = np.flatnonzero(np.einsum("ij,ij->i", ordered[:-step], ordered[step:]) > LEAST_COSINE)
            candidates.append(np.sort(np.column_stack([order[close], order[close + step]]), axis=1))
        candidates = [_nearest(np.unique(np.concatenate(candidates), axis=0), sketches)]
    return candidates[0]


def _outlines(sketches: np.ndarray) -> np.ndarray:
    """Returns each sketch's low frequencies as a unit vector, weighted so that the lowest do not drown the rest."""
    frequencies = np.arange(FREQUENCIES)
    waves = np.cos(np.pi * np.outer(np.arange(SKETCH_SIDE) + 0.5, frequencies) / SKETCH_SIDE)
    basis = (np.kron(waves, waves) * np.hypot.outer(frequencies, frequencies).ravel()).astype(np.float32)
    parts = np.array_split(sketches, 1 + len(sketches) // 10_000)
    vectors = np.concatenate([part @ basis for part in parts])
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1))


def _nearest(pairs: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """Keeps for each sketch only its few nearest partners, and those only if they are near."""
    parts = np.array_split(pairs, 1 + len(pairs) // 10_000)
    distances = np.concatenate(
        [np.abs(sketches[part[:, 0]].astype(np.int16) - sketches[part[:, 1]]).mean(axis=1) for part in parts]
    )
    is_near = distances <= MOST_MEAN_DIFFERENCE
    pairs = pairs[is_near]
    order = np.lexsort((distances[is_near], pairs[:, 0]))
    firsts = pairs[order, 0]
    ranks = np.arange(len(order)) - np.searchsorted(firsts, firsts)
    return np.asarray(pairs[order[ranks < MOST_CANDIDATES]])


def are_copies(first: File, second: File) -> bool:
    """Tells whether two files have the same colours everywhere, and the same fine detail nearly everywhere."""
    try:
        first_image, second_image = (
            images.decode_roughly(path.read_bytes(), 8 * LARGEST_SIDE) for path in (first, second)
        )
    except images.UNREADABLE:
        return False
    if first_image.size == second_image.size:
        differences = np.asarray(first_image, np.int16) - np.asarray(second_image)
        if not differences.any():
            return True
        is_lossless = _is_lossless(first) and _is_lossless(second)
        if is_lossless and not _are_rounding_errors(differences):
            return False
    side = int(np.clip(min(*first_image.size, *second_image.size) // (2 * BLOCK) * BLOCK, SKETCH_SIDE, LARGEST_SIDE))
    return _match(_Blocks.of(first_image, side), _Blocks.of(second_image, side))


def _is_lossless(file: File) -> bool:
    if isinstance(file, Packed):  # It may have no name.
        return file.read_bytes().startswith(LOSSLESS_STARTS)
    return file.suffix.lower() not in LOSSY_SUFFIXES


def _are_rounding_errors(differences: np.ndarray) -> bool:
    """Tells what an earlier resize or compression leaves: differences all over the image, that cancel."""
    by_channel = differences.reshape(-1, 3)
    cancel = np.abs(by_channel.mean(axis=0)) <= 0.5 * np.abs(by_channel).mean(axis=0)
    return bool(cancel.all() and by_channel.any(axis=1).mean() > 0.3)


class _Blocks(NamedTuple):
    colours: np.ndarray  # (blocks, 3)
    detail: np.ndarray  # (blocks, pixels): the grey levels, less each block's mean

    @classmethod
    def of(cls, image: Image.Image, side: int) -> "_Blocks":
        bands = [band.convert("F").resize((side, side), Image.Resampling.BICUBIC) for band in image.split()]
        across = side // BLOCK
        blocks = np.dstack([np.asarray(band) for band in bands]).reshape(across, BLOCK, across, BLOCK, 3).swapaxes(1, 2)
        blocks = blocks.reshape(across**2, BLOCK**2, 3)
        grey = blocks @ [0.299, 0.587, 0.114]
        return cls(blocks.mean(axis=1), grey - grey.mean(axis=1, keepdims=True))


def _match(image: _Blocks, other: _Blocks) -> bool:
    differences = np.abs(image.colours - other.colours)
    if differences.mean() > MOST_MEAN_DIFFERENCE or differences.max() > MOST_BLOCK_DIFFERENCE:
        return False
    # Two takes of one scene differ in their noise, which a copy keeps or smooths away.
    has_detail = np.minimum(image.detail.std(axis=1), other.detail.std(axis=1)) > LEAST_DETAIL
    first = image.detail[has_detail]
    second = other.detail[has_detail]
    correlations = (first * second).mean(axis=1) / (first.std(axis=1) * second.std(axis=1))
    return bool(len(correlations) >= 4 and np.mean(correlations > LEAST_CORRELATION) >= LEAST_MATCHING)
