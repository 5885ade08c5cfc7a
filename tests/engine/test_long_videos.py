from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plr
from helpers import spans
from plr.engine import latent
from plr.engine.bundle import Bundle
from plr.engine.manifest import ModelSpec
from plr.engine.onnx_network import OnnxNetwork


def with_window(refiner, rows):
    bundle = refiner.bundle
    fields = bundle.manifest.model_dump(include=set(ModelSpec.model_fields))
    fields["decoding"]["windowing"]["rows"] = rows
    return plr.Refiner(Bundle.of(ModelSpec.model_validate(fields), bundle.graphs), refiner.compute)


@pytest.mark.parametrize("rate", [4, 5.3])
def test_chunks_give_the_result_of_the_whole(refiner, video, monkeypatch, rate):
    features = np.tile(video.features, (12, 1)).astype(np.float16)
    features += np.random.default_rng(0).normal(0, 0.3, features.shape).astype(np.float16)
    starts = np.random.default_rng(0).uniform(-2, len(features) / rate - 3, 300)
    candidates = [(start, start + 3 + number % 20) for number, start in enumerate(starts)]

    def results(refiner):
        encoded = refiner.encode(features, rate=rate)
        found = refiner.detect(encoded, min_confidence=0.05).segments
        segments = [*found, *refiner.refine(encoded, candidates, tolerance=0.3).segments]
        return encoded.latent.whole(), np.column_stack([spans(segments), [segment.confidence for segment in segments]])

    whole = results(refiner)
    for module in ("pipeline", "latent"):
        monkeypatch.setattr(f"plr.engine.{module}.CHUNK_ROWS", 512)
    chunked = results(with_window(refiner, 512))

    np.testing.assert_allclose(chunked[0], whole[0], atol=5e-3)
    # Rounding differs with a chunk's place, and may take the odd detection across a threshold.
    alike = np.abs(chunked[1][:, None] - whole[1]).max(axis=2) < 5e-3
    assert min(alike.any(axis=0).mean(), alike.any(axis=1).mean()) > 0.98


def test_a_bad_value_far_into_a_video_is_placed(refiner):
    features = np.zeros((20_000, 16), np.float16)
    features[19_000, 3] = np.inf

    with pytest.raises(plr.InputError, match="row 19000, column 3"):
        refiner.encode(features)
    with pytest.raises(plr.InputError, match="row 19000, column 3"):
        refiner.refine(features, [(4745, 4755)], rate=3.99)


@pytest.fixture(scope="module")
def long(refiner, video):
    features = np.tile(video.features, (40, 1))[:11_003]
    features += np.random.default_rng(0).normal(0, 0.3, features.shape).astype(features.dtype)
    return {rows: (features[:rows], refiner.encode(features[:rows])) for rows in (3001, 11_003)}


places = st.lists(st.tuples(st.floats(0, 0.999), st.floats(0.05, 60)), min_size=1, max_size=5)


@settings(max_examples=30)
@given(st.sampled_from([3001, 11_003]), places, st.floats(0, 1))
def test_encoding_only_what_candidates_read_changes_nothing(refiner, long, rows, places, tolerance):
    features, whole = long[rows]
    candidates = [(share * rows / 4, share * rows / 4 + seconds) for share, seconds in places]

    lazy = refiner.refine(features, candidates, tolerance=tolerance)

    assert lazy == refiner.refine(whole, candidates, tolerance=tolerance)


def test_a_candidate_that_reads_further_than_was_guessed_runs_again(refiner, long, monkeypatch):
    features, whole = long[3001]
    # Far too short for their class, so that their windows grow.
    candidates = [(start, start + 2.5, "chop") for start in (100, 300, 500)]
    expected = refiner.refine(whole, candidates, tolerance=0.5)
    guesses = iter([0.0])
    widened = latent.widened
    monkeypatch.setattr(latent, "widened", lambda spans, lengths: widened(spans, next(guesses, lengths)))

    assert refiner.refine(features, candidates, tolerance=0.5) == expected


def test_few_rows_are_encoded_and_none_twice(refiner, long, monkeypatch):
    (features, whole), counts, encode = long[11_003], [], OnnxNetwork.encode
    monkeypatch.setattr(OnnxNetwork, "encode", lambda self, rows: counts.append(len(rows)) or encode(self, rows))
    video, candidates = refiner.open(features), [[(start, start + 8)] for start in (0, 900, 905, 2740)]

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda own: refiner.refine(video, own), candidates))
    first = list(counts)

    assert replies == [refiner.refine(video, own) for own in candidates]
    assert counts == first
    assert sum(counts) < 1000
    assert refiner.detect(video) == refiner.detect(whole)
