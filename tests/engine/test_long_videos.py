import numpy as np
import pytest

import plr
from helpers import spans
from plr.engine.bundle import Bundle
from plr.engine.manifest import ModelSpec


def with_window(refiner, rows):
    bundle = refiner.bundle
    fields = bundle.manifest.model_dump(include=set(ModelSpec.model_fields))
    fields["decoding"]["windowing"]["rows"] = rows
    return plr.Refiner(Bundle.of(ModelSpec.model_validate(fields), bundle.graphs), "cpu")


@pytest.mark.parametrize("rate", [4, 5.3])
def test_chunks_give_the_result_of_the_whole(refiner, video, monkeypatch, rate):
    features = np.tile(video.features, (12, 1)).astype(np.float16)
    features += np.random.default_rng(0).normal(0, 0.3, features.shape).astype(np.float16)
    starts = np.random.default_rng(0).uniform(-2, len(features) / rate - 3, 300)
    candidates = [(start, start + 3 + number % 20) for number, start in enumerate(starts)]

    def results(refiner):
        encoded = refiner.encode(features, rate=rate)
        found = sorted(refiner.detect(encoded, min_confidence=0.05).segments, key=lambda s: (s.label, s.original.start))
        segments = [*found, *refiner.refine(encoded, candidates, tolerance=0.3).segments]
        return encoded.latent, spans(segments), np.array([segment.confidence for segment in segments])

    whole = results(refiner)
    monkeypatch.setattr("plr.engine.pipeline.CHUNK_ROWS", 512)
    chunked = results(with_window(refiner, 512))

    for ours, theirs in zip(chunked, whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=5e-3)


def test_a_bad_value_far_into_a_video_is_placed(refiner):
    features = np.zeros((20_000, 16), np.float16)
    features[19_000, 3] = np.inf

    with pytest.raises(plr.InputError, match="row 19000, column 3"):
        refiner.encode(features)
