import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from plr.cli.terminal import printable
from plr.core.errors import PlrError, SetupError, missing_extra

if TYPE_CHECKING:
    from plr.settings import Settings


class _Unused(Exception):
    """Nothing is wrong; this part is not set up."""


def _runtime(_: "Settings") -> str:
    from plr.runtime import CLASH, installed_builds, onnxruntime

    if len(installed_builds()) > 1:
        raise SetupError(CLASH)
    return f"ONNX Runtime {onnxruntime().__version__}"


def _gpu(settings: "Settings") -> str:
    import shutil

    from plr.runtime import choose_device

    if settings.device == "cpu" or (settings.device == "auto" and not shutil.which("nvidia-smi")):
        raise _Unused("PLR_DEVICE is cpu" if settings.device == "cpu" else "no NVIDIA driver, so models run on the CPU")
    return choose_device("cuda")


def _model(path: Path | None) -> str:
    from plr.refiner import Refiner

    if path is None:
        raise _Unused("give --model to check one")
    refiner = Refiner.load(path)
    refiner.warm_up()
    if (info := refiner.info).video_spec:
        _ = refiner.input.extractor
    takes = f"videos, through {info.video_spec}" if info.video_spec else f"features of width {info.width}"
    takes = f"signals of {info.signal_spec}" if info.signal_spec else takes
    return f"{info.model} runs on {info.device} in {info.precision}, and takes {takes}"


def _videos(settings: "Settings") -> str:
    from importlib.util import find_spec

    if find_spec("av"):
        return "PyAV is installed"
    if settings.label_studio_url:
        raise missing_extra("PyAV", "decode")
    raise _Unused(str(missing_extra("PyAV", "decode")))


def _store(settings: "Settings") -> str:
    from plr.store.blobs import Blobs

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


def _redis(settings: "Settings") -> str:
    import redis

    if not settings.redis_url:
        raise _Unused("no PLR_REDIS_URL, so plr serve runs jobs itself")
    try:
        with redis.from_url(
            settings.redis_url.get_secret_value(), socket_timeout=3, socket_connect_timeout=3
        ) as client:
            client.ping()
    except redis.AuthenticationError:
        raise SetupError("Redis refuses the password; correct it in PLR_REDIS_URL, percent-encoded") from None
    except redis.RedisError as error:
        raise SetupError(f"Redis does not answer ({type(error).__name__}); start it, or check PLR_REDIS_URL") from None
    return "it answers"


def _label_studio(settings: "Settings") -> str:
    from plr.labelstudio.client import LabelStudio

    if not settings.label_studio_url:
        raise _Unused("no PLR_LABEL_STUDIO_URL")
    with LabelStudio(settings) as studio:
        studio.check_token()
    return f"{settings.label_studio_url} accepts the token"


def doctor(model: Annotated[Path | None, Option("--model", metavar="MODEL", help="A bundle to try.")] = None) -> None:
    """Check this machine and the PLR_* settings, and say how to fix what fails."""
    from plr.settings import Settings

    settings, failed = Settings.load(), []
    checks: dict[str, Callable[[Settings], str]] = {
        "runtime": _runtime,
        "GPU": _gpu,
        "model": lambda _: _model(model),
        "videos": _videos,
        "store": _store,
        "Redis": _redis,
        "Label Studio": _label_studio,
    }
    for name, check in checks.items():
        try:
            mark, note = "ok", check(settings)
        except _Unused as reason:
            mark, note = "unused", str(reason)
        except PlrError as error:
            mark, note = "FAILED", str(error)
            failed.append(name)
        print(f"{name:<14}{mark:<8}{printable(note)}", flush=True)
    if failed:
        raise SetupError(f"these checks failed: {', '.join(failed)}")
