"""Following the roll: the turns, the anchors, and the change from one view to the next."""

from itertools import cycle, islice

import cv2
import numpy as np
import pytest

from rotbench import Detections, Method, RotbenchError, Stream, robust
from rotbench.geometry import signed
from rotbench.video.handover import Handover
from rotbench.video.turns import TurnTracker
from scripts import clips
from tests import blobs
from tests.helpers import texture
from tests.videos import scene, use_red_probe, view

# At rest, slowly, a spin from nothing to 40 degrees a frame, a dead stop, a jerk and back.
ROLLS = np.cumsum([200] + [0] * 5 + [0.3] * 10 + [40] * 12 + [0] * 3 + [130] + [-15] * 8)


def shaken(pixels, roll, number):
    return view(pixels, roll, np.random.default_rng(number).normal(0, 5, 2))


def blurred(pixels, roll, number):
    smear = 0.4 * (roll - ROLLS[max(number - 1, 0)]) if number != 31 else 0
    exposures = [view(pixels, roll + smear * share) for share in np.linspace(-0.5, 0.5, 15)]
    return np.mean(exposures, axis=0).astype(np.uint8)


def crossed(pixels, roll, number):
    frame = view(pixels, roll)
    frame[20:90, 3 * number : 3 * number + 40] = texture(40, 70)
    return frame


def captioned(pixels, roll, number):
    return cv2.putText(view(pixels, roll), "CAM 1 12:00:00", (4, 110), 0, 0.6, (255,) * 3, 2)


def flickering(pixels, roll, number):
    return (view(pixels, roll) * (0.4, 1.0)[number % 2]).astype(np.uint8)


def narrow(pixels, roll, number):
    return view(pixels, roll, size=(77, 201))


@pytest.mark.parametrize("camera", [shaken, blurred, crossed, captioned, flickering, narrow])
def test_turns_add_up_to_the_roll(camera):
    tracker, pixels = TurnTracker(), scene()
    turns = [tracker.follow(camera(pixels, roll, number)) for number, roll in enumerate(ROLLS)]
    assert "cut" not in [turn.kind for turn in turns[1:]]
    total = np.cumsum([turn.degrees for turn in turns])
    assert np.abs(signed(total - ROLLS + ROLLS[0])).max() < 3


def test_a_cut_is_noticed_even_under_a_caption():
    plain, under_caption = TurnTracker(), TurnTracker()
    for seed in range(10):
        assert plain.follow(view(scene(seed), 0)).kind == "cut"
        assert under_caption.follow(captioned(scene(seed), 0, 0)).kind in ("cut", "rough")


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (2000, 3), (2, 700)])
def test_frames_of_any_size(size):
    tracker, rng = TurnTracker(), np.random.default_rng(0)
    frame = rng.integers(0, 256, (size[1], size[0], 3), np.uint8)
    assert all(abs(tracker.follow(frame).degrees) < 1 for _ in range(3))


def errors_of(stream, frames, rolls):
    return np.abs(signed(np.array([stream.run(frame).angle for frame in frames]) - rolls))


