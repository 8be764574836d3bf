"""PyTorch's side of the benchmark: transformers' model, eager on a CPU and compiled on a GPU."""

import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers
from our_side import CLIP_NORM, LEARNING_RATE, Side

from vitspur.devices import sharding
from vitspur.models import zoo
from vitspur.models.layers import Params
from vitspur.training import optimizers
from vitspur.weights import for_transformers
from vitspur.weights.pretrained import Pretrained

VERSIONS = f"PyTorch {torch.__version__} ({torch.get_num_threads()} threads), transformers {transformers.__version__}"


def side(network: zoo.Network, params: Params, batch: sharding.Batch, on_gpu: bool) -> Side:
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as folder:
        ours = Pretrained(network, params, batch["image"].shape[1], zoo.CENTRED, ("first", "second"))
        for_transformers.write(ours, Path(folder, "model"))
        model = transformers.AutoModelForImageClassification.from_pretrained(Path(folder, "model"))
    device = "cuda" if on_gpu else "cpu"
    model.to(device, memory_format=torch.channels_last if on_gpu else torch.preserve_format)
    sgd = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=optimizers.MOMENTUM, fused=on_gpu or None)
    images = torch.from_numpy(batch["image"]).to(device).permute(0, 3, 1, 2)
    labels = torch.from_numpy(batch["label"]).long().to(device)
    torch.backends.cudnn.benchmark = True

    def forward(images: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16, enabled=on_gpu):
            return model(images / 127.5 - 1).logits.float()

    logits = torch.compile(forward) if on_gpu else forward

    def inference() -> np.ndarray:
        model.eval()
        with torch.inference_mode():
            return logits(images).cpu().numpy()

    def training() -> np.ndarray:
        model.train()
        sgd.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits(images), labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        sgd.step()
        return loss.detach().cpu().numpy()

    return Side(inference, training)
