"""Tables of times and rolls."""

import pytest

from rotbench import RotbenchError
from rotbench.jobs.predict import predict
from rotbench.video.roll_log import read_roll_log
from tests import blobs
from tests.helpers import read_json
from tests.videos import write_spin


def read(tmp_path, text, start=None):
    (tmp_path / "imu.csv").write_text(text, "utf-8")
    return read_roll_log(tmp_path / "imu.csv", start, 2.0)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("0,350\n0.5,10\n2,-20", None),
        ("time,roll\n2,340\n0.5,370\n0,-10", None),
        ("\ufeffFlight 7, roll\r\n\r\nZeit;Winkel\r\n0;350\r\n0,5;10°\r\n2;\u221220\r\n", None),
        (
            "frame,pitch,angle,t (ms)\n0,1,350,0\n7,1,10,500\n7,1,10.1,500\n8,1,,900\n9,1,340,2000",
            None,
        ),
        ("TimeUS,DesRoll,Roll,RollRate\n7000000,0,350,1\n7500000,0,10,1\n9000000,0,340,1", "7e6"),
        ("stamp_ns,roll\n1700000000e9,350\n1700000000.5e9,10\n1700000002e9,340", "1.7e18"),
        ("time,roll\n12:59:59,350\n12:59:59.5,10\n13:00:01,340", "12:59:59"),
        (
            "t,roll\n2025-01-31T23:59:59Z,350\n2025-01-31 23:59:59.5,10\n2025-02-01 00:00:01,340",
            "2025-01-31 23:59:59",
        ),
    ],
)
def test_rolls_go_the_short_way_round(tmp_path, text, start):
    log = read(tmp_path, text, start)
    rolls = [log.roll_at(0, time) for time in (0, 0.125, 0.375, 1.25, 3)]
    assert rolls == pytest.approx([350, 355, 5, 355, 340], abs=1e-3)
    assert log.roll_at(0, 3.6) is None


def test_a_long_slow_log_that_says_it_is_in_seconds(tmp_path):
    rows = "".join(f"{20 * n},{n}\n" for n in range(100))
    assert read(tmp_path, "time (s),roll\n" + rows).roll_at(0, 2) == 0.1


def test_rolls_by_frame(tmp_path):
    assert read(tmp_path, "frame,angle\n0,0\n100,50").roll_at(30, 1.0) == 15


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,roll (rad)\n0,1\n1,2", "in degrees"),
        ("time,yaw\n0,1\n1,2", "in degrees"),
        ("0,1,2\n1,2,3", "needs a header"),
        ("time,roll\n0,1\n1,2,5", "line 3"),
        ("time,roll\n0,1\n1,nan\nlater,2", "2 problems"),
        ("time,roll\n0,1\n1,2\n0.5,2\n2,2", "line 4: the time goes back"),
        ("time,roll\n0,1\n1,2\n1,40", "line 4: the time repeats"),
        ("time,roll\n0,1", "two times"),
        ("time,roll\n1700000000,1\n1700000001,1", "--log-start '1700000000'"),
        ("time,roll\n" + "\n".join(f"{20 * n},1" for n in range(100)), "time_ms"),
    ],
)
def test_logs_that_cannot_be_trusted(tmp_path, text, cause):
    with pytest.raises(RotbenchError, match=cause):
        read(tmp_path, text)


def test_several_videos_take_a_roll_each_but_no_log(tmp_path):
    clips = [write_spin(tmp_path / "in" / name, 2) for name in ("a.mp4", "b.mp4")]
    (tmp_path / "rolls.csv").write_text("file,angle\nb.mp4,20\na.mp4,-10")
    written = predict(clips, blobs.detect, angle=tmp_path / "rolls.csv", out=tmp_path / "out")
    assert [entry["angle"] for entry in read_json(written)] == [350, 350, 20, 20]
    (tmp_path / "rolls.csv").write_text("0,0\n1,0")
    with pytest.raises(RotbenchError, match="for one video only"):
        predict(clips, blobs.detect, angle=tmp_path / "rolls.csv")