def test_the_roll_is_followed_across_a_cut_with_few_probes(monkeypatch):
    use_red_probe(monkeypatch)
    stream, rolls = Stream(blobs.detect), np.concatenate([ROLLS, 77 - ROLLS])
    frames = [view(scene(number // len(ROLLS)), roll) for number, roll in enumerate(rolls)]
    blobs.calls.clear()
    assert errors_of(stream, frames, rolls).max() < 2
    assert stream.probes <= 6 and len(blobs.calls) < 2.2 * len(frames)


@pytest.mark.parametrize("errors", [[180], [0, 90], [0, 0, 180], [0, 0, 0, 90, 90]])
def test_a_probe_that_is_sure_and_wrong_is_outvoted(monkeypatch, errors):
    use_red_probe(monkeypatch, errors)
    stream, pixels, rolls = Stream(blobs.detect), scene(), 20 + 3 * np.arange(110)
    assert errors_of(stream, [view(pixels, roll) for roll in rolls], rolls)[5:].max() < 3
    assert stream.probes > len(errors)


def test_black_frames_keep_the_roll_and_cost_no_probe(monkeypatch):
    use_red_probe(monkeypatch)
    stream, black = Stream(blobs.detect), np.zeros((120, 160, 3), np.uint8)
    assert stream.run(black).angle is None
    frames = [view(scene(), 50), *[black] * 20, view(scene(), 110)]
    assert errors_of(stream, frames, [50] * 21 + [110]).max() < 2
    assert stream.probes == 1


@pytest.mark.parametrize("kind", ["rolled", "overhead", "directionless"])
def test_a_fixed_camera_settles_until_it_is_moved(monkeypatch, kind):
    use_red_probe(monkeypatch, kind=kind)
    stream, still = Stream(blobs.detect), view(scene(), 30)
    for number in islice(cycle(range(0, 140, 2)), 200):
        frame = still.copy()
        frame[80:110, number : number + 20] = texture(20, 30) // 2
        stream.skip(frame)
    assert stream.run(still).scene == kind and stream.probes == 3
    stream.skip(view(scene(), 60))
    assert stream.probes == 4


def test_an_unsure_roll_runs_every_quarter_turn(monkeypatch):
    use_red_probe(monkeypatch, spread=1000)
    blobs.calls.clear()
    Stream(blobs.detect).run(view(scene(), 30))
    assert len(blobs.calls) == 4


def test_two_streams_of_one_detector_share_nothing(monkeypatch):
    use_red_probe(monkeypatch)
    detect = robust(blobs.detect)
    first, second, alone = Stream(detect), Stream(detect), Stream(detect)
    for roll in ROLLS[:20]:
        frame = view(scene(), roll)
        angle = first.run(frame).angle
        second.run(view(scene(1), -2 * roll))
        assert angle == alone.run(frame).angle
    assert first.probes == second.probes == 3
    with pytest.raises(RotbenchError, match="its own method"):
        Stream(detect, "tta4")


def test_each_stream_has_its_own_copy_of_a_users_method():
    class Counting(Method):
        seen = 0

        def run(self, views):
            self.seen += 1
            return Detections([[0, 0, self.seen, 1]], [1], ["frames"])

    detect, frame = robust(blobs.detect, Counting()), view(scene(), 0)
    first, second = Stream(detect), Stream(detect)
    assert [stream(frame).xyxy[0, 2] for stream in (first, first, second)] == [1, 2, 1]


def lefts(rolls):
    """Where a box begins, if each choice of views finds it 12 pixels from the last one's."""

    def run_plan(plan):
        left = {(0, True): 0, (0, False): 12, (270, False): 24}[*plan.quarters, not plan.upright]
        return Detections([[left, 0, left + 100, 100]], [0.9], ["car"])

    handover, found = Handover(6), []
    for roll in rolls:
        handover.follow(roll)
        found.append(handover.detect(run_plan))
    assert all(one.scores == pytest.approx([0.9]) for one in found)
    return np.array([one.xyxy[0, 0] for one in found])


@pytest.mark.parametrize("rolls", [np.arange(60), [44] * 3 + [48] * 3 + [42] * 2 + [48] * 9])
def test_boxes_glide_from_one_quarter_turn_to_the_next(rolls):
    places = lefts(rolls)
    assert places[-1] == 24 and np.abs(np.diff(places)).max() <= 12 / 2


def test_a_roll_that_trembles_at_45_degrees_keeps_its_views():
    assert set(lefts([44, 46] * 10)) == {12}


def test_real_footage(shared):
    stream, street = Stream(blobs.detect), shared / "video" / "street.mp4"
    frames = list(clips.rolled([clips.footage(street, 0, 40)], seed=5))
    errors = errors_of(stream, [one.pixels for one in frames], [one.roll for one in frames])
    assert errors[5:].max() < 22.5 and stream.probes < 8
