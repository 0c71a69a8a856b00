import numpy as np
import pytest

from rotbench import Detections, RotbenchError, evaluate, load_dataset, score
from rotbench.datasets.names import match_classes
from rotbench.report.run import Run
from tests import blobs
from tests.helpers import BLOBS, edit_json, read_csv, read_json, write_blocks


def by_angle(run):
    return {(row["method"], row["angle"]): row["mAP"] for row in run.results}


@pytest.mark.usefixtures("no_plots")
class TestScores:
    def test_perfect_detections_score_100_through_quarter_turns(self, blocks, tmp_path):
        run = evaluate(blocks, blobs.detect, "vanilla,tta2,tta4", "0:360:90", out=tmp_path / "run")
        assert set(by_angle(run).values()) == {100}

    @pytest.mark.parametrize("canvas", ["expand", "crop", "disc"])
    def test_boxes_meet_their_objects_at_every_angle(self, tmp_path, canvas):
        source = write_blocks(tmp_path / "in", size=(121, 110))
        run = evaluate(
            source, blobs.detect, "vanilla,tta4", "20,110,245", canvas=canvas, out=tmp_path / "run"
        )
        assert min(row["AP50"] for row in run.results) == 100

    def test_each_distinct_view_is_run_once_and_at_one_scale(self, blocks, tmp_path):
        blobs.calls.clear()
        run = evaluate(
            blocks, blobs.detect, "vanilla,tta4", "0:360:45", size=242, out=tmp_path / "run"
        )
        assert len(blobs.calls) == 4 * 8 and [curve.passes for curve in run.curves] == [1, 4]
        assert set(blobs.calls) == {(160, 242, 3), (242, 160, 3), (286, 286, 3)}

    def test_resize_canvas_shrinks_the_rotated_image(self, blocks, tmp_path):
        blobs.calls.clear()
        evaluate(
            blocks,
            blobs.detect,
            "vanilla",
            "45",
            size=100,
            resize_canvas=True,
            out=tmp_path / "run",
        )
        assert set(blobs.calls) == {(100, 100, 3)}

    @pytest.mark.parametrize("angles", ["random", "0,30,-45"])
    def test_a_stored_set_agrees_with_rotating_on_the_fly(self, blocks, tmp_path, rotbench, angles):
        rotbench("make-dataset", blocks, tmp_path / "set", "--angles", angles)
        live = by_angle(evaluate(blocks, blobs.detect, "tta8", angles, size=90, out=tmp_path / "a"))
        stored = by_angle(
            evaluate(tmp_path / "set", blobs.detect, "tta8", size=90, out=tmp_path / "b")
        )
        assert {key: stored[key] for key in live} == pytest.approx(live)
        assert "already rotated" in rotbench.fails("eval", tmp_path / "set", "--angles", "10")
        assert angles != "random" or all(a == "random" or int(a) % 15 == 0 for _, a in stored)

    def test_the_written_detections_give_the_same_score(self, blocks, tmp_path):
        run = evaluate(blocks, blobs.detect, "tta8", "0", size=70, out=tmp_path / "run")
        [written] = (tmp_path / "run" / "detections").iterdir()
        assert 0 < score(blocks, written).metrics["mAP"] == pytest.approx(run.results[0]["mAP"])

    def test_false_positives_on_an_empty_image_count(self, blocks, tmp_path):
        def forget_first_image(document):
            del document["annotations"][:3]

        edit_json(blocks / "annotations.json", forget_first_image)
        assert (
            evaluate(blocks, blobs.detect, "vanilla", "0", out=tmp_path / "run").results[0]["mAP"]
            < 100
        )

    def test_classes_are_matched_by_name(self, tmp_path, rotbench):
        source = write_blocks(tmp_path / "in", classes=("RED", "lime", "navy", "unused"))
        options = (
            "eval",
            source,
            "--model",
            BLOBS,
            "--angles",
            "0",
            "--method",
            "vanilla",
            "--out",
            tmp_path / "run",
        )
        rotbench(*options, "--class-map", "green=lime")
        rows = read_csv(tmp_path / "run" / "per_class.csv")
        assert {row["class"]: float(row["AP"]) for row in rows} == {
            "RED": 100,
            "lime": 100,
            "navy": 0,
        }
        write_blocks(source, classes="abc")
        assert "--class-map" in rotbench.fails(*options, "--overwrite")

    def test_classes_that_a_model_lacks_are_named(self, blocks, tmp_path):
        def detect(image):
            return Detections()

        detect.classes = ["red", "green"]
        run = evaluate(blocks, detect, "vanilla", "0", out=tmp_path / "run")
        assert "score 0: blue" in run.description["warnings"][0]

    def test_the_interval_is_the_binomial_one_where_objects_are_found_by_chance(self, tmp_path):
        def flaky(image):
            found = blobs.detect(image)
            return found[found.xyxy[:, 1] % 2 == 0]

        source = write_blocks(tmp_path / "in", 100)
        [row] = evaluate(source, flaky, "vanilla", "0", out=tmp_path / "run").summary
        reach = 196 * (0.25 / 300) ** 0.5
        assert row["mean_high"] - row["mean"] == pytest.approx(reach, rel=0.2)
        assert row["mean"] - row["mean_low"] == pytest.approx(reach, rel=0.2)


