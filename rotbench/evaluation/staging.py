"""How images are rotated, scaled and labelled before a detector sees them."""

from dataclasses import dataclass

from rotbench.datasets.records import Notes, Sample
from rotbench.datasets.rotated import rotate_sample
from rotbench.geometry import AngleSet, Rotation, Size


@dataclass(frozen=True)
class Staging:
    """The same for `eval` and `train`."""

    angles: AngleSet
    canvas: str = "expand"
    boxes: str = "auto"
    resize_canvas: bool = False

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
