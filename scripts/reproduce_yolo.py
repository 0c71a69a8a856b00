"""One small YOLO as a loaded object and as two ONNX exports. It needs Ultralytics installed."""

import shutil
from pathlib import Path

import click
from ultralytics import YOLO

import rotbench
from rotbench import cli

SIZE = 128
# The least multiple of the stride that holds every turn of an image whose long side is SIZE.
STATIC_SIZE = 192
ANGLES = [0, 20, 45, 90]
# From random weights on turned mosaics; then level, and at last on whole images.
STAGES = ({"epochs": 16, "close_mosaic": 0, "degrees": 25}, {"epochs": 6, "close_mosaic": 2})


def train(data: Path, work: Path) -> None:
    options = ["--split", "all", "--angles", "0", "--format", "yolo"]
    cli.main(["make-dataset", str(data / "inria"), str(work / "inria"), *options])
    images = sorted((work / "inria/train/images").iterdir())
    labels = [work / "inria/train/labels" / f"{image.stem}.txt" for image in images]
    with_people = [image for image, label in zip(images, labels, strict=True) if label.read_text()]
    (work / "people.txt").write_text("".join(f"{image}\n" for image in with_people))
    (work / "people.yaml").write_text("train: people.txt\nval: people.txt\nnames: [person]\n")
    weights = "yolov8n.yaml"
    for stage in STAGES:
        weights = train_stage(weights, stage, work)
    shutil.copy(weights, work / "people.pt")


def train_stage(weights: str, stage: dict[str, int], work: Path) -> str:
    model = YOLO(weights)
    options = {"imgsz": SIZE, "nbs": 16, "warmup_epochs": 0.5, "amp": False, "cache": True}
    options |= {"val": False, "plots": False, "workers": 0}
    model.train(data=work / "people.yaml", project=work, **options, **stage)
    return str(model.trainer.last)


def export(work: Path) -> None:
    exports = {"dynamic": {"dynamic": True}, "static": {"imgsz": STATIC_SIZE}, "default": {}}
    for name, options in exports.items():
        path = YOLO(work / "people.pt").export(format="onnx", simplify=False, **options)
        Path(path).replace(work / f"{name}.onnx")


@click.command(help=__doc__)
@click.option("--data", type=Path, required=True, help="Holds inria.")
@click.option("--work", type=Path, default="runs/reproduce-yolo")
def main(data: Path, work: Path) -> None:
    work = work.resolve()
    if not (work / "people.pt").exists():
        train(data, work)
    if not (work / "default.onnx").exists():
        export(work)
    own = YOLO(work / "people.pt").val(data=work / "inria/data.yaml", plots=False, project=work)
    print(f"Ultralytics' validation: {100 * own.box.map:.1f}")
    rows = {
        "loaded object": (YOLO(work / "people.pt"), None, ANGLES),
        "dynamic": (work / "dynamic.onnx", None, ANGLES),
        f"static at {STATIC_SIZE}, --size {SIZE}": (work / "static.onnx", SIZE, ANGLES),
        f"static at {SIZE}": (work / "default.onnx", None, [0]),
    }
    for name, (model, size, angles) in rows.items():
        run = rotbench.evaluate(data / "inria", model, "vanilla", angles, size=size, out=False)
        print(name, [f"{point.scores[0]:.1f}" for point in run.curves[0].points])


if __name__ == "__main__":
    main()
