"""A sample's labels after a rotation: shapes are turned, then clipped, then boxed."""

from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise

import numpy as np
import shapely

from rotbench.datasets.records import Instance, Notes, Sample
from rotbench.geometry import Rotation, Size, box_areas, clip_boxes, masks, normalise
from rotbench.geometry.boxes import bounds, outline
from rotbench.geometry.oriented import box_corners

NO_MASK = "objects with no mask, boxed by their inscribed ellipse"
_CLIPPED = "objects clipped by the canvas"
_DROPPED = "objects dropped for having no area on the canvas"
_OVERHANG = 1.0
"""How far past the photo's edge a shape may reach from rounding alone, in pixels."""


def rotate_sample(sample: Sample, rotation: Rotation, rule: str, notes: Notes) -> Sample:
    """The sample as it looks after `rotation`. Its path still names the unrotated file."""
    items = _on_photo(sample, notes)
    plain = _rotate_plain(items, rotation, rule, notes)
    turned = [
        done or _rotate_instance(item, rotation, rule, notes)
        for item, done in zip(items, plain, strict=True)
    ]
    notes[_DROPPED] += sum(item is None for item in turned)
    return replace(
        sample,
        size=rotation.size,
        instances=[item for item in turned if item is not None],
        angle=normalise((sample.angle or 0) + rotation.angle),
        source_id=sample.origin,
        source_size=sample.source_size or sample.size,
    )


def _on_photo(sample: Sample, notes: Notes) -> list[Instance]:
    """The objects, cut to the photo: a turn would bring what lies past its edge onto the canvas."""
    points = [item.box.reshape(2, 2) for item in sample.instances]
    points += [p for item in sample.instances if isinstance(item.mask, list) for p in item.mask]
    if not points or not _overhangs(np.concatenate(points), sample.size):
        return sample.instances
    kept, frame = [], Rotation.of(0, sample.size, "crop")
    for item in sample.instances:
        polygons = item.mask if isinstance(item.mask, list) else []
        if not _overhangs(np.concatenate([item.box.reshape(2, 2), *polygons]), sample.size):
            kept.append(item)
            continue
        box, mask = clip_boxes(item.box, sample.size), item.mask
        share = box_areas(box) / max(box_areas(item.box), 1e-9)
        if polygons:
            mask, share = _clip(polygons, frame)
            if mask and share < 1:
                box = bounds(np.concatenate(mask))
        if share:
            notes["objects clipped for reaching outside their photo"] += 1
            kept.append(replace(item, box=box, mask=mask, area=float(item.area * share)))
        else:
            notes["objects dropped for lying outside their photo"] += 1
    return kept


def _overhangs(points: np.ndarray, size: Size) -> bool:
    right, bottom = points[:, 0].max(), points[:, 1].max()
    return points.min() < -_OVERHANG or right > size[0] + _OVERHANG or bottom > size[1] + _OVERHANG


def _rotate_plain(
    items: list[Instance], rotation: Rotation, rule: str, notes: Notes
) -> list[Instance | None]:
    """At once, the boxes and polygons that stay whole. Any other object's place holds None."""
    uses_mask = rule in ("auto", "mask")
    shapes = [item.mask if isinstance(item.mask, list) else [] for item in items]
    outlined = [row for row, shape in enumerate(shapes) if shape]
    boxes = np.empty((len(items), 4))
    if not uses_mask or len(outlined) < len(items):
        stated = np.array([item.box for item in items])
        boxes = rotation.boxes(stated, "ellipse" if uses_mask else rule)
    is_whole = np.ones(len(items), bool)
    if outlined:
        polygons = [polygon for shape in shapes for polygon in shape]
        points = rotation.points(np.concatenate(polygons))
        edges = list(accumulate(map(len, polygons), initial=0))
        firsts = list(accumulate(map(len, shapes), initial=0))
        polygons = [points[start:stop] for start, stop in pairwise(edges)]
        shapes = [polygons[start:stop] for start, stop in pairwise(firsts)]
        starts = [edges[firsts[row]] for row in outlined]
        if uses_mask:
            boxes[outlined, :2] = np.minimum.reduceat(points, starts)
            boxes[outlined, 2:] = np.maximum.reduceat(points, starts)
        if rotation.canvas != "expand":
            is_whole[outlined] = np.logical_and.reduceat(_on_canvas(points, rotation), starts)
    if rotation.canvas != "expand":
        are_corners_on = _on_canvas(box_corners(boxes).reshape(-1, 2), rotation)
        is_whole &= are_corners_on.reshape(-1, 4).all(axis=1)
    boxes = clip_boxes(boxes, rotation.size)
    is_whole &= (boxes[:, 2:] - boxes[:, :2] >= 1e-6).all(axis=1)

    turned: list[Instance | None] = []
    for item, box, shape, whole in zip(items, boxes, shapes, is_whole.tolist(), strict=True):
        if not whole or item.parts or item.keypoints is not None or (item.mask and not shape):
            turned.append(None)
            continue
        notes[NO_MASK] += uses_mask and not shape
        corners = None if item.corners is None else rotation.points(item.corners)
        kept = item.crowd, item.difficult, None, (), item.extra
        turned.append(
            Instance(item.id, item.category, box, item.area, shape or None, *kept, corners)
        )
    return turned


