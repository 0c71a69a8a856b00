"""An object's shape, as the tools that write PASCAL VOC's XML spell it."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from rotbench.datasets import parsing
from rotbench.errors import RotbenchError
from rotbench.geometry.boxes import bounds

SIDES = ("xmin", "ymin", "xmax", "ymax")


def upright_box(element: Element) -> np.ndarray:
    return _stated_box(element).clip(0)


def object_shape(element: Element) -> tuple[np.ndarray, np.ndarray | None]:
    """An object's box, and its (N, 2) outline if it has one.

    A turn that goes into the outline is cleared in the element, or a copy would apply it twice.
    """
    if (turned := element.find("robndbox")) is not None:
        # roLabelImg: the centre, the sides, and radians clockwise.
        tags = "cx", "cy", "w", "h", "angle"
        *sides, radians = (parsing.number(turned.findtext(t), f"robndbox/{t}") for t in tags)
        corners = parsing.turned_rectangle(parsing.centred_box(*sides), math.degrees(radians))
        for kind in element.findall("type"):
            kind.text = "bndbox"
        return bounds(corners), corners
    # CVAT: the upright box, and degrees clockwise among the attributes.
    value = element.find("attributes/attribute[name='rotation']/value")
    if value is not None and (degrees := parsing.number(value.text or 0, "rotation")):
        corners = parsing.turned_rectangle(_stated_box(element), degrees)
        value.text = "0.0"
        return bounds(corners), corners
    # Roboflow: <polygon><x1/><y1/>...
    points = {point.tag: point.text for point in element.findall("polygon/*")}
    if len(points) < 6 or "x1" not in points:
        return upright_box(element), None
    names = [f"{axis}{index + 1}" for index in range(len(points) // 2) for axis in "xy"]
    return upright_box(element), np.reshape([parsing.number(points[n], n) for n in names], (-1, 2))


def _stated_box(element: Element) -> np.ndarray:
    if element.find("bndbox") is None:
        raise RotbenchError("it has neither a <bndbox> nor roLabelImg's <robndbox>")
    sides = [parsing.number(element.findtext(f"bndbox/{side}"), side) for side in SIDES]
    return parsing.box(*(np.array(sides) - [1, 1, 0, 0]).tolist())
