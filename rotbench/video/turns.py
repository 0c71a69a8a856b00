"""How far the picture has turned since the last frame, measured on a small grey copy.

Corners of a key frame are followed by optical flow, and a similarity is fitted to those that
agree. Errors add up only when the key frame is replaced, so a camera at rest does not drift.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from rotbench.geometry import signed
from rotbench.geometry.rotation import size_of
from rotbench.images import scaled_size
from rotbench.methods.scaled_image import content_outline

_AREA = 160 * 160
_CORNERS, _CORNER_SPACING, _CORNER_QUALITY = 120, 7, 0.002
_WINDOW, _PYRAMID_LEVELS = 11, 2
# A corner that is followed there and back must come home within this many pixels.
_ROUND_TRIP = 0.7
_INLIER_PIXELS = 1.0
_LEAST_INLIERS = 10
# Shares of a key frame's corners that agree: a match, one worth no second try, and a fresh key.
_LEAST_SHARE, _GOOD_SHARE, _FRESH_SHARE = 0.15, 0.4, 0.7
_MOST_ZOOM = 1.4
# The standard deviation of the grey levels of a frame that shows nothing.
_BLANK_CONTRAST = 2.5
# A camera has moved once the middle of its picture has, by this many of the small frame's pixels.
_MOVED_PIXELS = 3.0
_RINGS, _SPOKES = 24, 180
_LEAST_CORRELATION, _LEAST_RING_CORRELATION = 0.45, 0.6


@dataclass(frozen=True)
class Turn:
    """From one frame to the next."""

    kind: str
    """`measured`; `rough`, where blur or a change of content leaves doubt; `cut`; or `blank`."""
    degrees: float = 0.0
    """Counter-clockwise."""
    shift: complex = 0j
    """How far the middle of the picture went right and up, in shares of its long side."""
    has_moved: bool = False
    """Whether the camera has left the place where it last was, by more than a tremor."""


class _Thumbnail:
    """A frame at a size where measuring takes about a millisecond."""

    def __init__(self, pixels: np.ndarray) -> None:
        width, height = size_of(pixels)
        size = scaled_size((width, height), math.sqrt(_AREA / (width * height)))
        # Halving is the one area average that OpenCV does fast.
        double = cv2.cvtColor(cv2.resize(pixels, (2 * size[0], 2 * size[1])), cv2.COLOR_RGB2GRAY)
        self.size, self.grey = size, cv2.resize(double, size, interpolation=cv2.INTER_AREA)
        self.centre = (size[0] - 1) / 2, (size[1] - 1) / 2

    @property
    def is_blank(self) -> bool:
        return cv2.meanStdDev(self.grey)[1].item() < _BLANK_CONTRAST

    @cached_property
    def detail(self) -> np.ndarray:
        """Local contrast alone, which a change of exposure leaves as it was."""
        grey = self.grey.astype(np.float32)
        detail = grey - cv2.blur(grey, (15, 15))
        strength = cv2.blur(np.abs(detail), (15, 15)) + 4
        return cv2.convertScaleAbs(np.maximum(128 + 50 * detail / strength, 0))

    @cached_property
    def inside(self) -> np.ndarray:
        """A mask without the edge of any black border, which stays put as the scene turns."""
        outline = content_outline(cv2.cvtColor(self.grey, cv2.COLOR_GRAY2RGB))
        mask = cv2.fillConvexPoly(np.zeros_like(self.grey), outline.round().astype(np.int32), 255)
        return cv2.erode(mask, np.ones((_WINDOW, _WINDOW), np.uint8), borderValue=0)

    @cached_property
    def corners(self) -> np.ndarray:
        """(N, 2), spread out so that the background outvotes a busy object or a caption."""
        found = cv2.goodFeaturesToTrack(
            self.detail, _CORNERS, _CORNER_QUALITY, _CORNER_SPACING, mask=self.inside
        )
        return np.zeros((0, 2), np.float32) if found is None else found[:, 0]

    @cached_property
    def features(self) -> tuple[Any, np.ndarray | None]:
        orb = cv2.ORB_create(400, nlevels=3, edgeThreshold=12, patchSize=21, fastThreshold=10)
        return orb.detectAndCompute(self.detail, self.inside)

    @cached_property
    def rings(self) -> np.ndarray:
        """The spectrum of each ring about the centre, scaled so that products are correlations."""
        smooth = cv2.GaussianBlur(self.grey.astype(np.float32), (0, 0), 1.5)
        radius = 0.45 * min(self.size)
        flags = cv2.INTER_LINEAR | cv2.WARP_FILL_OUTLIERS
        polar = cv2.warpPolar(smooth, (_RINGS, _SPOKES), self.centre, radius, flags)
        spectrum = np.fft.rfft(polar, axis=0)
        # Any two scenes that are brighter on one side would agree in the lowest harmonics.
        spectrum[:3] = 0
        spectrum *= np.sqrt(np.arange(len(spectrum)).clip(max=12))[:, None]
        return spectrum / (np.linalg.norm(np.fft.irfft(spectrum, axis=0)) + 1e-6)


@dataclass(frozen=True)
class _Match:
    motion: np.ndarray
    """(3, 3): the similarity from the earlier frame's pixels to the later one's."""
    share: float
    """Of the earlier frame's corners that are still in view, those that agree with it."""
    kept: float
    """The same, of all its corners."""