def test_synonyms_and_exact_names():
    assert match_classes(
        ["airplane", "Dining Table", "tv", "cat"], ["aeroplane", "diningtable", "tvmonitor"]
    ) == {
        "airplane": "aeroplane",
        "Dining Table": "diningtable",
        "tv": "tvmonitor",
    }
    assert match_classes(["a", "A"], ["A", "a"]) == {"a": "a", "A": "A"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--model", BLOBS, "--method", "ours4"), "cannot be pooled"),
        (("--model", BLOBS, "--method", "smart1"), "ACF models"),
        (("--model", BLOBS, "--method", "tta0"), "N runs from 1"),
        (("--model", BLOBS, "--method", "best"), "expected vanilla"),
        (("--model", "py:tests.blobs:wrong_type"), "return rotbench.Detections"),
        (("--model", "py:tests.blobs:absent"), "absent"),
        (("--model", "fcos:resnet18"), "rotbench train"),
        (("--model", BLOBS, "--probe", __file__), "--probe does not apply"),
        (("--model", BLOBS, "--epochs", 2), "--epochs does not apply"),
        (("--model", BLOBS, "--name", "one"), "one for each of the 2 rows"),
        (("--model", "what"), "a torchvision detector such as"),
    ],
)
def test_bad_requests(blocks, tmp_path, rotbench, options, cause):
    assert cause in rotbench.fails("eval", blocks, *options, "--out", tmp_path / "run")


@pytest.mark.parametrize(
    "columns",
    [
        ([[0, 0, 1]], [1], ["a"]),
        ([[0, 0, 1, 1]], [1, 2], ["a"]),
        ([[5, 5, 1, 1]], [1], ["a"]),
        ([[0, 0, 1, 1]], [np.nan], ["a"]),
    ],
)
def test_detections_are_validated(columns):
    with pytest.raises(RotbenchError, match="expected"):
        Detections(*columns)


def test_the_report_keeps_names_as_text_and_stands_alone(tmp_path, rotbench):
    names = ("<b>x</b>", "=1+1", r"$\oops$")
    source, run = write_blocks(tmp_path / "in", classes=names), tmp_path / "run"

    def detect(image):
        return blobs.detect(image)

    detect.classes, detect.__name__ = ["green", "blue"], "<i>model</i>"
    evaluate(
        load_dataset(source),
        detect,
        angles="0,45",
        class_map={"green": names[1], "blue": names[2]},
        out=run,
    )
    page = (run / "report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and "<b>" not in page and "<i>" not in page
    assert page.count("src=") == page.count('src="data:') > 4
    assert {row["class"] for row in read_csv(run / "per_class.csv")} == {
        names[0],
        "'=1+1",
        names[2],
    }
    assert list(read_csv(run / "results.csv")[0]) == [
        "model",
        "method",
        "angle",
        "images",
        "mAP",
        "AP50",
        "AP75",
    ]
    assert read_json(run / "run.json")["models"][0]["scale"] == "the callable's"
    assert (run / "plots" / "polar.pdf").read_bytes().startswith(b"%PDF")


def test_runs_are_compared_with_paired_gains(blocks, tmp_path, rotbench, no_plots):
    for name in ("vanilla", "tta8"):
        rule = "corners" if name == "tta8" else None
        evaluate(blocks, blobs.detect, name, "0", tta_boxes=rule, out=tmp_path / name)
    rotbench("report", tmp_path / "vanilla", tmp_path / "tta8", "--out", tmp_path / "both")
    first, second = Run.read(tmp_path / "both").summary
    assert second["gain"] == pytest.approx(second["mean"] - first["mean"])
    assert second["gain_low"] < second["gain"] < 0
