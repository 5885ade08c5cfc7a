import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plr
from helpers import spans
from plr.core.segments import tiou


def test_rough_labels_get_tighter(refiner, video):
    rough = np.array([(c["start"], c["end"]) for c in video.candidates])

    refined = refiner.refine(video.features, video.candidates, tolerance=0.15).segments

    assert tiou(spans(refined), spans(video.truth)).mean() > tiou(rough, spans(video.truth)).mean() + 0.08
    assert spans(s.original for s in refined).tolist() == rough.tolist()


def test_detection_finds_the_true_segments(refiner, video):
    found = refiner.detect(video.features).segments

    overlaps = tiou(spans(video.truth)[:, None], spans(found)[None])
    assert overlaps.max(axis=1).min() > 0.5
    assert [found[i].label for i in overlaps.argmax(axis=1)] == [s.label for s in video.truth]
    assert [s.confidence for s in found] == sorted((s.confidence for s in found), reverse=True)
    assert len(refiner.detect(video.features, min_confidence=0).segments) > len(found)


def test_a_given_label_is_kept_and_a_missing_one_predicted(refiner, video):
    true = video.truth[0]
    other = next(name for name in refiner.info.classes if name != true.label)

    wrong, unlabelled = refiner.refine(video.features, [(true.start, true.end, other), (true.start, true.end)]).segments

    assert (wrong.label, unlabelled.label) == (other, true.label)
    assert wrong.confidence < 0.5 < unlabelled.confidence


candidates = st.tuples(st.floats(-3, 74), st.floats(1e-9, 70)).map(lambda c: (c[0], max(c[0], 0) + c[1]))


@given(
    st.lists(candidates, max_size=14), st.just("auto") | st.floats(0, 1), st.none() | st.floats(0, 3), st.floats(0, 1)
)
def test_every_reply_is_well_formed(refiner, video, rough, tolerance, max_shift, progress):
    options = {"tolerance": tolerance, "max_shift": max_shift, "progress": progress}

    segments = refiner.refine(video.features, rough, **options).segments

    assert [(s.original.start, s.original.end) for s in segments] == rough
    for s in segments:
        assert s.start < s.end
        assert 0 <= s.confidence <= 1
        assert 0 <= s.mie <= 1
        assert 0 <= s.start_std + s.end_std < math.inf
        assert s.weight == pytest.approx(math.exp((2 * progress - 1) * s.mie))
        limit = 0 if tolerance == 0 else math.inf if max_shift is None else max_shift + 1e-9
        assert max(abs(s.start - s.original.start), abs(s.end - s.original.end)) <= limit


@pytest.mark.parametrize("rate", [2, 7])
def test_features_at_another_rate_give_the_same_seconds(refiner, video, rate):
    times = (np.arange(len(video.features)) + 0.5) / 4
    wanted = (np.arange(int(len(times) * rate / 4)) + 0.5) / rate
    resampled = np.stack([np.interp(wanted, times, column) for column in video.features.T], axis=1)

    refined = refiner.refine(resampled, video.candidates, rate=rate, tolerance=0.15).segments

    assert np.median(abs(spans(refined) - spans(video.truth))) < 0.25


def test_an_offset_moves_the_whole_video(refiner, video):
    late = [c | {"start": c["start"] + 1e9, "end": c["end"] + 1e9} for c in video.candidates]

    moved = refiner.refine(video.features, late, offset=1e9 + 0.125).segments

    assert spans(moved) - 1e9 == pytest.approx(
        spans(refiner.refine(video.features, video.candidates).segments), abs=1e-3
    )


def test_threads_get_the_same_reply(refiner, video):
    encoded = refiner.encode(video.features)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: refiner.refine(encoded, video.candidates), range(8)))

    assert replies == [refiner.refine(video.features, video.candidates)] * 8


def test_a_long_video_is_not_cut_off_at_a_fixed_count(refiner, video):
    long = refiner.encode(np.tile(video.features, (60, 1)))

    found, kept = (refiner.detect(long, min_confidence=floor).segments for floor in (0, None))

    copies = np.concatenate([spans(video.truth) + copy * len(video.features) / 4 for copy in range(60)])
    assert len(kept) > 0.9 * len(copies) > 200
    assert tiou(copies[:, None], spans(found)).max(axis=1).min() > 0.5


def test_huge_finite_features_give_finite_results(refiner, video):
    (segment,) = refiner.refine(video.features * 1e37, [(1, 5)]).segments

    assert np.isfinite([segment.start, segment.end, segment.confidence, segment.mie]).all()


def test_a_video_encoded_by_another_model_is_refused(demo, refiner, video):
    with pytest.raises(plr.InputError, match="another Refiner"):
        plr.Refiner.load(demo.model).detect(refiner.encode(video.features))


def test_serving_imports_no_torch_and_switches_telemetry_off_first(demo):
    script = """
import os, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime"
                 and seen.append(os.environ["ORT_DISABLE_TELEMETRY"]))
import plr, plr.server.server, plr.cli.main
plr.Refiner.load(sys.argv[1]).warm_up()
print(seen[0], "torch" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script, demo.model], capture_output=True, text=True)

    assert result.stdout.split() == ["1", "False"], result.stderr


def test_touching_edges_still_touch(refiner, video):
    cuts = np.arange(2, 70, 6.1).tolist()

    refined = spans(refiner.refine(video.features, list(pairwise(cuts)), tolerance=0.3).segments)

    assert refined[1:, 0].tolist() == refined[:-1, 1].tolist() != cuts[1:-1]


def test_the_order_of_the_candidates_changes_nothing(refiner, video):
    forwards, backwards = (refiner.refine(video.features, video.candidates[::step]) for step in (1, -1))

    assert forwards.tolerance == backwards.tolerance
    assert spans(forwards.segments) == pytest.approx(spans(backwards.segments[::-1]), abs=1e-4)


def test_confidence_is_in_the_segment_that_comes_back(refiner, video):
    true = video.truth[2]
    rough = [(true.start + 0.35 * (true.end - true.start), true.end + 0.5 * (true.end - true.start), true.label)]

    free, capped, still = (
        refiner.refine(video.features, rough, **options).segments[0]
        for options in ({"tolerance": 0.4}, {"tolerance": 0.4, "max_shift": 0}, {"tolerance": 0})
    )

    assert capped.confidence == pytest.approx(still.confidence)
    assert capped.confidence < free.confidence
    assert capped.end_std > abs(capped.end - free.end)
