"""Consistency measures whether a prediction survives a change of the attribute."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def consistency(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> dict[str, Any] | None:
    """Scores the classes predicted for the first and the second image of each pair. Returns None without pairs."""
    if not len(labels):
        return None
    first_right = first == labels
    second_right = second == labels
    return {
        "pairs": len(labels),
        "joint": float(np.mean(first_right & second_right)),
        "conditional": float(second_right[first_right].mean()) if first_right.any() else None,
        "agreement": float(np.mean(first == second)),
        "first_accuracy": float(first_right.mean()),
        "second_accuracy": float(second_right.mean()),
    }


def with_variants(
    labels: np.ndarray, first: np.ndarray, second: np.ndarray, variants: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    """Returns the consistency of all the pairs, and nested within it, that of the pairs that each variant picks."""
    nested = {name: consistency(labels[picked], first[picked], second[picked]) for name, picked in variants.items()}
    return (consistency(labels, first, second) or {}) | nested
