"""Object masks: polygons as arrays of points, or COCO's run-length encoding."""

from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

Polygons = list[np.ndarray]
Rle = dict[str, Any]
Mask = Polygons | Rle


def encode(pixels: np.ndarray) -> Rle:
    rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
    return {"size": list(pixels.shape), "counts": rle["counts"].decode()}


def runs(rle: Rle) -> np.ndarray:
    """The lengths of the alternating runs of 0 and 1, down each column in turn."""
    if not isinstance(rle["counts"], str):
        return np.fromiter(rle["counts"], np.int64)
    # pycocotools trusts this text and can crash on a damaged file, so it is unpacked here:
    # five bits a character, a sixth for "more follows", and deltas from two runs back.
    codes = np.frombuffer(rle["counts"].encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes & 32 == 0)
    if not len(ends):
        return ends
    codes, lengths = codes[: ends[-1] + 1], np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    shifts = 5 * (np.arange(len(codes)) - np.repeat(starts, lengths))
    counts = np.add.reduceat((codes & 31) << shifts, starts)
    counts -= (codes[ends] >> 4 & 1) << 5 * lengths
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts


def decode(mask: Mask, size: tuple[int, int]) -> np.ndarray:
    """The mask as an image of 0 and 1."""
    width, height = size
    if isinstance(mask, list):
        pieces = coco_mask.frPyObjects([piece.ravel().tolist() for piece in mask], height, width)
        mask = {"counts": coco_mask.merge(pieces)["counts"].decode()}
    counts = runs(mask)
    values = (np.arange(len(counts)) % 2).astype(np.uint8)
    return np.repeat(values, counts).reshape(width, height).T


def area(mask: Mask) -> float:
    if isinstance(mask, dict):
        return float(runs(mask)[1::2].sum())
    return sum(cv2.contourArea(piece.astype(np.float32)) for piece in mask)


def boundary_points(mask: Mask) -> np.ndarray:
    """Points whose convex hull is the mask's: vertices, or the outer corners of its pixels."""
    if isinstance(mask, list):
        return mask[0] if len(mask) == 1 else np.concatenate(mask)
    height, edges = mask["size"][0], runs(mask).cumsum()
    starts, ends = edges[:-1:2], edges[1::2]
    (left, top), (right, bottom) = (
        np.divmod(at[ends > starts], height) for at in (starts, ends - 1)
    )
    # A run that goes on into the next column touches the image's bottom edge, and then its top.
    first, last = left[left < right], right[left < right]
    xs = np.concatenate([left, right, first, last - 1, first + 1, last])
    ys = np.concatenate([top, bottom, np.repeat([height - 1, 0], 2 * len(first))])
    return _hull_of_squares(np.column_stack([xs, ys]).astype(np.int32))


def pixel_hull(pixels: np.ndarray) -> np.ndarray:
    """The convex hull of the non-zero pixels, each taken as a unit square."""
    contours, _ = cv2.findContours(pixels, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return _hull_of_squares(np.concatenate(contours or [np.zeros((0, 1, 2))]))


def _hull_of_squares(indices: np.ndarray) -> np.ndarray:
    if not len(indices):
        return np.zeros((0, 2))
    corners = cv2.convexHull(indices).reshape(-1, 1, 2) + np.array(
        [[0, 0], [1, 0], [1, 1], [0, 1]], np.int32
    )
    return cv2.convexHull(corners.reshape(-1, 2)).reshape(-1, 2).astype(float)


def as_polygons(mask: Mask) -> Polygons:
    """The mask's outer contours, along the edges of its pixels."""
    if isinstance(mask, list):
        return mask
    height, width = mask["size"]
    # At twice the size, the first and last pixel of a run round to the two edges of that run.
    doubled = decode(mask, (width, height)).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [np.ceil(contour.reshape(-1, 2) / 2) for contour in contours]
