from contextlib import suppress

import pytest

from plr.core.errors import InputError
from plr_train.options import METHODS, PRESETS, Options


@pytest.mark.parametrize(
    ("chosen", "change", "reason"),
    [
        ({}, {"filters": 2}, "--detector windows"),
        ({}, {"durations": 48}, "--detector bmn"),
        ({"detector": "windows"}, {"label_smoothing": 0.1}, "--detector actionformer"),
        ({"detector": "windows"}, {"decoding": {"keep": 5}}, "policy"),
        ({"detector": "windows"}, {"rounds": 2}, "no pseudo-labels"),
        ({"detector": "bmn"}, {"heads": 2}, "no attention"),
        ({"method": "paper"}, {"edge_steps": 5}, "no edge model"),
        ({"method": "supervised"}, {"student_noise": 0.1}, "no student"),
        ({"method": "supervised", "student_steps": 5}, {"threshold": 0.1}, "no pseudo-labels"),
        ({"unlabelled_share": 0}, {"awl": "off"}, "no pseudo-labels"),
        ({"steps": 5}, {"epochs": 5}, "steps is set"),
        ({"student_steps": 5}, {"student_epochs": 5}, "student_steps is set"),
        ({"batch_size": 2}, {"short_crops": False}, "batch_size"),
        ({"votes": 1}, {"vote_noise": 0.1}, "two votes"),
    ],
    ids=str,
)
def test_an_option_without_effect_is_refused_with_the_reason(chosen, change, reason):
    Options.preset("small", **chosen)

    with pytest.raises(InputError, match=f"{next(iter(change))} would have no effect, as .*{reason}"):
        Options.preset("small", **chosen, **change)


def test_every_option_can_be_set_with_one_of_the_detectors():
    accepted = set()
    for detector in ("actionformer", "bmn", "windows"):
        for name, value in Options.preset("small", detector=detector):
            with suppress(InputError):
                Options.preset("small", **{"detector": detector, name: value})
                accepted.add(name)

    assert accepted == set(Options.model_fields)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("detector", ["actionformer", "bmn"])
@pytest.mark.parametrize("method", METHODS)
def test_what_a_preset_or_a_stored_run_sets_is_never_refused(preset, detector, method):
    options = Options.preset(preset, detector=detector, method=method)

    assert Options.model_validate_json(options.model_dump_json()) == options


def test_a_second_stage_on_labelled_videos_takes_the_students_options():
    assert Options.preset("small", method="supervised", student_steps=5, student_gain=0.1).student_gain == 0.1


def test_bmns_width_need_not_suit_attention_heads():
    assert Options.preset("small", detector="bmn", width=12).width == 12
