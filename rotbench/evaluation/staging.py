"""How images are rotated, scaled and labelled before a detector sees them."""

from dataclasses import dataclass
from typing import Self

from rotbench.datasets.records import Dataset, Notes, Sample
from rotbench.datasets.rotated import rotate_sample
from rotbench.geometry import AngleSet, Rotation, Size
from rotbench.settings import StagingSettings


@dataclass(frozen=True)
class Staging:
    """The same for `eval` and `train`."""

    angles: AngleSet
    canvas: str = "expand"
    boxes: str = "auto"
    resize_canvas: bool = False

    @classmethod
    def of(cls, dataset: Dataset, settings: StagingSettings) -> Self:
        """As the settings say, or as a set that is already rotated was made."""
        angles, stored = settings.angle_set, dataset.rotated
        if stored or tuple(angles.fixed) != (0,) or settings.canvas == "disc":
            settings.refuse(["centre"], "turning or cutting an image moves it, so pass --angles 0")
        if not stored:
            return cls(angles, settings.canvas, settings.boxes or "auto", settings.resize_canvas)
        asked = {
            "angles": list(angles.fixed) or "random",
            "canvas": settings.canvas,
            "boxes": settings.boxes,
        }
        differing = [name for name in asked if asked[name] != stored[name]]
        settings.refuse(differing, "the set is already rotated, and is used as it was made")
        return cls(angles, stored["canvas"], stored["boxes"], settings.resize_canvas)

    def angles_of(self, sample: Sample) -> tuple[float, ...]:
        """A set that is already rotated is shown as it is."""
        return self.angles.of(sample.id) if sample.angle is None else (0.0,)

    def rotation(self, sample: Sample, angle: float) -> Rotation:
        return Rotation.of(angle, sample.size, self.canvas if sample.angle is None else "expand")

    def scaled_by(self, sample: Sample, rotation: Rotation) -> Size:
        """The size that the resizing rule is applied to."""
        return rotation.size if self.resize_canvas else sample.source_size or sample.size

    def labelled(self, sample: Sample, angle: float, notes: Notes) -> Sample:
        """The ground truth at this angle."""
        if sample.angle is not None:
            return sample
        return rotate_sample(sample, self.rotation(sample, angle), self.boxes, notes)