def _rotate_instance(
    item: Instance, rotation: Rotation, rule: str, notes: Notes
) -> Instance | None:
    uses_mask = rule in ("auto", "mask")
    box_rule = "ellipse" if uses_mask else rule
    mask, share = (None, 1.0) if item.mask is None else _rotate_mask(item.mask, rotation)
    if not share:
        return None
    if uses_mask and mask is not None:
        box = bounds(masks.boundary_points(mask))
    elif rotation.canvas == "expand":
        box = rotation.boxes(item.box, box_rule)[0]
    else:
        pieces, box_share = _clip([rotation.points(outline(item.box, box_rule))], rotation)
        if not pieces:
            return None
        whole = rotation.boxes(item.box, box_rule)[0]
        box = whole if box_share == 1 else bounds(np.concatenate(pieces))
        share = box_share if mask is None else share
    box = clip_boxes(box, rotation.size)
    if box[2] - box[0] < 1e-6 or box[3] - box[1] < 1e-6:
        return None
    notes[NO_MASK] += uses_mask and mask is None
    notes[_CLIPPED] += share < 1
    parts = tuple(
        (name, clip_boxes(rotation.boxes(part, box_rule)[0], rotation.size))
        for name, part in item.parts
    )
    area = masks.area(mask) if isinstance(mask, dict) else item.area * share
    keypoints = None if item.keypoints is None else _rotate_keypoints(item.keypoints, rotation)
    corners = None if item.corners is None else rotation.points(item.corners)
    return Instance(
        item.id,
        item.category,
        box,
        area,
        mask,
        item.crowd,
        item.difficult,
        keypoints,
        parts,
        item.extra,
        corners,
    )


def _rotate_mask(mask: masks.Mask, rotation: Rotation) -> tuple[masks.Mask | None, float]:
    """The mask on the canvas, and the share of it that is left."""
    if isinstance(mask, list):
        return _clip(rotation.polygons(mask), rotation)
    turned = rotation.rle(mask)
    area = masks.area(turned)
    is_whole = rotation.canvas == "expand" or (
        _on_canvas(rotation.points(masks.boundary_points(mask)), rotation).all()
    )
    # A mask one pixel thick can fall between the new pixels; its object then keeps its box.
    return turned if area else None, 1.0 if is_whole else min(area / masks.area(mask), 0.999)


def _rotate_keypoints(keypoints: np.ndarray, rotation: Rotation) -> np.ndarray:
    points = rotation.points(keypoints[:, :2])
    is_labelled = (keypoints[:, 2] > 0) & _on_canvas(points, rotation)
    return np.where(is_labelled[:, None], np.column_stack([points, keypoints[:, 2]]), 0.0)


def _on_canvas(points: np.ndarray, rotation: Rotation) -> np.ndarray:
    halves = np.array(rotation.size) / 2
    if rotation.canvas == "disc":
        return np.hypot(*(points - halves).T) <= halves[0] + 1e-6
    return (np.abs(points - halves) <= halves + 1e-6).all(axis=1)


def _clip(polygons: masks.Polygons, rotation: Rotation) -> tuple[masks.Polygons, float]:
    if rotation.canvas == "expand" or _on_canvas(np.concatenate(polygons), rotation).all():
        return polygons, 1.0
    shapes = shapely.make_valid(
        [shapely.Polygon(polygon) for polygon in polygons], method="structure", keep_collapsed=False
    )
    parts = shapely.get_parts(shapely.intersection(shapes, _window(rotation.size, rotation.canvas)))
    parts = parts[shapely.area(parts) > 1e-9]
    if not len(parts):
        return [], 0.0
    pieces = [shapely.get_coordinates(part.exterior)[:-1] for part in parts]
    return pieces, min(1.0, float(shapely.area(parts).sum() / shapely.area(shapes).sum()))


@lru_cache(64)
def _window(size: Size, canvas: str) -> shapely.Polygon:
    frame = np.array([0, 0, *size], float)
    return shapely.Polygon(outline(frame, "ellipse" if canvas == "disc" else "corners"))
