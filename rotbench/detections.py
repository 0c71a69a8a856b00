"""What a detector returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Self

import numpy as np

from rotbench.errors import RotbenchError, some
from rotbench.geometry import Rotation, Size, clip_boxes, nms
from rotbench.geometry.boxes import bounds
from rotbench.geometry.oriented import box_corners

MAX_DETECTIONS = 100

# Each column's type, and the shape of one row of it.
_COLUMNS: dict[str, tuple[type, tuple[int, ...]]] = {
    "xyxy": (float, (4,)),
    "scores": (float, ()),
    "class_names": (str, ()),
    "angles": (float, ()),
    "corners": (float, (4, 2)),
}


class Detection(NamedTuple):
    """One row of `Detections`."""

    xyxy: np.ndarray
    score: float
    class_name: str
    angle: float | None
    corners: np.ndarray | None


@dataclass(frozen=True, init=False, eq=False)
class Detections:
    """The N objects found in one image. It has a length, indexes like an array, and iterates."""

    xyxy: np.ndarray
    """(N, 4): left, top, right and bottom, in pixels."""
    scores: np.ndarray
    """(N,): higher is surer."""
    class_names: np.ndarray
    """(N,) strings."""
    angles: np.ndarray | None
    """(N,): how far each object is turned, in degrees counter-clockwise, if that is known."""
    corners: np.ndarray | None
    """(N, 4, 2): the x and y of each oriented box's corners, in pixels, if there are any."""

    def __init__(
        self,
        xyxy: Any = (),
        scores: Any = (),
        class_names: Any = (),
        angles: Any = None,
        corners: Any = None,
    ) -> None:
        given = dict(zip(_COLUMNS, (xyxy, scores, class_names, angles, corners), strict=True))
        count = None
        for name, values in given.items():
            is_absent = values is None and name in ("angles", "corners")
            column = None if is_absent else _column(name, values, count)
            object.__setattr__(self, name, column)
            count = len(self.xyxy)
        if not (np.isfinite(self.xyxy).all() and np.isfinite(self.scores).all()):
            raise RotbenchError("detections: expected finite boxes and scores, got NaN or infinity")
        if (self.xyxy[:, 2:] < self.xyxy[:, :2]).any():
            raise RotbenchError("xyxy: expected x1 <= x2 and y1 <= y2; are these boxes xywh?")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Any) -> Self:
        """The detections that an index, a slice, a mask or a list of indices picks."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        columns = vars(self).items()
        return type(self)(**{name: column[rows] for name, column in columns if column is not None})

    def __iter__(self) -> Iterator[Detection]:
        for row in range(len(self)):
            yield Detection(
                self.xyxy[row],
                float(self.scores[row]),
                str(self.class_names[row]),
                None if self.angles is None else float(self.angles[row]),
                None if self.corners is None else self.corners[row],
            )

    @classmethod
    def join(cls, parts: Sequence[Detections]) -> Self:
        """All of these as one. Angles and corners are kept if every detection has them."""
        parts = [part for part in parts if len(part)] or parts
        joined = {}
        for name in _COLUMNS:
            columns = [getattr(part, name) for part in parts]
            if columns and all(column is not None for column in columns):
                joined[name] = np.concatenate(columns)
        return cls(**joined)

    @classmethod
    def from_supervision(cls, found: Any, classes: Sequence[str] | None = None) -> Self:
        """From a `supervision.Detections`, with its oriented boxes. Masks and tracks are left.

        Names come from its `data["class_name"]`, or else from `class_id` by `class_names_of`.
        """
        if not len(found.xyxy):
            return cls()
        if found.confidence is None:
            raise RotbenchError("supervision's Detections: expected a confidence for each box")
        names = found.data.get("class_name")
        if names is None and found.class_id is None:
            raise RotbenchError("supervision's Detections: expected class_id or class_name")
        if names is None:
            names = class_names_of(found.class_id, classes)
        return cls(
            found.xyxy, found.confidence, names, found.data.get("angle"), found.data.get("xyxyxyxy")
        )

    def to_supervision(self, classes: Sequence[str] | None = None) -> Any:
        """As a `supervision.Detections`, which needs that package.

        `class_id` is each name's place in `classes`. Pass the detector's, so that ids are the same
        in every image; without them it is the place among this image's sorted names.
        """
        try:
            supervision = import_module("supervision")
        except ImportError as error:
            raise RotbenchError(f"to_supervision: {error}; pip install supervision") from None
        names = self.class_names.tolist()
        order = sorted(set(names)) if classes is None else list(classes)
        if unknown := sorted(set(names).difference(order)):
            raise RotbenchError(f"to_supervision: classes lacks {some(unknown)}")
        data = {"class_name": self.class_names, "angle": self.angles, "xyxyxyxy": self.corners}
        return supervision.Detections(
            xyxy=self.xyxy.astype(np.float32),
            confidence=self.scores.astype(np.float32),
            class_id=np.array([order.index(name) for name in names], int),
            data={key: column.copy() for key, column in data.items() if column is not None},
        )

    def replaced(self, **columns: Any) -> Self:
        """The same detections with other values in these columns."""
        return type(self)(**vars(self) | columns)

    def weighted(self, factor: float) -> Self:
        """The same detections with their scores multiplied."""
        return self.replaced(scores=self.scores * factor)

    def rotated(self, rotation: Rotation, boxes: str = "ellipse") -> Self:
        """As they lie after `rotation`. Oriented boxes turn exactly, others by the rule `boxes`.

        That is `ellipse`, `corners`, or `oriented`, which makes each one an oriented box.
        """
        if boxes == "oriented" and self.corners is None:
            corners = rotation.points(box_corners(self.xyxy))
            return self.rotated(rotation, "ellipse").replaced(corners=corners)
        angles = None if self.angles is None else (self.angles + rotation.angle) % 360
        if self.corners is None:
            return self.replaced(xyxy=rotation.boxes(self.xyxy, boxes), angles=angles)
        corners = rotation.points(self.corners)
        xyxy = bounds(corners)
        if rotation.angle % 90 == 0:
            # The detector's own upright boxes may be tighter than their corners.
            xyxy = rotation.boxes(self.xyxy)
        return self.replaced(xyxy=xyxy, angles=angles, corners=corners)

    def rescaled(self, old: Size, new: Size) -> Self:
        """From an image of size `old` to the same image at size `new`, with `xyxy` clipped."""
        factors = np.divide(new, old)
        corners = None if self.corners is None else self.corners * factors
        return self.replaced(xyxy=clip_boxes(self.xyxy * np.tile(factors, 2), new), corners=corners)

    def best(self, count: int) -> Self:
        """The `count` highest scores, best first."""
        return self[np.argsort(-self.scores, kind="stable")[:count]]

    def suppressed(self, iou: float) -> Self:
        """What class-wise non-maximum suppression of `xyxy` leaves, best first."""
        return self[nms(self.xyxy, self.scores, self.class_names, iou)]


def class_names_of(labels: Any, classes: Sequence[str] | None) -> np.ndarray:
    """The (N,) names of (N,) indices into `classes`. Without `classes`, a name is its number."""
    labels = np.asarray(labels).astype(int)
    if not classes:
        return labels.astype(str)
    if len(outside := labels[(labels < 0) | (labels >= len(classes))]):
        raise RotbenchError(
            f"the model gave the label {outside[0]}, but has {len(classes)} class names, "
            f"which count from 0"
        )
    return np.array(classes)[labels]


def _column(name: str, values: Any, count: int | None) -> np.ndarray:
    kind, row_shape = _COLUMNS[name]
    try:
        column: np.ndarray = np.asarray(values, kind)
    except TypeError, ValueError:
        raise RotbenchError(f"{name}: expected an array of numbers, got {values!r:.60}") from None
    if not column.size:
        column = column.reshape(0, *row_shape)
    if not column.ndim or column.shape != (len(column) if count is None else count, *row_shape):
        wanted = ", ".join(map(str, ("N" if count is None else count, *row_shape)))
        raise RotbenchError(f"{name}: expected shape ({wanted}), got {column.shape}")
    return column
