"""Generated videos whose colour says what is happening, and a frame encoder that sees colours."""

from fractions import Fraction

import av
import numpy as np
from onnx import TensorProto, helper

QUICK = {
    "width": 16,
    "heads": 2,
    "windows": [9, 9, 9, 9],
    "crop_rows": 200,
    "steps": 120,
    "edge_steps": 50,
    "calibration_folds": 0,
}
COLOURS = {"jump": (220, 40, 40), "run": (40, 60, 220), None: (90, 90, 90)}


def write_video(path, times, picture, *, codec="libx264", rotation=0, **options):
    """A frame at each of `times`. `picture` takes its time from the first."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=30, options={"preset": "ultrafast", "bf": "2"})
        stream.cctx.height, stream.cctx.width = picture(0).shape[:2]
        stream.cctx.pix_fmt, stream.time_base = "yuv420p", Fraction(1, 90_000)
        stream.cctx.time_base = stream.time_base
        if rotation:
            stream.set_display_rotation(rotation)
        for time in times:
            frame = av.VideoFrame.from_ndarray(picture(time - times[0]), format="rgb24")
            frame.pts, frame.time_base = round(time * 90_000), Fraction(1, 90_000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_actions(path, segments, seconds, seed=0):
    """At 30 frames a second. `segments` are (start, end, label)."""
    rng = np.random.default_rng(seed)

    def picture(time):
        label = next((label for start, end, label in segments if start <= time + 1e-6 < end), None)
        return np.full((48, 64, 3), (COLOURS[label] + rng.normal(0, 6, 3)).clip(0, 255), np.uint8)

    return write_video(path, np.arange(round(30 * seconds)) / 30, picture)


def random_actions(seed, seconds=40):
    """Edges on whole fifths of a second."""
    rng, segments, end = np.random.default_rng(seed), [], 0
    while (start := end + rng.integers(8, 16)) + 30 < 5 * seconds:
        end = start + rng.integers(12, 24)
        segments.append((int(start) / 5, int(end) / 5, ("jump", "run")[len(segments) % 2]))
    return segments


def write_colour_encoder(path):
    nodes = [
        helper.make_node("Cast", ["pictures"], ["values"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["values"], ["colour"], axes=[1, 2], keepdims=0),
    ]
    pictures = helper.make_tensor_value_info("pictures", TensorProto.UINT8, ["frames", None, None, 3])
    colour = helper.make_tensor_value_info("colour", TensorProto.FLOAT, ["frames", 3])
    graph = helper.make_graph(nodes, "colours", [pictures], [colour])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    return path


def studio_task(number, link, segments, fps):
    """As Label Studio exports it. Without `segments`, nobody has opened it."""
    values = [
        {"ranges": [{"start": round(start * fps) + 1, "end": round(end * fps)}], "timelinelabels": [label]}
        for start, end, label in segments or ()
    ]
    place = {"from_name": "actions", "to_name": "video", "type": "timelinelabels"}
    result = [{"id": f"r{index}", **place, "value": value} for index, value in enumerate(values)]
    annotations = [] if segments is None else [{"result": result, "was_cancelled": False}]
    return {"id": number, "data": {"video": link}, "annotations": annotations}
