"""An output folder loses nothing unasked."""

import errno
import json
import shutil
from pathlib import Path

import pytest

from rotbench import RotbenchError
from rotbench.system.output import check_replaceable, is_finished, output_folder
from tests.helpers import contents


def run(folder, seed, command="train", dies=False, **options):
    with output_folder(folder, command, {"seed": seed, "size": 8}, **options) as output:
        resumed = (output.scratch / "checkpoint").exists()
        (output.scratch / "checkpoint").touch()
        if dies:
            raise KeyboardInterrupt
        (output.staging / "images").mkdir(exist_ok=True)
        for name in ("result.txt", "images/same.txt", f"images/{seed}.txt"):
            (output.staging / name).write_text(str(seed))
    return resumed


def test_another_output_is_replaced_only_when_asked(tmp_path):
    run(tmp_path, 1)
    run(tmp_path / "heads" / "one", 5)
    before = contents(tmp_path)
    with pytest.raises(RotbenchError, match=r"differs in seed \(1 there, 2 now\);.*--overwrite"):
        run(tmp_path, 2)
    with pytest.raises(RotbenchError, match=r"`train`.*--overwrite"):
        check_replaceable(tmp_path, "eval", {"seed": 1, "size": 8})
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 2, dies=True, overwrite=True)
    assert contents(tmp_path) == before and is_finished(tmp_path, {"size": 8, "seed": 1})
    assert run(tmp_path, 2, overwrite=True)
    assert sorted(path.name for path in (tmp_path / "images").iterdir()) == ["2.txt", "same.txt"]
    assert is_finished(tmp_path / "heads" / "one", {"seed": 5, "size": 8})


def test_unfinished_work_is_kept_for_its_own_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, 1, dies=True)
    with pytest.raises(RotbenchError, match="unfinished run that differs in seed"):
        run(tmp_path, 2)
    assert run(tmp_path, 1)


def test_a_run_that_failed_before_any_work_is_no_obstacle(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "train", {"seed": 1}):
        raise KeyboardInterrupt
    assert not run(tmp_path, 2)


def test_an_edit_is_noticed_and_a_copy_is_no_edit(tmp_path):
    run(tmp_path / "out", 1)
    copy = shutil.copytree(tmp_path / "out", tmp_path / "copy", copy_function=shutil.copyfile)
    assert is_finished(copy, {"seed": 1, "size": 8})
    (copy / "result.txt").write_text("7")
    assert not is_finished(copy, {"seed": 1, "size": 8})
    with pytest.raises(RotbenchError, match=r"changes to result\.txt"):
        run(copy, 1)


def test_an_output_with_no_recorded_settings_is_kept(tmp_path):
    run(tmp_path, 1)
    record = {"command": "train", "run": "0" * 24, "files": ["result.txt"]}
    (tmp_path / ".rotbench" / "written.json").write_text(json.dumps(record))
    with pytest.raises(RotbenchError, match="--overwrite"):
        run(tmp_path, 1)


def test_a_linked_folder_on_another_disk(tmp_path, monkeypatch):
    out, disk, rename = tmp_path / "out", tmp_path / "disk", Path.replace
    run(out, 1)
    shutil.move(out / "images", disk)
    (out / "images").symlink_to(disk)

    def within_a_disk(source, target):
        if source.resolve().is_relative_to(disk) != target.resolve().is_relative_to(disk):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", within_a_disk)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(shutil, "copyfile", lambda *arguments, **options: full())
        run(out, 2, overwrite=True)
    assert is_finished(out, {"seed": 1, "size": 8})
    run(out, 2, overwrite=True)
    assert {path.name: path.read_text() for path in disk.iterdir()} == {
        "2.txt": "2",
        "same.txt": "2",
    }
