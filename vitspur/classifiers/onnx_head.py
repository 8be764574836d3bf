"""An ONNX graph's last linear layer is found by walking back from its output, and replaced where it lies."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from vitspur.classifiers.last_layer import LastLayer, NoLastLayerError
from vitspur.classifiers.libraries import import_optional
from vitspur.errors import InputError, first_line
from vitspur.stats.heads import Head

# These may follow the layer. They change neither the order of the classes nor which image a score is of.
RESHAPING = ("Identity", "Cast", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
ACTIVATIONS = ("Softmax", "LogSoftmax", "Sigmoid")
MOST_FEATURES = 50_000


@dataclasses.dataclass(frozen=True)
class Constant:
    """Stands for one input of a node that the weights alone decide."""

    node: Any
    place: int
    value: np.ndarray


@dataclasses.dataclass(frozen=True)
class Layer:
    features: str  # the name of its input
    weight: Constant
    bias: Constant | None
    is_transposed: bool  # whether the weight has a row for each class
    weight_scale: float = 1.0
    bias_scale: float = 1.0

    @property
    def last_layer(self) -> LastLayer:
        matrix = self.weight.value.reshape(len(self.weight.value), -1).astype(np.float32)
        kernel = self.weight_scale * (matrix.T if self.is_transposed else matrix)
        bias = np.zeros(kernel.shape[1], np.float32)
        if self.bias:
            bias += self.bias_scale * self.bias.value.ravel()
        return LastLayer(Head(kernel, bias), has_bias=self.bias is not None and self.bias.value.size == len(bias))


class Graph:
    """Holds a file's graph. Weights in other files are read only where they are needed."""

    def __init__(self, path: Path, output: str) -> None:
        self._output = output
        try:
            self._onnx = import_optional("onnx", "onnx", "reading its layers needs onnx")
        except InputError as error:
            raise NoLastLayerError(str(error)) from None
        try:
            self._model = self._onnx.load(path, load_external_data=False)
        except Exception as error:  # Protobuf's errors share no class with its own.
            raise NoLastLayerError(f"onnx cannot read it ({first_line(error)})") from None
        self._folder = path.parent
        self._graph = self._model.graph
        self._makers = {name: node for node in self._graph.node for name in node.output}
        self._initializers = {tensor.name: tensor for tensor in self._graph.initializer}

    @property
    def data_files(self) -> list[str]:
        """Returns the files beside it that hold its weights."""
        tensors = [*self._initializers.values(), *(part.t for node in self._graph.node for part in node.attribute)]
        return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})

    def serialised(self, further_output: str = "") -> bytes:
        if further_output and further_output not in (output.name for output in self._graph.output):
            self._graph.output.append(self._onnx.ValueInfoProto(name=further_output))
        return bytes(self._model.SerializeToString())

    def layer(self) -> Layer:
        node = self._makers.get(self._output)
        scale = 1.0
        for _ in self._graph.node:  # A damaged graph may have a cycle.
            if node is None:
                break
            factor = self._factor(node)
            if factor is None:
                break
            scale *= factor
            node = self._makers.get(node.input[0])
        layer = self._linear(node) if node else None
        if layer is None:
            found = f"its scores come from {node.op_type}" if node else "it has no layer"
            raise NoLastLayerError(f"{found}, and not from a linear layer with weights in floating point")
        outputs, features = layer.weight.value.shape[:2][:: 1 if layer.is_transposed else -1]
        if features > MOST_FEATURES or (layer.bias and layer.bias.value.size not in (1, outputs)):
            raise NoLastLayerError(f"its last layer has over {MOST_FEATURES:,} inputs, or a bias that is not by class")
        return dataclasses.replace(layer, weight_scale=scale * layer.weight_scale, bias_scale=scale * layer.bias_scale)

    def replace(self, head: Head) -> None:
        layer = self.layer()
        kernel = head.kernel / layer.weight_scale
        self._set(layer.weight, kernel.T if layer.is_transposed else kernel)
        if layer.bias and layer.last_layer.has_bias:
            self._set(layer.bias, head.bias / layer.bias_scale)

    def _factor(self, node: Any) -> float | None:
        """Returns what a node after the layer multiplies the logits by, or None if it is not such a node."""
        if node.op_type in (*RESHAPING, *ACTIVATIONS):
            return 1.0
        temperature = self._constant(node, 1) if node.op_type in ("Mul", "Div") else None
        if temperature is None or temperature.value.size != 1 or not temperature.value.item():
            return None
        return float(temperature.value.item() ** (1 if node.op_type == "Mul" else -1))

    def _linear(self, node: Any) -> Layer | None:
        if node.op_type == "Add":
            place = 1 if self._constant(node, 1) else 0
            bias = self._constant(node, place)
            product = self._makers.get(node.input[1 - place])
            layer = self._linear(product) if bias and product and product.op_type != "Add" else None
            return dataclasses.replace(layer, bias=bias, bias_scale=1.0) if layer and not layer.bias else None
        weight = self._constant(node, 1) if node.op_type in ("MatMul", "Gemm", "Conv") else None
        if weight is None or weight.value.ndim < 2 or set(weight.value.shape[2:]) - {1}:
            return None
        settings = self._settings(node)
        is_transposed = node.op_type == "Conv" or bool(settings.get("transB"))
        scales = settings.get("alpha", 1.0), settings.get("beta", 1.0)
        return Layer(node.input[0], weight, self._constant(node, 2), is_transposed, *scales)

    def _constant(self, node: Any, place: int) -> Constant | None:
        value = self._value(node.input[place]) if place < len(node.input) else None
        return None if value is None or value.dtype.kind != "f" else Constant(node, place, value)

    def _value(self, name: str, depth: int = 4) -> np.ndarray | None:
        if name in self._initializers:
            return self._array(self._initializers[name])
        node = self._makers.get(name)
        if node is None or not depth:
            return None
        settings = self._settings(node)
        if node.op_type == "Constant" and "value" in settings:
            return self._array(settings["value"])
        value = self._value(node.input[0], depth - 1) if node.op_type in ("Identity", "Transpose", "Cast") else None
        if value is not None and node.op_type == "Transpose":
            return value.transpose(settings.get("perm"))
        if value is not None and node.op_type == "Cast":
            return value.astype(self._onnx.helper.tensor_dtype_to_np_dtype(settings["to"]))
        return value

    def _array(self, tensor: Any) -> np.ndarray:
        own_copy = self._onnx.TensorProto()  # Reading weights from another file changes the tensor.
        own_copy.CopyFrom(tensor)
        try:
            return np.asarray(self._onnx.numpy_helper.to_array(own_copy, str(self._folder)))
        except Exception as error:  # onnx is stricter about such files than onnxruntime, and has errors of its own.
            raise NoLastLayerError(f"onnx cannot read its weights ({first_line(error)})") from None

    def _settings(self, node: Any) -> dict[str, Any]:
        return {part.name: self._onnx.helper.get_attribute_value(part) for part in node.attribute}

    def _set(self, constant: Constant, values: np.ndarray) -> None:
        """Exporters store equal tensors once, so one that another node reads too stays, and gets a new neighbour."""
        name = constant.node.input[constant.place]
        readers = collections.Counter(name for node in self._graph.node for name in node.input)
        if name not in self._initializers or readers[name] > 1:
            while name in readers or name in self._makers or name in self._initializers:
                name += "_repaired"
            self._initializers[name] = self._graph.initializer.add()
            constant.node.input[constant.place] = name
        array = values.reshape(constant.value.shape).astype(constant.value.dtype)
        self._initializers[name].CopyFrom(self._onnx.numpy_helper.from_array(array, name))
