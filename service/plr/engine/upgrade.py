"""Running a bundle of format 1, whose one refiner graph read the evidence, moved the edges and judged the result.

The graph is cut in two as it is loaded, at tensors that every such graph has. The bundle's files are not changed.
"""

from functools import cache
from typing import Any

from plr.core.errors import BundleError

# As much of ONNX's schema as the cut needs: each field's number and type, with [] if it repeats. Protobuf keeps the
# other fields as they are, so serving does not need the onnx package.
_SCHEMA = {
    "Attribute": {"name": (1, "string"), "ints": (8, "int64[]"), "type": (20, "int64")},
    "Node": {
        "input": (1, "string[]"),
        "output": (2, "string[]"),
        "op_type": (4, "string"),
        "attribute": (5, "Attribute[]"),
    },
    "Value": {"name": (1, "string")},
    "Tensor": {"name": (8, "string")},
    "Graph": {
        "node": (1, "Node[]"),
        "initializer": (5, "Tensor[]"),
        "input": (11, "Value[]"),
        "output": (12, "Value[]"),
    },
    "Model": {"graph": (7, "Graph")},
}
_INTS = 7


def upgraded(refiner: bytes) -> dict[str, bytes]:
    """-> today's `refiner` graph and, unless it is the paper's form, the `edges` graph"""
    judge, edges = (_model_type().FromString(refiner) for _ in range(2))
    if not any(tensor.name == "edges.lengths" for tensor in judge.graph.initializer):
        for node in judge.graph.node:
            node.input[:] = ["tolerance" if name == "trust" else name for name in node.input]
        return {"refiner": _pruned(judge)}

    # The caller now names every class, widens the windows and moves the edges.
    for graph in (edges.graph, judge.graph):
        clipped = _node(graph, "Clip", "tolerance")
        clipped.input[0] = clipped.input[1]
    for name in ("shift", "std"):
        _redefine(judge.graph, name, "Sub", "spans", "spans")
    graph = edges.graph
    usual, confirmed = (_node(graph, "Gather", f"edges.{table}") for table in ("lengths", "confirmed"))
    _redefine(graph, usual.input[1], "Identity", "labels")
    graph.node.add(op_type="Constant", output=["batch"]).attribute.add(name="value_ints", ints=[0], type=_INTS)
    graph.node.add(op_type="Unsqueeze", input=[_node(graph, "Mul", "trust").input[1], "batch"], output=["curves"])
    del graph.output[:]
    for name in ("curves", usual.output[0], confirmed.output[0]):
        graph.output.add(name=name)
    return {"refiner": _pruned(judge), "edges": _pruned(edges)}


def _node(graph: Any, kind: str, first_input: str) -> Any:
    for node in graph.node:
        if node.op_type == kind and node.input[0] == first_input:
            return node
    raise BundleError("this bundle's refiner is not one that plr 0.1.0 wrote; make a new one with plr export")


def _redefine(graph: Any, name: str, kind: str, *inputs: str) -> None:
    node = next(node for node in graph.node if name in node.output)
    node.CopyFrom(type(node)(op_type=kind, input=inputs, output=[name]))


def _pruned(model: Any) -> bytes:
    """Without the nodes, weights and inputs that no output depends on."""
    graph = model.graph
    needed = {output.name for output in graph.output}
    for index in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[index].output):
            del graph.node[index]
        else:
            needed.update(graph.node[index].input)
    for values in (graph.initializer, graph.input):
        for index in reversed(range(len(values))):
            if values[index].name not in needed:
                del values[index]
    return model.SerializeToString()


@cache
def _model_type() -> Any:
    from google.protobuf import descriptor_pb2, message_factory

    file, field = descriptor_pb2.FileDescriptorProto(name="cut"), descriptor_pb2.FieldDescriptorProto
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for own, (number, kind) in fields.items():
            label, kind = field.LABEL_REPEATED if "[]" in kind else field.LABEL_OPTIONAL, kind.removesuffix("[]")
            typed = {"type_name": f".{kind}"} if kind in _SCHEMA else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=own, number=number, label=label, **typed)
    return message_factory.GetMessages([file])["Model"]
