"""Matching a model's classes to a dataset's, by name."""

import re
from collections.abc import Iterable, Mapping

from rotbench.datasets.layout import folded
from rotbench.errors import RotbenchError, some

_SYNONYMS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
    "television": "tv",
    "pedestrian": "person",
    "mobilephone": "cellphone",
    "doughnut": "donut",
    "hairdryer": "hairdrier",
}


def _key(name: str) -> str:
    plain = re.sub(r"[\s_/-]", "", folded(name))
    return _SYNONYMS.get(plain, plain)


def match_classes(
    model: Iterable[str], dataset: Iterable[str], class_map: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The dataset's name for each model class that has one. An exact match comes first."""
    exact = {name: name for name in dataset}
    loose = {_key(name): name for name in reversed(exact)}
    renamed = {_key(name): target for name, target in (class_map or {}).items()}
    if unknown := [target for target in renamed.values() if _key(target) not in loose]:
        raise RotbenchError(f"--class-map: the dataset has no class {some(unknown)}")
    matches = {}
    for name in model:
        wanted = renamed.get(_key(name), name)
        if (match := exact.get(wanted, loose.get(_key(wanted)))) is not None:
            matches[name] = match
    return matches
