"""Spectral decoupling (Pezeshki et al. 2021, "Gradient Starvation"), beside plain training.

A penalty on the logits keeps one easy feature from explaining the labels alone, so that others are learnt too.
It needs no group labels. With no arguments it trains a ViT-B on the quick start's coloured digits, twice.

    python spectral_decoupling.py [CONFIG]
"""

import sys

import jax
import optax

import vitspur

PENALTY = 0.1  # not tuned


def spectral_decoupling(logits: jax.Array, labels: jax.Array, groups: jax.Array) -> jax.Array:
    cross_entropy: jax.Array = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return cross_entropy + PENALTY / 2 * (logits**2).sum(axis=-1)


if __name__ == "__main__":
    recipe = sys.argv[1] if sys.argv[1:] else "quickstart"
    accuracy_only = {"eval.analyses": [], "eval.slices": "off", "refit.method": "none"}
    plain = vitspur.train(recipe, "runs/plain", accuracy_only)
    decoupled = vitspur.train(recipe, "runs/decoupled", accuracy_only, loss=spectral_decoupling)
    for name, run in (("plain", plain), ("spectral decoupling", decoupled)):
        test = run.results["splits"]["test"]
        print(f"{name}: average {test['average']:.1%}, worst group {test['worst_group']:.1%}; see {run.report}")
