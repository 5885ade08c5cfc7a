"""The wide layers in fewer bits. Coordinates, normalisation, attention weights and edge evidence stay in float32."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from plr.settings import Precision
from plr_train.layers import WIDE, M, TimeConv, is_wide, swapped
from plr_train.options import Options

# Seven bits: on processors without VNNI, sums of eight-bit products overflow.
_LARGEST_WEIGHT = 63


def other_precisions(options: Options) -> tuple[Precision, ...]:
    """Those that a model can gain from."""
    if options.width < WIDE or options.classifiers:
        return ()
    return ("float16",) if options.detector == "bmn" else ("float16", "int8")


class _ShortConv(TimeConv):
    def __init__(self, layer: TimeConv, dtype: torch.dtype) -> None:
        nn.Module.__init__(self)
        self.conv, self.dtype = layer.conv, dtype

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, self.dtype):
            return super().forward(x).float()


class _ShortLinear(nn.Module):
    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias, self.dtype = layer.weight, layer.bias, dtype

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, self.dtype):
            return F.linear(x, self.weight, self.bias).float()


def with_short_floats(module: M, dtype: torch.dtype) -> M:
    """A copy whose wide products are in `dtype`. Its weights keep their names and their float32."""

    def swap(layer: nn.Module) -> nn.Module | None:
        if isinstance(layer, TimeConv) and is_wide(layer.conv.weight.shape):
            return _ShortConv(layer, dtype)
        return _ShortLinear(layer, dtype) if isinstance(layer, nn.Linear) and is_wide(layer.weight.shape) else None

    return swapped(module, swap)


def with_int8(graph: bytes) -> bytes:
    """The transformer blocks' products in integers. Convolutions keep Winograd's form, which needs the precision.

    Each row has its own scale. ONNX Runtime's quantiser has one for the whole input, so a row's result would
    depend on which others were encoded with it.
    """
    model = onnx.load_from_string(graph)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    shared = {"one": np.float32(1), "zero": np.uint8(128), "top": np.float32(127), "least": np.float32(1e-12)}
    added = {f"int8/{name}": value for name, value in (shared | {"last": np.array([-1], np.int64)}).items()}
    nodes = []
    for node in model.graph.node:
        weights = constants.get(node.input[1]) if node.op_type == "MatMul" and "/blocks." in node.name else None
        if weights is None or not is_wide(weights.dims):
            nodes.append(node)
            continue
        values = numpy_helper.to_array(constants.pop(weights.name))
        scales = np.maximum(np.abs(values).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        added |= {f"{node.name}/weights": (values / scales).round().astype(np.int8), f"{node.name}/scales": scales}
        nodes += _integer_product(node)
    kept = [*constants.values(), *(numpy_helper.from_array(np.asarray(value), name) for name, value in added.items())]
    rewritten = helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, kept)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(rewritten, opset_imports=opsets, ir_version=model.ir_version).SerializeToString()


def _integer_product(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    nodes: list[onnx.NodeProto] = []

    def add(operator: str, *inputs: str, domain: str = "") -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{node.name}/{len(nodes)}"], domain=domain))
        return nodes[-1].output[0]

    x, one, zero = node.input[0], "int8/one", "int8/zero"
    largest = add("Max", add("ReduceMax", x, "int8/last"), add("Neg", add("ReduceMin", x, "int8/last")), "int8/least")
    scale = add("Div", largest, "int8/top")
    rounded = add("QuantizeLinear", add("Mul", x, add("Reciprocal", scale)), one, zero)
    weights, scales = f"{node.name}/weights", f"{node.name}/scales"
    product = add("MatMulIntegerToFloat", rounded, weights, one, scales, zero, domain="com.microsoft")
    return [*nodes, helper.make_node("Mul", [product, scale], node.output)]
