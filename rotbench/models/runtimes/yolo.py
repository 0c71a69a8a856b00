"""Reading what Ultralytics' networks put out, whether they are loaded objects or exports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import cv2
import numpy as np

from rotbench.detections import Detections, class_names_of
from rotbench.detector import Detector, detect_padded, rounded_up
from rotbench.geometry import Size
from rotbench.geometry.boxes import bounds, centres_to_xyxy, paired_iou
from rotbench.geometry.oriented import rectangle_corners
from rotbench.geometry.rotation import size_of
from rotbench.models.runtimes.decoding import UnknownLayout, cell_count, check_finite, with_cells

Network = Callable[[np.ndarray], np.ndarray]
"""From (1, 3, H, W) float32 RGB in 0 to 1, to the first output. It must pickle."""

# These are the settings of Ultralytics' validation, so that the scores can be compared.
_LEAST_SCORE, _NMS_IOU, _MOST_CANDIDATES, _GREY = 0.001, 0.7, 30_000, 114
# For oriented boxes its 0.7 is an overlap of two Gaussians, which is about this IoU.
_ORIENTED_NMS_IOU = 0.6


class Layout(Enum):
    """One image's output, for C classes. Masks' weights, keypoints or an angle may follow."""

    CELLS = auto()
    """(4 + C, cells): centre, size and class scores, before NMS."""
    ANCHORS = auto()
    """YOLOv5's (3 x cells, 5 + C): centre, size, objectness and class scores, before NMS."""
    ROWS = auto()
    """(N, 6), after NMS or from an end-to-end head: xyxy, score and label."""
    QUERIES = auto()
    """RT-DETR's (N, 4 + C): centre and size as shares of the input, and class scores."""
    QUERY_ROWS = auto()
    """Its later (N, 6): that box, score and label."""


@dataclass(frozen=True)
class Description:
    """What Ultralytics keeps beside a network's weights."""

    names: Sequence[str]
    size: Size
    """What it was trained at, or exported for."""
    is_fixed: bool
    stride: int = 32
    is_oriented: bool = False
    extras: int = 0
    """How many numbers follow each box's class."""
    channels: int = 3


class YoloDetector(Detector):
    """A YOLO or RT-DETR. One pass on a blank image tells the layout of its output."""

    antialias = False

    def __init__(self, name: str, network: Network, described: Description) -> None:
        self.name, self.network, self.described = name, network, described
        self.classes = tuple(described.names) or None
        self.input_size = described.size if described.is_fixed else None
        width, height = size = self.input_size or rounded_up(described.size, described.stride)
        output = self._run(np.full((height, width, 3), _GREY, np.uint8))
        check_finite(name, output)
        self.layout = _layout_of(output, size, described)
        self.needs_nms = self.layout in (Layout.CELLS, Layout.ANCHORS)
        # Validation puts half a stride of grey round a YOLO's image, and none round an RT-DETR's.
        has_queries = self.layout in (Layout.QUERIES, Layout.QUERY_ROWS)
        self.margin = 0 if has_queries else described.stride // 2
        self.least_cells = 0 if self.needs_nms else min(output.shape[1], cell_count(size))

    def scale(self, size: Size) -> float:
        return super().scale(size) if self.input_size else max(self.described.size) / max(size)

    def detect(self, image: np.ndarray) -> Detections:
        stride, margin = self.described.stride, self.margin
        framed = image.shape[1] + 2 * margin, image.shape[0] + 2 * margin
        size = self.input_size or with_cells(rounded_up(framed, stride), self.least_cells, stride)
        return detect_padded(
            self._detect_exactly, image, size, _GREY, margin=margin, antialias=self.antialias
        )

    def _run(self, image: np.ndarray) -> np.ndarray:
        if self.described.channels == 1:
            image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
        return self.network(image.transpose(2, 0, 1)[None].astype(np.float32, order="C") / 255)

    def _detect_exactly(self, image: np.ndarray) -> Detections:
        output, layout = self._run(image)[0].astype(np.float32), self.layout
        check_finite(self.name, output)
        table = output.T if layout is Layout.CELLS else output
        rows, scores, labels = _candidates(table, layout, self.described.extras)
        boxes, corners = table[rows, :4].astype(float), None
        if layout in (Layout.QUERIES, Layout.QUERY_ROWS):
            boxes *= size_of(image) * 2
        if self.described.is_oriented:
            # Its angles are radians, clockwise on the screen.
            corners = rectangle_corners(boxes[:, :2], boxes[:, 2:], -np.degrees(table[rows, -1]))
            boxes = bounds(corners)
        elif layout is not Layout.ROWS:
            boxes = centres_to_xyxy(boxes)
        # A head that predicts its distances directly can turn a box inside out.
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])
        names = class_names_of(labels, self.classes)
        found = Detections(boxes, scores, names, corners=corners)
        if self.needs_nms:
            return found[_survivors(found, labels, self.max_detections)]
        return found.best(self.max_detections)


