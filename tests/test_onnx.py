"""`--model FILE.onnx`, on graphs whose outputs are known."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from scipy.special import expit, softmax

from rotbench import RotbenchError, load_detector
from rotbench.models.runtimes import onnx_session
from tests.helpers import ROOT, texture, write_json
from tests.stand_ins import ANY_SIZE, NAMES, cells, table, write_detr, write_onnx, write_yolo

IMAGE = texture(64, 64)
CENTRED, NEARBY, SHARES = [20, 15, 20, 10], [21, 15, 20, 10], np.divide([20, 15, 20, 10], 64)
BOX, MASKS = [10, 10, 30, 20], np.zeros((1, 3, 16, 16))
# Each holds one green object at BOX with the score 0.75, and some a repeat for NMS to remove.
LAYOUTS = {
    "before NMS": (cells([*CENTRED, 0, 0.75], [*NEARBY, 0, 0.5]), {}),
    "float16": (cells([*CENTRED, 0, 0.75]), {"kind": np.float16}),
    # With room for it, the image lies half a stride in.
    "dynamic": (cells([36, 31, 20, 10, 0, 0.75]), {"shape": ANY_SIZE}),
    "fixed batch": (cells([*CENTRED, 0, 0.75]), {"shape": (4, 3, 64, 64)}),
    "grey": (cells([*CENTRED, 0, 0.75]), {"shape": (1, 1, 64, 64)}),
    "after NMS": (table(300, [*BOX, 0.75, 1]), {}),
    "YOLOv5": (table(252, [*CENTRED, 0.75, 0, 1], [*NEARBY, 0.5, 0, 1]), {}),
    "RT-DETR": (table(30, [*SHARES, 0, 0.75]), {}),
    "RT-DETR with labels": (table(30, [*SHARES, 0.75, 1]), {}),
    "pose": (cells([*CENTRED, 0, 0.75, 9, 9, 1]), {"task": "pose", "kpt_shape": [1, 3]}),
    "pose after NMS": (table(9, [*BOX, 0.75, 1, 9, 9]), {"task": "pose", "kpt_shape": [1, 2]}),
    "segment": ({"a": cells([*CENTRED, 0, 0.75, 2, 2, 2]), "b": MASKS}, {"task": "segment"}),
    "segment after NMS": (
        {"a": table(9, [*BOX, 0.75, 1, 2, 2, 2]), "b": MASKS},
        {"task": "segment"},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ultralytics_layouts(layout, tmp_path):
    outputs, options = LAYOUTS[layout]
    path = write_onnx(tmp_path / "a.onnx", outputs, names=NAMES, imgsz=[64, 64], **options)
    [found] = load_detector(path)(IMAGE)
    assert (found.xyxy.tolist(), found.score, found.class_name) == (BOX, 0.75, "green")


def test_a_yolov5_with_one_class_is_not_read_as_rows(tmp_path):
    path = write_onnx(tmp_path / "a.onnx", table(252, [*CENTRED, 0.5, 0.5]), names=["red"])
    [found] = load_detector(path)(IMAGE)
    assert (found.xyxy.tolist(), found.score) == (BOX, 0.25)


def test_without_metadata_classes_are_numbers(tmp_path):
    [found] = load_detector(write_onnx(tmp_path / "a.onnx", cells([*CENTRED, 0, 0.75])))(IMAGE)
    assert found.class_name == "1"


@pytest.mark.parametrize("has_nms", [False, True])
def test_oriented_boxes(has_nms, tmp_path):
    # The second crosses the first: they have one `xyxy`, but are two objects.
    rows = [[32, 32, 40, 4, 0.9, 0, np.pi / 4], [32, 32, 40, 4, 0.8, 0, -np.pi / 4]]
    output = table(9, *rows) if has_nms else cells(*rows, [32, 32, 40, 4, 0.7, 0, 0.8])
    path = write_onnx(tmp_path / "a.onnx", output, names=NAMES, task="obb")
    first, _ = load_detector(path)(IMAGE)
    # Its long side runs down to the right.
    corners = 32 + np.array([[-18, -22], [22, 18], [18, 22], [-22, -18]]) / 2**0.5
    assert first.corners == pytest.approx(corners, abs=1e-4)
    assert first.xyxy == pytest.approx([*corners.min(axis=0), *corners.max(axis=0)], abs=1e-4)


def test_its_own_size_is_the_default_scale(tmp_path):
    detector = load_detector(write_yolo(tmp_path / "a.onnx", ANY_SIZE))
    assert detector.input_size is None and detector.scale_at_any_angle((256, 100)) == 0.25
    # The box at BOX, less half a stride of border, at four times the scale.
    assert detector(texture(256, 100)).xyxy.tolist() == [[0, 0, 56, 16]]


def test_what_lies_in_the_padding_is_left_out(tmp_path):
    rows = [[32, y, 20, 10, 0.9, 0] for y in (6, 20, 40)]
    detector = load_detector(write_onnx(tmp_path / "a.onnx", cells(*rows), names=NAMES))
    assert detector.detect(texture(64, 8)).xyxy.tolist() == [[22, 0, 42, 8]]


@pytest.mark.parametrize(
    ("config", "names", "score"),
    [
        ({}, "0", softmax([4, 0, 0])[0]),
        ({"id2label": NAMES}, "red", softmax([4, 0, 0])[0]),
        ({"id2label": NAMES | {2: "N/A"}}, "red", expit(4)),
        ({"id2label": NAMES | {2: "N/A"}, "model_type": "rt_detr"}, "red", expit(4)),
    ],
)
def test_detr_layouts(config, names, score, tmp_path):
    write_json(tmp_path / "config.json", config)
    [found] = load_detector(write_detr(tmp_path / "onnx/model.onnx", mask=True))(IMAGE).best(1)
    assert (found.xyxy.tolist(), found.class_name) == ([8, 12, 24, 20], names)
    assert found.score == pytest.approx(score)


@pytest.mark.parametrize(("classes", "mean"), [(2, 0.485), (3, 0)])
def test_without_a_processor_a_detr_is_told_from_an_rt_detr(classes, mean, tmp_path):
    path = write_detr(tmp_path / "model.onnx", names=dict(enumerate("abc"[:classes])))
    assert load_detector(path).processing.mean[0] == mean


def test_a_detr_takes_the_processor_beside_it(tmp_path):
    path = write_detr(tmp_path / "model.onnx", ANY_SIZE)
    usual = load_detector(path)
    settings = {"do_normalize": False, "size": {"height": 100, "width": 100}}
    write_json(tmp_path / "preprocessor_config.json", settings)
    detector = load_detector(path)
    assert detector.scale((200, 50)) == 0.5 and detector.fingerprint != usual.fingerprint
    assert detector.processing.batch(IMAGE)[0, 0] == pytest.approx(IMAGE[..., 0] / 255)


@pytest.mark.parametrize(
    ("output", "options"),
    [
        (np.zeros((1, 85, 22, 22)), {}),
        (np.zeros((1, 84, 85)), {}),
        (np.zeros((1, 9, 84)), {"names": NAMES}),
        (np.zeros((1, 2)), {"names": NAMES, "task": "classify"}),
        (cells([*CENTRED, 0, 1]), {"shape": (1, 64, 64, 3)}),
        ({"logits": np.zeros((1, 1, 3)), "boxes": [[BOX]]}, {}),
    ],
)
def test_an_unknown_layout_gets_its_shapes_and_the_way_round(output, options, tmp_path):
    with pytest.raises(
        RotbenchError, match=r"takes images \[1, .* gives \w+ \[1, .*py:MODULE:NAME"
    ):
        load_detector(write_onnx(tmp_path / "a.onnx", output, **options))


def test_metadata_is_never_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(RotbenchError, match="metadata is damaged"):
        load_detector(write_onnx(tmp_path / "a.onnx", cells([*CENTRED, 0, 1]), names=code))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("runs/absent.onnx", "no such file"),
        ("runs/absent.pt", "no such file.*format=onnx.*py:MODULE:NAME"),
        ("runs/best.pt", "best.pt: rotbench never unpickles.*format=onnx.*py:MODULE:NAME"),
        ("runs/cut.onnx", "not an ONNX model"),
        ("runs/best.engine", "expected one of these"),
    ],
)
def test_a_path_is_never_taken_for_a_hub_id(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for file in ("best.pt", "cut.onnx"):
        (tmp_path / "runs" / file).write_text("not a model")
    with pytest.raises(RotbenchError, match=message):
        load_detector(name)


def test_the_fingerprint_follows_the_contents(tmp_path):
    paths = [write_yolo(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    paths.append(write_yolo(tmp_path / "c.onnx", ANY_SIZE))
    first, same, other = (load_detector(path).fingerprint for path in paths)
    assert first == same != other


def test_devices(tmp_path, monkeypatch):
    path, asked = write_yolo(tmp_path / "a.onnx"), []
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(RotbenchError, match="onnxruntime-gpu"):
        load_detector(path, device="cuda")

    def falls_back(path, providers, real=onnx_session._open):
        asked.append(providers[0])
        return real(path, providers[-1:])

    monkeypatch.setattr(onnx_session, "_open", falls_back)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    assert load_detector(path).device == load_detector(path, device="cpu").device == "cpu"
    with pytest.raises(RotbenchError, match="could not start"):
        load_detector(path, device="cuda:1")
    first, second = (("CUDAExecutionProvider", {"device_id": index}) for index in (0, 1))
    assert asked == [first, "CPUExecutionProvider", second]


def test_eval_states_the_scale_and_never_imports_torch(blocks, tmp_path):
    model, out = write_yolo(tmp_path / "a.onnx"), tmp_path / "run"
    arguments = list(map(str, ["eval", blocks, "--model", model, "--angles", "0,45", "--out", out]))
    script = f"""
import sys
from rotbench.cli import main
assert main({arguments}) == 0 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
    assert "a.onnx takes 64 x 64 pixels" in (out / "report.html").read_text()


def test_a_size_that_would_not_fit_is_refused(rotbench, blocks, tmp_path):
    arguments = (
        "eval",
        blocks,
        "--model",
        write_yolo(tmp_path / "a.onnx"),
        "--out",
        tmp_path / "run",
    )
    assert "use at most 50" in rotbench.fails(*arguments, "--size", 51)
