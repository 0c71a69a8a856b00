"""Real AdaBoost of depth-2 trees on byte features."""

import math

import numpy as np

from rotbench.acf.forest import Forest
from rotbench.system.compiled import kernel
from rotbench.system.threads import in_threads, thread_count

FEATURE_SHARE = 1 / 16

# Samples lighter than this share of the mean weight sit out the search for splits.
_TRIMMED_BELOW = 0.1
# Under the cascade's threshold, so that on easy data no one tree can reject a window.
_LARGEST_VOTE = 0.9
_SHRINKAGE, _SMOOTHING = 0.5, 1e-4


def boost(
    positives: np.ndarray,
    negatives: np.ndarray,
    features: np.ndarray,
    trees: int,
    rng: np.random.Generator,
) -> Forest:
    """Fit trees to samples that have one byte for each of `features`."""
    values = np.ascontiguousarray(np.concatenate([positives, negatives]).T)
    labels = np.repeat(np.array([1, 0], np.uint8), [len(positives), len(negatives)])
    signs = 2.0 * labels - 1
    weights = np.where(labels, 0.5 / len(positives), 0.5 / len(negatives))
    tried = math.ceil(len(values) * FEATURE_SHARE)

    def split(members: np.ndarray) -> tuple[int, int]:
        candidates = rng.choice(len(values), tried, replace=False)
        samples = members.astype(np.uint32), labels[members], weights[members]
        shares = np.array_split(candidates, min(thread_count(), 1 + len(members) // 500, tried))
        found = in_threads(lambda share: best_split(values, share, *samples), shares)
        return min(found, key=lambda best: best[0])[1:]

    nodes, votes = np.empty((trees, 3, 2), np.int64), np.empty((trees, 4), np.float32)
    for tree in range(trees):
        heavy = np.flatnonzero(weights > _TRIMMED_BELOW / len(weights))
        feature, threshold = root = split(heavy)
        high = values[feature] > threshold
        nodes[tree] = root, split(heavy[~high[heavy]]), split(heavy[high[heavy]])
        _, low_child, high_child = values[nodes[tree, :, 0]] > nodes[tree, :, 1:]
        leaves = np.where(high, 2 + high_child, low_child)
        votes[tree] = _leaf_votes(np.bincount(2 * leaves + labels, weights, 8).reshape(4, 2))
        weights *= np.exp(-signs * votes[tree][leaves])
        weights /= weights.sum()
    return Forest(features[nodes[..., 0]], nodes[..., 1].astype(np.uint8), votes)


def _leaf_votes(masses: np.ndarray) -> np.ndarray:
    """A share of half the log odds in each leaf, from its weight of negatives and of positives."""
    negative, positive = masses.T + _SMOOTHING
    return np.clip(_SHRINKAGE * np.log(positive / negative) / 2, -_LARGEST_VOTE, _LARGEST_VOTE)


@kernel
def best_split(
    values: np.ndarray,
    candidates: np.ndarray,
    members: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, int, int]:
    """The least Gini impurity over the candidate features, with its feature and threshold."""
    best = (np.inf, candidates[0], 0)
    positive_total = (weights * labels).sum()
    negative_total = weights.sum() - positive_total
    histogram, impurities = np.empty((2, 256)), np.empty(256)
    for feature in candidates:
        row = values[feature]
        histogram[:] = 0
        for i in range(len(members)):
            histogram[labels[i], row[members[i]]] += weights[i]
        negative = positive = 0.0
        for value in range(256):
            negative += histogram[0, value]
            positive += histogram[1, value]
            histogram[0, value], histogram[1, value] = negative, positive
        for value in range(256):
            negative, positive = histogram[0, value], histogram[1, value]
            impurities[value] = _impurity(negative, positive) + _impurity(
                negative_total - negative, positive_total - positive
            )
        for value in range(256):
            if impurities[value] < best[0]:
                best = (impurities[value], feature, value)
    return best


@kernel
def _impurity(negative: float, positive: float) -> float:
    return negative * positive / (negative + positive + 1e-12)