def _layout_of(output: np.ndarray, size: Size, described: Description) -> Layout:
    if output.ndim != 3:
        raise UnknownLayout(f"its output is {output.shape}")
    (rows, columns), extras, classes = output.shape[1:], described.extras, len(described.names)
    cells = cell_count(size, described.stride)
    if not classes:
        # With no metadata, only the count of cells and the range of the scores vouch for it.
        scores = output[0, 4:]
        if columns == cells and scores.size and scores.min() >= 0 and scores.max() <= 1:
            return Layout.CELLS
    elif 0 < output[0, :, :4].max() <= 1 and columns in (6, 4 + classes):
        has_labels = columns == 6 and (output[0, :, 5] % 1 == 0).all()
        return Layout.QUERY_ROWS if has_labels else Layout.QUERIES
    elif (rows, columns) == (3 * cells, 5 + classes + extras):
        return Layout.ANCHORS
    elif columns == 6 + extras:
        return Layout.ROWS
    elif rows == 4 + classes + extras:
        return Layout.CELLS
    raise UnknownLayout(f"its output is {output.shape}")


def _candidates(
    table: np.ndarray, layout: Layout, extras: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, score and label of each likely pair of a box and a class, best first."""
    if layout in (Layout.ROWS, Layout.QUERY_ROWS):
        rows = np.flatnonzero(table[:, 4] > _LEAST_SCORE)
        scores, labels = table[rows, 4], table[rows, 5].round()
    else:
        by_class = table[:, 4 : table.shape[1] - extras]
        if layout is Layout.ANCHORS:
            by_class = by_class[:, :1] * by_class[:, 1:]
        rows, labels = np.nonzero(by_class > _LEAST_SCORE)
        scores = by_class[rows, labels]
    best = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]
    return rows[best], scores[best], labels[best]


def _survivors(found: Detections, labels: np.ndarray, limit: int) -> list[int]:
    """Class-wise NMS of sorted detections. It stops at `limit`, as thousands may be waiting."""
    kept: list[int] = []
    is_waiting = np.ones(len(found), bool)
    while is_waiting.any() and len(kept) < limit:
        best = int(is_waiting.argmax())
        kept.append(best)
        is_waiting[best] = False
        rivals = np.flatnonzero(is_waiting & (labels == labels[best]))
        ious = paired_iou(found.xyxy[best], found.xyxy[rivals])
        if found.corners is None:
            is_waiting[rivals[ious > _NMS_IOU]] = False
            continue
        for rival in rivals[ious > 0.2]:
            if _oriented_iou(found.corners[best], found.corners[rival]) > _ORIENTED_NMS_IOU:
                is_waiting[rival] = False
    return kept


def _oriented_iou(first: np.ndarray, second: np.ndarray) -> float:
    first, second = first.astype(np.float32), second.astype(np.float32)
    shared = cv2.intersectConvexConvex(first, second)[0]
    return shared / max(cv2.contourArea(first) + cv2.contourArea(second) - shared, 1e-9)
