"""BiT and ResNet share their shape: stages of bottleneck units, then a pooled head."""

from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.layers import Dense, Dropout, Runnable

# A unit's name here and in transformers.
UNIT = "stage{stage}_unit{unit}/"
STAGE = "encoder.stages.{stage}.layers.{unit}."


class ConvNet(Runnable):
    """`dtype` is that of the convolutions and activations. Weights, norms' statistics and the head stay float32."""

    units: tuple[int, ...]  # in each stage
    width: int = 64
    num_classes: int = 0  # 0: no head
    dropout_rate: float = 0.0
    dtype: DTypeLike = jnp.float32

    @property
    def hidden_size(self) -> int:
        return self.width * 2 ** (len(self.units) + 1)

    @property
    def patch_size(self) -> int:
        return 1

    @nn.nowrap
    def shape_settings(self, image_size: int) -> dict[str, Any]:
        widths = [self.width * 2 ** (stage + 2) for stage in range(len(self.units))]
        return {"embedding_size": self.width, "hidden_sizes": widths, "depths": self.units}

    @nn.nowrap
    def unit_fields(self) -> Iterator[dict[str, Any]]:
        """Each stage is twice as wide as the last. Its first unit projects the shortcut, and halves the image."""
        for stage, count in enumerate(self.units):
            for index in range(count):
                shape = {
                    "width": self.width * 2**stage,
                    "stride": 2 if stage and not index else 1,
                    "project": not index,
                }
                yield shape | {"dtype": self.dtype, "name": f"stage{stage}_unit{index}"}

    @nn.nowrap
    def pool_and_classify(self, x: jax.Array, dropout_keys: jax.Array | None, features_only: bool) -> jax.Array:
        x = x.mean(axis=(1, 2), dtype=jnp.float32)
        if features_only or not self.num_classes:
            return x
        x = Dropout(dropout_keys, self.dropout_rate)(x)
        return Dense((self.hidden_size,), (self.num_classes,), jnp.float32, name="head")(x)
