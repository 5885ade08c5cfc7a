"""ONNX Runtime sessions on the device that was asked for."""

import logging
import math
import os
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from plr.core.errors import SetupError, missing_extra
from plr.settings import Compute, Device

log = logging.getLogger(__name__)

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# The default search times every kernel again for each new input length. TF32 is off because
# export checks the graphs in float32.
_CUDA_OPTIONS = {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
CLASH = "onnxruntime and onnxruntime-gpu overwrite each other; uninstall both, then install one extra"


def onnxruntime() -> ModuleType:
    # The first event is sent during the import, before any Python call could stop it.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ModuleNotFoundError:
        raise missing_extra("ONNX Runtime", "cpu") from None
    return onnxruntime


def installed_builds() -> list[str]:
    return [name for name in ("onnxruntime", "onnxruntime-gpu") if any(metadata.distributions(name=name))]


def _why_no_cuda(built_with_cuda: bool) -> str:
    if len(installed_builds()) > 1:
        return CLASH
    if not built_with_cuda:
        return "this ONNX Runtime is built for the CPU only; uninstall onnxruntime, then install the gpu extra"
    return "ONNX Runtime could not start CUDA; check that nvidia-smi shows a GPU and a driver for CUDA 13"


def usable_cores() -> int:
    """How many this process may keep busy."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # A container's quota, or "max".
    with suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def choose_device(device: Device) -> Device:
    """The one that sessions will really run on."""
    ort = onnxruntime()
    built_with_cuda = _CUDA in ort.get_available_providers()
    if device != "cpu" and built_with_cuda:
        ort.preload_dlls()
        # The GPU build lists CUDA on any machine and falls back by itself: only a session knows.
        sample = Path(import_module("onnxruntime.datasets").get_example("sigmoid.onnx")).read_bytes()
        with suppress(RuntimeError, SetupError):
            open_session(sample, Compute("cuda"))
            return "cuda"
    if device == "cuda":
        raise SetupError(f"PLR_DEVICE is cuda, but {_why_no_cuda(built_with_cuda)}, or set PLR_DEVICE=cpu")
    if device == "auto" and "onnxruntime-gpu" in installed_builds():
        log.warning("Running on the CPU: %s.", _why_no_cuda(built_with_cuda))
    return "cpu"


def open_session(graph: bytes, compute: Compute, **sizes: int) -> Any:
    """`sizes` fixes some of the graph's named dimensions, so that what depends on them is worked out once."""
    ort = onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # Idle threads would spin on cores that the next session, the event loop or another worker needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Plans are kept for each input shape, and nearly every video has a new one.
    options.enable_mem_pattern = False
    # Left to itself, ONNX Runtime counts all of the machine's cores.
    options.intra_op_num_threads = compute.threads or (
        cores if (cores := usable_cores()) < (os.cpu_count() or 1) else 0
    )
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    cuda = _CUDA, _CUDA_OPTIONS | {"enable_cuda_graph": str(int(compute.cuda_graphs))}
    providers = [cuda, _CPU] if compute.device == "cuda" else [_CPU]
    session = ort.InferenceSession(graph, options, providers, enable_fallback=0)
    # Where CUDA's libraries are missing, it leaves that provider out and raises nothing.
    if compute.device == "cuda" and _CUDA not in session.get_providers():
        raise SetupError(_why_no_cuda(built_with_cuda=True))
    return session
