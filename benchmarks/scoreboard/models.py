"""The audited models are timm's ResNet-18 with some linear head, as ONNX files with their configs beside them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from vitspur import cache, files

NAME = "resnet18.a1_in1k"
SIZE = 224
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
BATCH_SIZE = 16

Head = tuple[np.ndarray, np.ndarray]  # (classes, features) and (classes,)


class ResNet:
    """With a `box` of (start, end) in pixels of the squashed image, the model sees only that square."""

    def __init__(self, folder: Path, box: tuple[int, int] = (0, SIZE)) -> None:
        self._box = box
        self._backbone = folder / f"backbone_{box[0]}_{box[1]}.onnx"
        self._imagenet = folder / "imagenet_head.npz"
        if not self._backbone.exists():
            self._export()

    def imagenet_head(self, indices: Sequence[int]) -> Head:
        with np.load(self._imagenet) as head:
            return head["weight"][indices], head["bias"][indices]

    def logistic_head(self, paths: Sequence[Path], labels: Sequence[str]) -> Head:
        """Returns scikit-learn's default logistic regression on standardised features. Its classes are sorted."""
        features = self.features(paths)
        scaler = StandardScaler().fit(features)
        fitted = LogisticRegression(max_iter=2000).fit(scaler.transform(features), labels)
        weight = fitted.coef_ / scaler.scale_
        bias = fitted.intercept_ - weight @ scaler.mean_
        if len(weight) == 1:
            return np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
        return weight, bias

    def features(self, paths: Sequence[Path]) -> np.ndarray:
        def compute(rows: list[int]) -> Iterator[np.ndarray]:
            for start in range(0, len(rows), BATCH_SIZE):
                yield self.features_of([Image.open(paths[row]) for row in rows[start : start + BATCH_SIZE]], session)

        session = self.session()
        digests = [files.sha256(path) for path in paths]
        return np.stack(cache.Arrays("features").for_each([NAME, self._box], digests, compute))

    def session(self) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(self._backbone)

    @staticmethod
    def features_of(images: Sequence[Image.Image], session: onnxruntime.InferenceSession) -> np.ndarray:
        pixels = np.array([image.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BILINEAR) for image in images])
        normalised = ((pixels / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
        return session.run(None, {"pixels": normalised})[0]

    def save(self, head: Head, classes: Sequence[str], folder: Path) -> Path:
        model = onnx.load(self._backbone)
        graph = model.graph
        for name, array in zip(("head_weight", "head_bias"), head, strict=True):
            graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
        graph.node.append(helper.make_node("Gemm", ["features", "head_weight", "head_bias"], ["logits"], transB=1))
        graph.output[0].CopyFrom(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["n", len(classes)]))
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(model, folder / "net.onnx")
        preprocessing = {"size": {"height": SIZE, "width": SIZE}, "image_mean": MEAN, "image_std": STD}
        (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
        (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(classes))}))
        return folder / "net.onnx"

    def _export(self) -> None:
        import timm
        import torch

        network = timm.create_model(NAME, pretrained=True).eval()
        np.savez(self._imagenet, weight=network.fc.weight.detach(), bias=network.fc.bias.detach())
        network.reset_classifier(0)
        box = slice(*self._box)
        network.register_forward_pre_hook(lambda _, inputs: inputs[0][..., box, box])
        names = {"input_names": ["pixels"], "output_names": ["features"]}
        axes = {"pixels": {0: "n"}, "features": {0: "n"}}
        torch.onnx.export(
            network, torch.zeros(1, 3, SIZE, SIZE), self._backbone, dynamo=False, dynamic_axes=axes, **names
        )
