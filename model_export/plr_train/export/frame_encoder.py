"""A pretrained image model -> an ONNX graph from pictures to features, which the service runs without torch."""

import json
import logging
from pathlib import Path

import torch
from torch import Tensor, nn

from plr.core.errors import InputError, SetupError, missing_extra
from plr.runtime import open_session
from plr.settings import Compute
from plr_train.export.graphs import to_onnx
from plr_train.export.parity import TOLERANCE

log = logging.getLogger(__name__)

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class _FrameEncoder(nn.Module):
    def __init__(self, model: nn.Module, mean: Tensor, std: Tensor) -> None:
        super().__init__()
        self.model, self.mean, self.std = model, nn.Buffer(255 * mean), nn.Buffer(255 * std)

    def forward(self, pictures: Tensor) -> Tensor:
        """[N, size, size, 3] of uint8 -> [N, width]: the mean over the picture, and a transformer's class token"""
        hidden = self.model(((pictures.float() - self.mean) / self.std).permute(0, 3, 1, 2)).last_hidden_state
        if hidden.dim() == 4:
            return hidden.mean(dim=(2, 3))
        return torch.cat([hidden[:, 0], hidden[:, 1:].mean(dim=1)], dim=1)


def export_frame_encoder(name: str, size: int) -> bytes:
    """`name` is on the Hugging Face hub, or a folder. Only safetensors are loaded, and none of its code is run."""
    try:
        import transformers
    except ModuleNotFoundError:
        raise missing_extra("transformers", "video") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    log.info("Preparing the encoder %s.", name)
    try:
        model = transformers.AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        described = transformers.utils.cached_file(
            name, "preprocessor_config.json", _raise_exceptions_for_missing_entries=False
        )
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"the encoder {name!r} cannot be loaded ({cause}); check --encoder and the network") from None
    given = json.loads(Path(described).read_text()) if described else {}
    moments = given.get("image_mean", _IMAGENET[0]), given.get("image_std", _IMAGENET[1])
    encoder = _FrameEncoder(getattr(model, "vision_model", model).float(), *map(torch.tensor, moments)).eval()
    pictures = torch.randint(256, (3, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    try:
        with torch.no_grad():
            expected = encoder(pictures)
        graph = to_onnx(encoder, {"pictures": pictures[:2]}, ["features"], {"pictures": {0: "frames"}})
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name} takes no pictures of {size} pixels ({cause}); change --size or --encoder") from None
    found = torch.from_numpy(open_session(graph, Compute()).run(None, {"pictures": pictures.numpy()})[0])
    if found.shape != expected.shape or not (found - expected).abs().max() <= TOLERANCE * expected.abs().max():
        raise SetupError(f"the ONNX graph of {name} does not match torch; choose another --encoder")
    return graph
