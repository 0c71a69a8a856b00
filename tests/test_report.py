import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

from rotbench import RotbenchError, evaluate, load_dataset
from rotbench.cli.report import report
from rotbench.drawing import draw_boxes
from rotbench.jobs.compare import compare
from rotbench.metrics.scorer import Scorer
from rotbench.report import plots, tables
from rotbench.report.run import Run
from rotbench.system.files import fingerprint
from tests import blobs
from tests.curves import curve, quarters, run_of
from tests.helpers import read_csv, write_blocks

PLAIN, BETTER = quarters(40, 20, 12, 8), quarters(38, 36, 36, 35)
HOSTILE = r"[1] *a_b* 5% & $x^2$ #{~} \input|<b>--"


@pytest.fixture
def drawn(monkeypatch):
    """The figures that are made, which are not rendered."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda self, *_, **__: figures.append(self))
    return figures


@pytest.fixture
def two_runs(tmp_path, no_plots):
    for name in "ab":
        rows = curve("vanilla", PLAIN), curve("tta4", BETTER)
        run_of(*rows, setting="pets", scale_notes=["Half size."], canvas=name).write(
            tmp_path / name
        )
    return [tmp_path / "a", tmp_path / "b"]


def test_a_run_in_memory_is_written_under_its_names(tmp_path, drawn):
    rows = curve("vanilla", PLAIN, label="_mine <b>"), curve("tta4", BETTER)
    run = run_of(*rows, scale_notes=["Shown at <half> size."])
    assert "| _mine <b> |" in str(run) and "Shown at <half> size." in str(run)
    run.write(tmp_path)
    page = (tmp_path / "report.html").read_text()
    order = ["_mine &lt;b&gt; falls from", "<table>", "Shown at &lt;half&gt; size."]
    assert sorted(order, key=page.index) == order and "<b>" not in page
    for figure in drawn:
        assert [t.get_text().strip() for t in figure.legends[0].texts][:2] == ["_mine <b>", "tta4"]
    assert {figure.get_figwidth() for figure in drawn} == {3.25, 6.75}
    assert Run.read(tmp_path).verdict == run.verdict
    assert read_csv(tmp_path / "summary.csv")[0]["label"] == "_mine <b>"


def test_people_get_one_angle_range_and_results_keep_the_users(tmp_path, drawn):
    run = run_of(curve("vanilla", {0.0: 40, 270.0: 8, -180.0: 12, 450.0: 20}))
    assert [row["angle"] for row in run.results] == ["0", "270", "-180", "450"]
    shown = tables.readable_results(run.curves)
    assert [(r["angle"], r["mAP"]) for r in shown] == [
        ("-90", 8),
        ("0", 40),
        ("90", 20),
        ("180", 12),
    ]
    assert "8.0 at -90" in str(run)
    plots.draw_all(run.curves, tmp_path)
    line = drawn[0].axes[0].lines[0]
    assert line.get_xydata().tolist() == [[-180, 12], [-90, 8], [0, 40], [90, 20], [180, 12]]


def test_means_over_other_angles_stay_out_of_the_cost_figure(tmp_path, drawn):
    rows = [curve(name, {"random": 20}, seconds=1) for name in ("vanilla", "tta4")]
    assert plots.draw_all([*rows, curve("easy", {0.0: 90}, seconds=1)], tmp_path) == ["cost"]
    assert [text.get_text() for text in drawn[0].legends[0].texts] == ["vanilla", "tta4"]


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs TeX"
)
def test_latex_prints_names_as_they_stand(tmp_path):
    run = run_of(curve("vanilla", PLAIN), curve("tta4", BETTER, label=HOSTILE))
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny"
    (tmp_path / "a.tex").write_text(f"{preamble}\n{run.latex}\\end{{document}}")
    for command in (["pdflatex", "-halt-on-error", "a.tex"], ["pdftotext", "a.pdf"]):
        subprocess.run(command, cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    text = (tmp_path / "a.txt").read_text()
    assert all(part in text for part in ("[1] *a", "5% & $x", r"\input|<b>--", "36.2"))


def test_latex_escapes_every_special_letter():
    latex = run_of(curve("vanilla", PLAIN, label=HOSTILE)).latex
    assert (
        r"{[}1{]} {*}a\_b{*} 5\% \& \$x\textasciicircum{}2\$ \#\{\textasciitilde{}\} "
        r"\textbackslash{}input\textbar{}\textless{}b\textgreater{}-{}- & 40.0 & 20.0"
    ) in latex
    assert r"8.0 at $-$90$^\circ$ & 50\%" in latex


def test_drawing_ignores_and_keeps_the_hosts_settings_in_any_thread(tmp_path):
    def draw(name):
        plots.draw_training([{"epoch": 1, "loss": 2.0}], tmp_path / name)
        return [(tmp_path / f"{name}.{suffix}").read_bytes() for suffix in ("png", "pdf")]

    expected = draw("plain")
    host = {"text.usetex": True, "savefig.bbox": "tight", "axes.facecolor": "red", "font.size": 30}
    with matplotlib.rc_context(host | {"figure.autolayout": True}), ThreadPoolExecutor(2) as pool:
        before = matplotlib.rcParams.copy()
        assert list(pool.map(draw, "abc")) == [expected] * 3
        assert dict.items(matplotlib.rcParams) == dict.items(before)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([{"epoch": 1, "loss": 2}], [[[1, 2]]]),
        ([{"epoch": 0, "val_mAP": 5}], [[], [[0, 5]]]),
        (
            [{"epoch": 0, "val_mAP": 5}, {"epoch": 1, "loss": 2}, {"epoch": 2, "val_mAP": 7}],
            [[[1, 2]], [[0, 5], [2, 7]]],
        ),
    ],
)
def test_a_training_log_may_have_gaps(tmp_path, drawn, log, expected):
    plots.draw_training(log, tmp_path / "loss")
    assert [axes.lines[0].get_xydata().tolist() for axes in drawn[0].axes] == expected


@pytest.mark.parametrize(
    ("names", "labels"),
    [("wxyz", list("wxyz")), ("xy", ["x: vanilla", "x: tta4", "y: vanilla", "y: tta4"])],
)
def test_names_go_to_rows_or_to_runs(two_runs, tmp_path, names, labels):
    compare(two_runs, tmp_path / "both", names=list(names))
    merged = Run.read(tmp_path / "both")
    assert [row.label for row in merged.curves] == labels
    assert merged.description["scale_notes"] == ["Half size."]
    assert "differ in --canvas (a, b)" in merged.description["warnings"][0]


@pytest.mark.parametrize("names", [["x"], ["x", "x"], ["x", " "]])
def test_bad_names_are_refused(two_runs, tmp_path, names):
    with pytest.raises(RotbenchError, match="--name"):
        compare(two_runs, tmp_path / "both", names=names)


def test_only_overwrite_replaces_another_report(two_runs, tmp_path):
    def invoke(*options):
        return CliRunner().invoke(report, [str(two_runs[0]), "--out", tmp_path / "out", *options])

    assert invoke().exit_code == invoke().exit_code == 0
    assert "--overwrite" in str(invoke("--name", "x", "--name", "y").exception)
    assert invoke("--name", "x", "--name", "y", "--overwrite").output.startswith("x falls from")


def test_example_pictures_follow_a_renamed_run(blocks, tmp_path, no_plots):
    evaluate(blocks, blobs.detect, "vanilla", "30", out=tmp_path / "run")
    compare([tmp_path / "run"], tmp_path / "named", names=["mine"])
    named = Run.read(tmp_path / "named")
    truth, found = named.examples[0]["panels"]
    assert (truth["label"], found["label"]) == ("ground truth", "mine")
    assert (tmp_path / "named" / found["file"]).is_file()
    replace(named, folder=None).write(tmp_path / "bare")
    assert Run.read(tmp_path / "bare").examples == []


def test_copies_of_a_photo_do_not_narrow_the_interval(tmp_path):
    def scored(dataset):
        found = [blobs.detect(sample.read()) for sample in dataset.samples]
        scorer = Scorer(dataset)
        point = scorer.point(0.0, dataset, [each[each.xyxy[:, 1] % 2 == 0] for each in found])
        return scorer.curve("net", "vanilla", [0]).setting, point.draws[:, 0]

    photos = load_dataset(write_blocks(tmp_path, 12))
    copies = [replace(s, id=f"{s.id}-{n}") for s in photos.samples for n in range(3)]
    setting, draws = scored(photos)
    assert scored(replace(photos, samples=copies))[1] == pytest.approx(draws) and draws.std() > 1
    # Released runs have this setting, and must still pair with new ones.
    assert setting == fingerprint(sorted(map(str, range(1, 13))), photos.names, [0])


def test_labels_leave_a_crowded_picture_visible():
    image, starts = np.zeros((400, 400, 3), np.uint8), np.random.default_rng(0).random((60, 2))
    boxes = np.hstack([340 * starts, 340 * starts + 50])
    picture = draw_boxes(image, boxes, ["traffic light"] * 60, np.linspace(0.1, 0.9, 60))
    outlines = 60 * 4 * 50 * 2
    assert outlines / 2 < picture.any(axis=2).sum() < outlines + 0.06 * 400**2


def test_a_label_stays_inside_the_picture_and_corners_replace_the_box():
    image, box = np.zeros((200, 200, 3), np.uint8), np.array([[160.0, 100, 200, 140]])
    diamond = np.array([[[180.0, 100], [200, 120], [180, 140], [160, 120]]])
    inked = draw_boxes(image, box, ["a rather long name"], corners=diamond).any(axis=2)
    assert inked[90, 120:].mean() > 0.5
    assert inked[129:132, 169:172].any() and not inked[136:140, 160:164].any()