class TurnTracker:
    """Takes a video's frames in order."""

    def __init__(self) -> None:
        self._key: _Thumbnail | None = None
        self._last: _Thumbnail | None = None
        self._since_key = self._step = self._since_rest = np.eye(3)

    def follow(self, pixels: np.ndarray) -> Turn:
        """The turn to this (H, W, 3) RGB frame, from the last one that was not blank."""
        frame = _Thumbnail(pixels)
        if frame.is_blank:
            return Turn("blank")
        key, last, self._last = self._key, self._last, frame
        match = None
        if key is None or last is None or last.size != frame.size:
            kind, step = "cut", np.eye(3)
        else:
            match = _refine(key, frame, self._step @ self._since_key)
            kind, step = self._measure(last, frame, match)
        if match and match.kept >= _FRESH_SHARE:
            self._since_key = match.motion
        else:
            self._key, self._since_key = frame, np.eye(3)
        self._step = step
        right, down = (_moved(np.array(frame.centre), step) - frame.centre) / max(frame.size)
        return Turn(kind, _degrees(step), complex(right, -down), self._has_moved(frame))

    def _measure(
        self, last: _Thumbnail, frame: _Thumbnail, to_key: _Match | None
    ) -> tuple[str, np.ndarray]:
        """The kind of turn, and the similarity from the last frame to this one."""
        if to_key and to_key.share >= _GOOD_SHARE:
            step = to_key.motion @ np.linalg.inv(self._since_key)
            if to_key.kept >= _FRESH_SHARE:
                return "measured", step
        elif match := self._search(last, frame):
            step = match.motion
        else:
            step, correlation = _turn_of_rings(last, frame)
            return ("rough", step) if correlation >= _LEAST_RING_CORRELATION else ("cut", np.eye(3))
        # The corners of a caption agree across a cut, but the rest of the picture does not.
        is_alike = _correlation(last, frame, step) >= _LEAST_CORRELATION
        return "measured" if is_alike else "rough", step

    def _has_moved(self, frame: _Thumbnail) -> bool:
        """Steps are added up, so that a slow turn counts as motion and a tremor does not."""
        self._since_rest = self._step @ self._since_rest
        points = np.array([(0.25, 0.25), (0.75, 0.75)]) * frame.size
        if np.abs(_moved(points, self._since_rest) - points).max() < _MOVED_PIXELS:
            return False
        self._since_rest = np.eye(3)
        return True

    def _search(self, last: _Thumbnail, frame: _Thumbnail) -> _Match | None:
        """The best match from any first guess, for when the camera did not go on as it was."""
        best = None
        for guess in self._guesses(last, frame):
            match = _refine(last, frame, guess)
            if match and (best is None or match.share > best.share):
                best = match
            if best and best.share >= _GOOD_SHARE:
                break
        return best

    def _guesses(self, last: _Thumbnail, frame: _Thumbnail) -> Iterator[np.ndarray]:
        yield _turn_of_rings(last, frame)[0]
        yield self._step
        yield np.eye(3)
        (earlier, first), (later, second) = last.features, frame.features
        if first is not None and second is not None:
            pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first, second)
            sources = np.array([earlier[pair.queryIdx].pt for pair in pairs])
            targets = np.array([later[pair.trainIdx].pt for pair in pairs])
            if fit := _fit(sources, targets, 3 * _INLIER_PIXELS):
                yield fit[0]


