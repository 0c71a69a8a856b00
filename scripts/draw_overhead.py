"""Draw what vanilla and radial find in an overhead scene that is composed from level photos."""

from pathlib import Path

import click
import numpy as np

import rotbench
from rotbench.drawing import draw_boxes
from rotbench.images import write_image
from scripts.compose_scenes import overhead_scene

SIDE, SHOWN_SIDE, DRAW_ABOVE = 800, 480, 0.7


@click.command(help=__doc__)
@click.argument("photos", nargs=-1, required=True, type=Path)
@click.option("--out", type=Path, default="docs/overhead.jpg")
def main(photos: tuple[Path, ...], out: Path) -> None:
    walls = [rotbench.read_image(path) for path in photos]
    # With room round them, so that the floor and the rim do not show their mirror images.
    walls = [
        np.pad(wall, [(len(wall) // 2,) * 2] * 2 + [(0, 0)], "linear_ramp", end_values=150)
        for wall in walls
    ]
    scene, _ = overhead_scene(walls, SIDE, np.random.default_rng(0))
    detector, panels = rotbench.load_detector("facebook/detr-resnet-50"), []
    for method in ("vanilla", "radial"):
        found = rotbench.robust(detector, method)(scene)
        shown = found[found.scores >= DRAW_ABOVE]
        panels.append(
            draw_boxes(scene, shown.xyxy, shown.class_names, None, SHOWN_SIDE, shown.corners)
        )
    write_image(out, np.hstack(panels))


if __name__ == "__main__":
    main()
