"""The reference ActionFormer, or our own model run as the reference runs, for want of it."""

import math
import sys
from contextlib import redirect_stdout

import numpy as np
import torch
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel

from plr.engine.decode import decode
from plr_train.data.augment import collate, draw_view
from plr_train.model import Learner
from workloads import GRID

CROP = 2304


def _reference(checkout, device):
    sys.path.insert(0, str(checkout))
    from libs.core import load_config
    from libs.modeling import make_meta_arch

    config = load_config(checkout / "configs" / "thumos_i3d.yaml")
    return config, make_meta_arch(config["model_name"], **config["model"]).to(device)


def _video(features):
    timing = {"fps": 30, "duration": len(features) / GRID.rate, "feat_stride": 4, "feat_num_frames": 16}
    return {"video_id": "v", "feats": torch.from_numpy(features).T, **timing}


def detector(work, checkout, device):
    """-> a function from a host array to segments after Soft-NMS"""
    if checkout:
        model = _reference(checkout, device)[1].eval()
        return torch.no_grad()(lambda features: model([_video(features)]))
    model, spec = work.network()
    encoder, pyramid = model.encoder.encoder.to(device), model.detector.to(device)

    @torch.no_grad()
    def detect(features):
        rows = torch.from_numpy(features).to(device)[None]
        padding = 0, 0, 0, max(CROP, 576 * math.ceil(len(features) / 576)) - len(features)
        mask = F.pad(torch.ones_like(rows[..., :1]), padding)
        spans, scores, _ = pyramid(encoder(F.pad(rows, padding), mask), mask)
        return decode(spans[0].cpu().numpy(), scores[0].cpu().numpy(), len(features), spec.decoding)

    return detect


def training_step(trainer, checkout):
    """-> a function that takes one step on the videos with these indices, as `trainer` would

    The reference loads in other processes, so its crops are made beforehand.
    """
    if not checkout:
        return _plain_step(trainer)
    config, model = _reference(checkout, trainer.device)
    from libs.datasets.data_utils import truncate_feats
    from libs.utils import ModelEma, make_optimizer, make_scheduler, train_one_epoch

    optimiser, average = make_optimizer(model, config["opt"]), ModelEma(model)
    scheduler = make_scheduler(optimiser, config["opt"], 100)

    def view(video):
        labels = {
            "segments": torch.from_numpy(video.spans.astype(np.float32)),
            "labels": torch.from_numpy(video.labels),
        }
        return truncate_feats(_video(np.load(video.path)) | labels, CROP, 0.5, 2.0, [0.9, 1.0])

    views = list(map(view, trainer.dataset.videos))

    def step(indices):
        batch = [views[index] for index in indices]
        with redirect_stdout(None):
            train_one_epoch([batch], model, optimiser, scheduler, 0, average, clip_grad_l2norm=1.0)

    return step


def _plain_step(trainer):
    dataset, options, rng = trainer.dataset, trainer.options, np.random.default_rng(0)
    model = Learner(len(dataset.mean), len(dataset.classes), options).to(trainer.device)
    for layer in model.modules():
        # Channels first, as the reference has them: a wide convolution's backward pass is far slower otherwise.
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].clone(memory_format=torch.contiguous_format))
    optimiser, average = torch.optim.AdamW(model.parameters(), 1e-4), AveragedModel(model)

    def step(indices):
        views = [draw_view(dataset.videos[index], options, rng) for index in indices]
        views = [view._replace(features=np.resize(view.features, (CROP, len(dataset.mean)))) for view in views]
        features, _, truth = collate(views, trainer.device)
        mask = torch.ones_like(features[..., :1])
        optimiser.zero_grad()
        model.detector.loss(model.encoder(features, mask), mask, truth).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        average.update_parameters(model)

    return step
