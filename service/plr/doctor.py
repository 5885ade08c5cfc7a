"""What `plr doctor` checks."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import redis

from plr.core.errors import PlrError, SetupError
from plr.labelstudio.client import LabelStudio
from plr.refiner import Refiner
from plr.runtime import CLASH, choose_device, installed_builds, onnxruntime
from plr.settings import Settings
from plr.store.blobs import Blobs

FAILED = "FAILED"


class _Unused(Exception):
    """Nothing is wrong; this part is not set up."""


def _runtime() -> str:
    if len(installed_builds()) > 1:
        raise SetupError(CLASH)
    return f"ONNX Runtime {onnxruntime().__version__}"


def _gpu(settings: Settings) -> str:
    if settings.device == "cpu" or (settings.device == "auto" and not shutil.which("nvidia-smi")):
        raise _Unused("PLR_DEVICE is cpu" if settings.device == "cpu" else "no NVIDIA driver, so models run on the CPU")
    return choose_device("cuda")


def _model(path: Path | None) -> str:
    if path is None:
        raise _Unused("give --model to check one")
    refiner = Refiner.load(path)
    refiner.warm_up()
    if (info := refiner.info).video_spec:
        _ = refiner.input.extractor
    takes = f"videos, through {info.video_spec}" if info.video_spec else f"features of width {info.width}"
    takes = f"signals of {info.signal_spec}" if info.signal_spec else takes
    takes = f"poses with {info.pose_spec}" if info.pose_spec else takes
    return f"{info.model} runs on {info.device} in {info.precision}, and takes {takes}"


def _videos() -> str:
    try:
        av, cv2 = map(import_module, ("av", "cv2"))
    except ImportError as error:
        raise SetupError(f"{error}; install av and opencv-python-headless again, and no other opencv package") from None
    return f"PyAV {av.__version__} and OpenCV {cv2.__version__} load"


def _store(settings: Settings) -> str:
    blobs, key = Blobs(settings.store), f"doctor-{secrets.token_hex(8)}"
    try:
        firsts = [blobs.write(key, content, once=True) for content in (b"first", b"second")]
        kept = blobs.read(key)
        blobs.delete([key])
    except OSError as error:
        cause = error.filename or error.strerror
        raise SetupError(f"{blobs} cannot be used ({cause}); check PLR_STORE, its rights and the AWS_* keys") from None
    if (firsts, kept) != ([True, False], b"first"):
        raise SetupError(f"{blobs} lets a second write replace the first; use a store with conditional writes")
    return f"{blobs} can be written and read"


def _redis(settings: Settings) -> str:
    if not settings.redis_url:
        raise _Unused("no PLR_REDIS_URL, so plr serve runs jobs itself")
    url = settings.redis_url.get_secret_value()
    try:
        with redis.from_url(url, socket_timeout=3, socket_connect_timeout=3) as client:
            client.ping()
    except redis.AuthenticationError:
        raise SetupError("Redis refuses the password; correct it in PLR_REDIS_URL, percent-encoded") from None
    except redis.RedisError as error:
        raise SetupError(f"Redis does not answer ({type(error).__name__}); start it, or check PLR_REDIS_URL") from None
    return "it answers"


def _label_studio(settings: Settings) -> str:
    if not settings.label_studio_url:
        raise _Unused("no PLR_LABEL_STUDIO_URL")
    with LabelStudio(settings) as studio:
        studio.check_token()
    return f"{settings.label_studio_url} accepts the token"


def run_checks(settings: Settings, model: Path | None) -> Iterator[tuple[str, str, str]]:
    """Each check's name, its verdict and a note, as soon as it is done."""
    checks: dict[str, Callable[[], str]] = {
        "runtime": _runtime,
        "GPU": partial(_gpu, settings),
        "model": partial(_model, model),
        "videos": _videos,
        "store": partial(_store, settings),
        "Redis": partial(_redis, settings),
        "Label Studio": partial(_label_studio, settings),
    }
    for name, check in checks.items():
        try:
            yield name, "ok", check()
        except _Unused as reason:
            yield name, "unused", str(reason)
        except PlrError as error:
            yield name, FAILED, str(error)
