"""ConvNeXt (Liu et al. 2022) is a convolutional network that is built and trained as a transformer is."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from vitspur.models.convnet import STAGE, UNIT
from vitspur.models.depthwise import DepthwiseConv
from vitspur.models.family import Family, TorchNames
from vitspur.models.layers import Dense, Dropout, Kernels, Runnable, gelu

NORM_EPSILON = 1e-6
STEM_PATCH = 4


class Patchify(Dense):
    """Is a convolution whose stride is its size. As there, the rows and columns that fill no patch are left out."""

    def __call__(self, x: jax.Array) -> jax.Array:
        size = self.inputs[0]
        batch, height, width, channels = x.shape
        rows = height // size
        columns = width // size
        patches = x[:, : rows * size, : columns * size].reshape(batch, rows, size, columns, size, channels)
        flat = patches.swapaxes(2, 3).reshape(batch * rows * columns, -1)
        return super().__call__(flat).reshape(batch, rows, columns, -1)


class Unit(nn.Module):
    dtype: DTypeLike
    kernels: Kernels = "plain"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        width = x.shape[-1]
        y = DepthwiseConv(7, self.dtype, self.kernels, name="depthwise")(x)
        y = nn.LayerNorm(NORM_EPSILON, name="norm")(y.reshape(-1, width))
        y = Dense((width,), (4 * width,), self.dtype, name="expand")(y)
        y = jax.checkpoint(lambda y: gelu(y, "erf"))(y)  # Recomputing is cheaper than storing its intermediates.
        y = Dense((4 * width,), (width,), self.dtype, name="contract")(y)
        layer_scale = self.param("layer_scale", nn.initializers.constant(1e-6), (width,), jnp.float32)
        return x + (y * layer_scale).reshape(x.shape)


class ConvNeXt(Runnable):
    """`dtype` is that of convolutions and matmuls. Weights, norms, the residual stream and the head stay float32."""

    units: tuple[int, ...]  # in each stage
    widths: tuple[int, ...]
    num_classes: int = 0  # 0: no head
    norm_epsilon: float = NORM_EPSILON  # of the last norm, on which the libraries differ
    dropout_rate: float = 0.0
    dtype: DTypeLike = jnp.float32

    @property
    def family(self) -> Family:
        return CONVNEXT

    @property
    def hidden_size(self) -> int:
        return self.widths[-1]

    @property
    def patch_size(self) -> int:
        return 1

    @property
    def smallest_image(self) -> int:
        return int(STEM_PATCH * 2 ** (len(self.units) - 1))

    @nn.compact
    def __call__(
        self,
        pixels: jax.Array,
        *,
        dropout_keys: jax.Array | None = None,
        features_only: bool = False,
        kernels: Kernels = "plain",
    ) -> jax.Array:
        x = Patchify((STEM_PATCH, STEM_PATCH, 3), self.widths[:1], self.dtype, name="root_conv")(pixels)
        x = nn.LayerNorm(NORM_EPSILON, name="root_norm")(x)
        for stage, (count, width) in enumerate(zip(self.units, self.widths, strict=True)):
            if stage:
                x = nn.LayerNorm(NORM_EPSILON, name=f"stage{stage}_norm")(x)
                x = Patchify((2, 2, x.shape[-1]), (width,), self.dtype, name=f"stage{stage}_downsample")(x)
            x = x.astype(jnp.float32)
            for index in range(count):
                x = Unit(self.dtype, kernels, name=f"stage{stage}_unit{index}")(x)
        x = nn.LayerNorm(self.norm_epsilon, name="final_norm")(x.mean(axis=(1, 2)))
        if features_only or not self.num_classes:
            return x
        x = Dropout(dropout_keys, self.dropout_rate)(x)
        return Dense((self.hidden_size,), (self.num_classes,), jnp.float32, name="head")(x)


TIMM = "stages.{stage}.blocks.{unit}."
TORCH_NAMES: TorchNames = {
    "root_conv": ("stem.0", "embeddings.patch_embeddings"),
    "root_norm": ("stem.1", "embeddings.layernorm"),
    "stage{stage}_norm": ("stages.{stage}.downsample.0", "encoder.stages.{stage}.downsampling_layer.0"),
    "stage{stage}_downsample": ("stages.{stage}.downsample.1", "encoder.stages.{stage}.downsampling_layer.1"),
    UNIT + "depthwise": (TIMM + "conv_dw", STAGE + "dwconv"),
    UNIT + "norm": (TIMM + "norm", STAGE + "layernorm"),
    UNIT + "expand": (TIMM + "mlp.fc1", STAGE + "pwconv1"),
    UNIT + "contract": (TIMM + "mlp.fc2", STAGE + "pwconv2"),
    UNIT + "layer_scale": (TIMM + "gamma", STAGE + "layer_scale_parameter"),
    "final_norm": ("head.norm", "layernorm"),
    "head": ("head.fc", "classifier"),
}


def _shape_settings(network: ConvNeXt, image_size: int) -> dict[str, Any]:
    return {
        "num_stages": len(network.units),
        "depths": network.units,
        "hidden_sizes": network.widths,
        "layer_norm_eps": network.norm_epsilon,
    }


CONVNEXT = Family(
    name="convnext",
    class_prefix="ConvNext",
    has_attention=False,
    torch_names=TORCH_NAMES,
    shape_settings=_shape_settings,
    fixed_settings=lambda network: {"hidden_act": "gelu", "patch_size": STEM_PATCH},
    arithmetic={"timm": {"norm_epsilon": NORM_EPSILON}, "transformers": {"norm_epsilon": 1e-12}},
)
