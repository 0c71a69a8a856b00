"""Tables of rolls with more in them than a name and an angle."""

import pytest

from rotbench import RotbenchError
from rotbench.datasets.rolls import rolls_of


@pytest.mark.parametrize(
    "text",
    [
        "image_id,file_name,angle\n2,1.jpg,10.5\n1,2.jpg,20",
        "image_id,name,angle\n2,1,10.5\n1,2,20",
        "Image log, roll angles, May\nSite, north\nfile;angle (Grad)\n1.jpg;10,5\n2.jpg;20",
        "\tfile\troll\tyaw_angle\n0\t1.jpg\t10.5\t3\n1\t2.jpg\t20\t4",
        "Datei;Winkel\n1.jpg;10,5\n2.jpg;20",
    ],
)
def test_each_file_gets_its_own_roll(tmp_path, text):
    (tmp_path / "imu.csv").write_text(text)
    assert rolls_of(["in/1.jpg", "in/2.jpg"], tmp_path / "imu.csv") == [10.5, 20]


@pytest.mark.parametrize("title", ["angle (rad)", "rollRad", "Winkel [rad]", "yaw_angle"])
def test_other_units_and_axes_are_refused(tmp_path, title):
    (tmp_path / "imu.csv").write_text(f"file,{title}\n1.jpg,0.5")
    with pytest.raises(RotbenchError, match="in degrees"):
        rolls_of(["1.jpg"], tmp_path / "imu.csv")


def test_a_link_goes_by_its_own_name(tmp_path):
    (tmp_path / "imu.csv").write_text("1.jpg,10\n2.jpg,20")
    for name in ("1.jpg", "3.jpg"):
        (tmp_path / name).symlink_to(tmp_path / "raw" / "2.jpg")
    assert rolls_of([tmp_path / "1.jpg"], tmp_path / "imu.csv") == [10]
    with pytest.raises(RotbenchError, match="no single row"):
        rolls_of([tmp_path / "3.jpg"], tmp_path / "imu.csv")


def test_a_row_is_not_lent_to_a_namesake(tmp_path):
    (tmp_path / "imu.csv").write_text("a/1.jpg,10")
    with pytest.raises(RotbenchError, match=r"no single row for b/1\.jpg"):
        rolls_of(["a/1.jpg", "b/1.jpg"], tmp_path / "imu.csv")
