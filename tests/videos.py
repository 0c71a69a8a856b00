"""Small clips with a known roll, and a probe that needs no network."""

import cv2
import numpy as np

from rotbench.geometry import signed

SIZE = 160, 120


def scene(seed=0):
    """A dull texture, with a red patch straight above its centre."""
    coarse = np.random.default_rng(seed).integers(20, 150, (40, 40, 1), np.uint8)
    pixels = cv2.resize(coarse.repeat(3, axis=2), (320, 320))
    pixels[115:131, 150:170] = 255, 0, 0
    return pixels


def view(pixels, roll, shift=(0, 0), size=SIZE):
    """What a camera sees of it, turned counter-clockwise."""
    matrix = cv2.getRotationMatrix2D((159.5, 159.5), roll, 1)
    matrix[:, 2] += np.divide(size, 2) - 160 + shift
    return cv2.warpAffine(pixels, matrix, size)


def write_video(path, frames, rate=25, codec="mp4v"):
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = list(frames)
    writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*codec), rate, frames[0].shape[1::-1]
    )
    for frame in frames:
        writer.write(frame[..., ::-1].copy())
    writer.release()
    return path


def write_spin(path, count=12, step=10, **options):
    pixels = scene()
    return write_video(path, (view(pixels, step * number) for number in range(count)), **options)


def red_direction(pixels):
    """The roll that puts the red patch where it is."""
    rows, columns = np.nonzero(pixels[..., 0].astype(int) - pixels[..., 1] > 128)
    height, width = pixels.shape[:2]
    return np.degrees(np.arctan2((width - 1) / 2 - columns.mean(), (height - 1) / 2 - rows.mean()))


def use_red_probe(monkeypatch, errors=(), kind="rolled", spread=3):
    """Steer reads the roll from the red patch, wrong by each of `errors` in turn and then right."""
    from rotbench.methods.steer.method import Steer
    from rotbench.methods.steer.scene import Scene

    errors = iter(errors)

    def scene_of(self, views):
        angle = red_direction(views.pixels) + next(errors, 0)
        weights = np.exp(-0.5 * (signed(np.arange(360) - angle) / spread) ** 2)
        return Scene(kind, weights / weights.sum())

    monkeypatch.setattr(Steer, "scene_of", scene_of)
