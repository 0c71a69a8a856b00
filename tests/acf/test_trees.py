"""Boosting, the cascade and the symmetries of a forest against their definitions."""

import numpy as np
import pytest

from rotbench.acf.boosting import best_split, boost
from rotbench.acf.cascade import Cascade, scan
from rotbench.acf.forest import Forest
from rotbench.acf.pyramid import Level, build_pyramid
from rotbench.acf.window import Window

WINDOW = Window(16, 40)


def plain_votes(forest, read):
    """Each tree's vote, where `read` gives the byte at a (row, column, channel)."""
    votes = []
    for features, thresholds, leaves in zip(*forest.arrays().values(), strict=True):
        high = int(read(*features[0]) > thresholds[0])
        votes.append(leaves[2 * high + int(read(*features[1 + high]) > thresholds[1 + high])])
    return np.array(votes)


def random_forest(rng, angle):
    features = rng.choice(WINDOW.features(angle), (12, 3))
    votes = rng.integers(-5, 5, (12, 4)).astype(np.float32) / 8
    return Forest(features, rng.integers(60, 200, (12, 3), np.uint8), votes)


def test_best_split_has_the_least_gini_impurity(rng):
    values = rng.integers(0, 256, (8, 200), np.uint8)
    members, candidates = np.arange(0, 200, 2, dtype=np.uint32), np.array([6, 1, 3])
    labels, weights = rng.integers(0, 2, 100, np.uint8), rng.random(100)

    def impurity(feature, threshold):
        high = values[feature, members] > threshold
        sides = [np.bincount(labels[side], weights[side], 2) for side in (high, ~high)]
        return sum(side.prod() / side.sum() for side in sides if side.any())

    least, feature, threshold = best_split(values, candidates, members, labels, weights)
    assert least == pytest.approx(min(impurity(f, t) for f in candidates for t in range(256)))
    assert impurity(feature, threshold) == pytest.approx(least)


def test_boosting_learns_a_rule_that_needs_depth_two(rng):
    samples = rng.integers(0, 256, (3000, 2), np.uint8).repeat(40, axis=1)
    labels = (samples[:, 0] > 90) != (samples[:, -1] > 170)
    features = np.array([(index, 0, 0) for index in range(80)], np.int16)
    fitted, held_out = samples[:2800], samples[2800:]
    forest = boost(fitted[labels[:2800]], fitted[~labels[:2800]], features, 40, rng)
    sums = [plain_votes(forest, lambda index, *_, row=row: row[index]).sum() for row in held_out]
    assert ((np.array(sums) > 0) == labels[2800:]).mean() > 0.97


@pytest.mark.parametrize("mapped", [False, True])
def test_scan_finds_the_windows_whose_running_sum_stays_above_minus_one(rng, mapped):
    forests = {angle: random_forest(rng, angle) for angle in (0, 130, 350)}
    cascade = Cascade.of(WINDOW, forests, bonus=1 / 16)
    padding, (columns, rows) = cascade.padding, (19, 16)
    cells = rng.integers(0, 256, (rows + 2 * padding, columns + 2 * padding, 10), np.uint8)
    axes = rng.integers(0, 18, (rows + 1, columns + 1), np.uint8)

    expected = {}
    for angle, forest in forests.items():
        left, top = WINDOW.inset(angle)
        for y in range(top, rows - top + 1):
            for x in range(left, columns - left + 1):
                six = (10 * int(axes[y, x]) + np.array([-10, 0, 10, 170, 180, 190])) % 360
                votes = plain_votes(
                    forest, lambda r, c, k, y=y, x=x: cells[padding + y + r, padding + x + c, k]
                )
                if (votes + 1 / 16).cumsum().min() > -1 and (angle in six or not mapped):
                    expected[x, y, angle] = votes.sum()

    hits = scan(cascade, [Level(cells, padding, (76, 64))], [axes] if mapped else None)
    keys = map(tuple, np.column_stack([hits.corners, hits.angles]))
    assert len(expected) > 20
    assert dict(zip(keys, hits.margins, strict=True)) == expected


def test_scan_tries_each_window_of_a_large_level_once():
    accept = Forest(WINDOW.features(0)[None, :3], np.zeros((1, 3), np.uint8), np.ones((1, 4), "f"))
    cascade = Cascade.of(WINDOW, {0: accept}, bonus=0)
    hits = scan(cascade, [Level(np.zeros((220, 220, 10), np.uint8), 10, (800, 800))])
    assert len(hits.corners) == len(np.unique(hits.corners, axis=0)) == (201 - 4) * (201 - 10)


@pytest.mark.parametrize(("mirror", "quarters"), [(True, 0), (False, 1), (False, 2), (True, 3)])
def test_a_moved_forest_reads_the_same_bytes_in_the_moved_image(rng, photo, mirror, quarters):
    def bytes_at_centre(forest, image):
        cells = build_pyramid(np.ascontiguousarray(image), WINDOW.sides, 0)[0].cells
        row, column, channel = forest.features.reshape(-1, 3).T
        return cells[len(cells) // 2 + row, cells.shape[1] // 2 + column, channel].astype(int)

    forest = random_forest(rng, 20)
    moved = (forest.mirrored() if mirror else forest).turned(quarters)
    image = np.rot90(photo[:, ::-1] if mirror else photo, quarters)
    assert np.abs(bytes_at_centre(moved, image) - bytes_at_centre(forest, photo)).max() <= 1


def test_a_pedestrian_gets_the_reference_window():
    window = Window.fitting(np.array([[0, 0, 82, 200], [0, 0, 123, 300.0]]))
    assert window.sides == (41, 100)
    assert window.padded_sides.tolist() == [72, 128]
    assert len(Window(33, 100).features(0)) == 5120


def test_small_wide_objects_get_a_small_wide_window():
    assert Window.fitting(np.array([[0, 0, 40, 20.0]])).sides == (40, 20)