def _refine(earlier: _Thumbnail, later: _Thumbnail, guess: np.ndarray) -> _Match | None:
    """Optical flow knows shifts alone, so the earlier frame is first turned as guessed."""
    expected = _moved(earlier.corners, guess).astype(np.float32)
    in_view = ((expected >= 2) & (expected < np.subtract(later.size, 3))).all(axis=1)
    starts = expected[in_view]
    if len(starts) < _LEAST_INLIERS:
        return None
    turned = cv2.warpAffine(earlier.detail, guess[:2], later.size, borderValue=128)
    options = {"winSize": (_WINDOW, _WINDOW), "maxLevel": _PYRAMID_LEVELS}
    options["criteria"] = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03
    ends, is_found, _ = cv2.calcOpticalFlowPyrLK(turned, later.detail, starts, None, **options)
    homes, is_home, _ = cv2.calcOpticalFlowPyrLK(later.detail, turned, ends, None, **options)
    is_sound = (is_found & is_home)[:, 0].astype(bool)
    is_sound &= np.linalg.norm(homes - starts, axis=1) < _ROUND_TRIP
    fit = _fit(earlier.corners[in_view][is_sound], ends[is_sound], _INLIER_PIXELS)
    if fit is None or fit[1] < _LEAST_SHARE * len(starts):
        return None
    return _Match(fit[0], fit[1] / len(starts), fit[1] / len(expected))


def _fit(sources: np.ndarray, targets: np.ndarray, within: float) -> tuple[np.ndarray, int] | None:
    """The similarity that the most pairs of points agree with, and how many do."""
    if len(sources) < _LEAST_INLIERS:
        return None
    matrix, inliers = cv2.estimateAffinePartial2D(sources, targets, ransacReprojThreshold=within)
    if matrix is None or inliers.sum() < _LEAST_INLIERS:
        return None
    if not 1 / _MOST_ZOOM < math.hypot(*matrix[0, :2]) < _MOST_ZOOM:
        return None
    return np.vstack([matrix, [0, 0, 1]]), int(inliers.sum())


def _correlation(earlier: _Thumbnail, later: _Thumbnail, motion: np.ndarray) -> float:
    turned = cv2.warpAffine(earlier.detail, motion[:2], later.size, borderValue=128)
    first, second = cv2.blur(turned, (3, 3)), cv2.blur(later.detail, (3, 3))
    return cv2.matchTemplate(first, second, cv2.TM_CCOEFF_NORMED).item()


def _turn_of_rings(earlier: _Thumbnail, later: _Thumbnail) -> tuple[np.ndarray, float]:
    """The turn about the centre that correlates best, and how well. It survives motion blur."""
    correlations = np.fft.irfft((earlier.rings * later.rings.conj()).sum(axis=1))
    peak = int(correlations.argmax())
    before, best, after = correlations[[peak - 1, peak, (peak + 1) % _SPOKES]]
    between = (before - after) / (2 * min(before - 2 * best + after, -1e-9))
    matrix = cv2.getRotationMatrix2D(later.centre, float(peak + between) * 360 / _SPOKES, 1)
    return np.vstack([matrix, [0, 0, 1]]), float(best)


def _moved(points: np.ndarray, motion: np.ndarray) -> np.ndarray:
    return points @ motion[:2, :2].T + motion[:2, 2]


def _degrees(motion: np.ndarray) -> float:
    return signed(math.degrees(math.atan2(motion[0, 1], motion[0, 0])))
