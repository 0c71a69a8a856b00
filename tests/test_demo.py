from tests.helpers import read_csv


def test_the_demo_tells_the_whole_story(tmp_path, rotbench, no_plots):
    printed = rotbench("demo", "--scenes", 8, "--epochs", 1, "--out", tmp_path).out
    assert printed.splitlines()[-1] == f"Report: {tmp_path / 'report' / 'report.html'}"
    assert [row["label"] for row in read_csv(tmp_path / "report" / "summary.csv")] == [
        "trained upright",
        "trained upright + tta4",
        "trained rotated",
        "trained rotated + pooling",
    ]
    assert (tmp_path / "rotated" / "contact-sheet.jpg").exists()
    assert (tmp_path / "occupancy" / "occupancy.png").exists()
