import torch

from plr_train.model import Learner, Model
from plr_train.refiner.edges import EdgeModel


def random_model(spec, options):
    sizes = spec.width, len(spec.classes)
    model = Model(Learner(*sizes, options), None if options.refiner == "paper" else EdgeModel(*sizes, members=2))
    # Residual scales and some output layers start near zero, which would hide a fault behind them.
    for name, weights in model.requires_grad_(False).named_parameters():
        if "region" not in name:
            weights += 0.4 / options.width**0.5 * torch.randn_like(weights)
    return model
