"""A pretrained image model -> an ONNX graph from pictures to features, which the service runs without torch."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from plr.core.errors import InputError, SetupError
from plr.runtime import open_session
from plr.settings import Compute
from plr_train.detectors.base import Signature
from plr_train.export.bundle import TOLERANCE, to_onnx

log = logging.getLogger(__name__)

_PROCESSOR_FILES = "preprocessor_config.json", "processor_config.json"
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _FrameEncoder(nn.Module):
    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float], bgr: bool = False) -> None:
        super().__init__()
        self.model, self.bgr = model, bgr
        self.mean, self.std = nn.Buffer(255 * torch.tensor(mean)), nn.Buffer(255 * torch.tensor(std))

    def forward(self, pictures: Tensor) -> Tensor:
        """[N, size, size, 3] of uint8 -> [N, width]: the mean over the picture, and a transformer's class token"""
        pixels = pictures.float().flip(3) if self.bgr else pictures.float()
        hidden = self.model(((pixels - self.mean) / self.std).permute(0, 3, 1, 2)).last_hidden_state
        if hidden.dim() == 4:
            return hidden.mean(dim=(2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(dim=1)], dim=1)


def _preprocessing(name: str) -> tuple[Sequence[float], Sequence[float], bool]:
    """The mean and spread that the model's own processor takes from colours of 0 to 1, and whether it makes them BGR.

    They are read off what it does to plain pictures, as each kind of processor has its own settings and defaults.
    """
    from transformers.models.auto.image_processing_auto import AutoImageProcessor
    from transformers.utils import cached_file

    if not any(cached_file(name, file, _raise_exceptions_for_missing_entries=False) for file in _PROCESSOR_FILES):
        log.warning("%s was saved without an image processor, so its pictures are normalised as for ImageNet.", name)
        return *_IMAGENET, False
    processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False, backend="pil")
    pictures = [np.full((64, 64, 3), colour, np.uint8) for colour in (0, 255, (255, 0, 0))]
    pixels = processor(pictures, return_tensors="np")["pixel_values"].astype(np.float64)
    black, white, red = pixels[..., pixels.shape[-2] // 2, pixels.shape[-1] // 2].reshape(3, 3)
    # Five digits leave out the processor's float32 rounding, so a model gives the same graph on every machine.
    mean, std = ([float(f"{value:.5g}") for value in values / (white - black)] for values in (0 - black, 1))
    return mean, std, bool(red[2] != black[2])


def export_frame_encoder(name: str, size: int) -> bytes:
    """`name` is on the Hugging Face hub, or a folder. Only safetensors are loaded, and none of its code is run."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    log.info("Preparing the encoder %s.", name)
    try:
        model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        preprocessing = _preprocessing(name)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the encoder {name!r} cannot be loaded ({cause}); check --encoder and the network") from None
    encoder = _FrameEncoder(getattr(model, "vision_model", model).float(), *preprocessing).eval()
    pictures = torch.randint(256, (3, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            expected = encoder(pictures)
        graph = to_onnx(encoder, Signature({"pictures": pictures[:2]}, ["features"], {"pictures": {0: "frames"}}))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} takes no pictures of {size} pixels ({cause}); change --size or --encoder") from None
    found = torch.from_numpy(open_session(graph, Compute()).run(None, {"pictures": pictures.numpy()})[0])
    if found.shape != expected.shape or not (found - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise SetupError(f"the ONNX graph of {name} does not match torch; choose another --encoder")
    return graph
