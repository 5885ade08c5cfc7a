"""ONNX Runtime sessions on the device that was asked for."""

import logging
import os
from contextlib import suppress
from importlib import metadata
from types import ModuleType
from typing import Any

from plr.core.errors import SetupError, missing_extra
from plr.settings import Device

log = logging.getLogger(__name__)

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# The default search times every kernel again for each new input length. TF32 is off because
# export checks the graphs in float32, and Winograd's convolution would amplify its rounding.
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}


def onnxruntime() -> ModuleType:
    # The first event is sent during the import, before any Python call could stop it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise missing_extra("ONNX Runtime", "cpu") from None
    return onnxruntime


def _installed_builds() -> list[str]:
    found = []
    for name in ("onnxruntime", "onnxruntime-gpu"):
        with suppress(metadata.PackageNotFoundError):
            found.append(metadata.distribution(name).name)
    return found


def _why_no_cuda(built_with_cuda: bool) -> str:
    if len(_installed_builds()) > 1:
        return "onnxruntime and onnxruntime-gpu overwrite each other; uninstall both, then install the gpu extra"
    if not built_with_cuda:
        return "this ONNX Runtime is built for the CPU only; uninstall onnxruntime, then install the gpu extra"
    return "ONNX Runtime could not start CUDA; check that nvidia-smi shows a GPU and a driver for CUDA 13"


def open_sessions(graphs: list[bytes], device: Device) -> tuple[list[Any], Device]:
    """One session for each graph, and the device that they really run on."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # The sessions run one after another; an idle one's threads must not spin on the cores that the next needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Plans are kept for each input shape, and nearly every video has a new one.
    options.enable_mem_pattern = False
    if hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        options.intra_op_num_threads = len(os.sched_getaffinity(0))

    built_with_cuda = _CUDA in ort.get_available_providers()
    if device != "cpu" and built_with_cuda:
        ort.preload_dlls()
        providers = [(_CUDA, _CUDA_OPTIONS), _CPU]
        sessions = [ort.InferenceSession(graph, options, providers) for graph in graphs]
        # The GPU build lists CUDA on any machine and falls back by itself: only a session knows.
        if all(_CUDA in session.get_providers() for session in sessions):
            for session in sessions:
                session.disable_fallback()
            return sessions, "cuda"
    if device == "cuda":
        raise SetupError(f"PLR_DEVICE is cuda, but {_why_no_cuda(built_with_cuda)}, or set PLR_DEVICE=cpu")
    if device == "auto" and "onnxruntime-gpu" in _installed_builds():
        log.warning("Running on the CPU: %s.", _why_no_cuda(built_with_cuda))
    return [ort.InferenceSession(graph, options, [_CPU]) for graph in graphs], "cpu"
