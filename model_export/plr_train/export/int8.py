"""The quicker forms of a wide model on a CPU: int8 products in its transformer, and Winograd's convolutions.

Coordinates, normalisation, attention weights and edge evidence stay in float32.
"""

import copy

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn import functional as F

from plr_train.layers import TimeConv, is_wide

# Seven bits: on processors without VNNI, sums of eight-bit products overflow.
_LARGEST_WEIGHT = 63
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
_TILE = len(_POINTS) - 1


def _evaluation(terms: int) -> Tensor:
    """[6, terms]: a polynomial's coefficients -> its values at the five points and at infinity."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(terms)
    return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])


class _WinogradConv(nn.Module):
    """F(4, 3) of Lavin and Gray (2016): four output rows cost six matrix products in place of twelve."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        matrices = _evaluation(3), torch.linalg.inv(_evaluation(_TILE + 2)).T, _evaluation(_TILE).T
        self.widen, self.spread, self.gather = (nn.Buffer(m.float().contiguous(), persistent=False) for m in matrices)

    def forward(self, x: Tensor) -> Tensor:
        (videos, rows, _), inputs, outputs = x.shape, self.conv.in_channels, self.conv.out_channels
        weights = (self.widen @ self.conv.weight.view(-1, 3).T).view(-1, outputs, inputs).unbind()
        index = torch.arange(_TILE + 2)[:, None] + torch.arange(0, rows, _TILE)
        tiles = F.pad(x, (0, 0, 1, _TILE)).index_select(1, index.flatten()).view(videos, _TILE + 2, -1)
        parts = (self.spread @ tiles).split(1, dim=1)
        products = [part.view(videos, -1, inputs) @ w.T for part, w in zip(parts, weights, strict=True)]
        out = self.gather @ torch.stack(products, dim=2)
        return out.view(videos, -1, outputs)[:, :rows]


def with_winograd[M: nn.Module](module: M) -> M:
    """A copy of `module` that gives the same results, to rounding."""
    module = copy.deepcopy(module)
    convs = {name: layer.conv for name, layer in module.named_modules() if isinstance(layer, TimeConv)}
    for name, conv in convs.items():
        plain = conv.groups == 1 and conv.bias is None and conv.stride == conv.dilation == (1, 1)
        if plain and is_wide(conv.weight.shape):
            module.set_submodule(name, _WinogradConv(conv))
    return module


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
