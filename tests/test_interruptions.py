"""Runs that die, run twice at once, or are split among processes."""

import errno
import shutil
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest

from rotbench import Detections, RotbenchError, evaluate
from rotbench.jobs.predict import predict
from rotbench.system.output import output_folder
from tests import blobs
from tests.helpers import (
    BLOBS,
    ROOT,
    command,
    contents,
    read_csv,
    run_apart,
    save_image,
    write_blocks,
)

# These hold measured times or the command line.
VARYING = ("run.json", "curves.json", "report.html", "plots")


def _heed_ctrl_c():
    """A shell starts a background job, and so its children, with the signal ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def stop_once(arguments, out, pattern, signal_number, is_ready=bool):
    """Start the command, and signal it as soon as its unfinished work holds such a file."""
    # A file, because a pipe that nobody reads would fill up and stop the command.
    errors = out.with_name("errors.txt")
    with errors.open("w") as file:
        process = subprocess.Popen(
            command(*arguments), cwd=ROOT, stderr=file, preexec_fn=_heed_ctrl_c
        )
    try:
        while not any(map(is_ready, (out / ".rotbench").rglob(pattern))):
            assert process.poll() is None, errors.read_text()
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert process.wait() != 0 and "Traceback" not in errors.read_text()
    finally:
        process.kill()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_make_dataset_resumes(tmp_path, rotbench, signal_number):
    source, out, options = (
        write_blocks(tmp_path / "in", 20),
        tmp_path / "out",
        ("--angles", "0:360:10"),
    )
    stop_once(("make-dataset", source, out, *options), out, "3_*.png", signal_number)
    assert contents(out) == {} and "unfinished" in rotbench.fails("occupancy", out)
    rotbench("make-dataset", source, out, *options)
    rotbench("make-dataset", source, tmp_path / "unbroken", *options)
    assert contents(out) == contents(tmp_path / "unbroken")


def test_eval_resumes(tmp_path, rotbench, monkeypatch, no_plots):
    arguments = (
        "eval",
        write_blocks(tmp_path / "in", 12),
        "--model",
        BLOBS,
        "--angles",
        "30",
        "--out",
    )
    with monkeypatch.context() as patch:
        patch.setenv("BLOBS_SECONDS", "0.03")
        stop_once(
            (*arguments, tmp_path / "out"), tmp_path / "out", "3-*.safetensors", signal.SIGKILL
        )
    assert contents(tmp_path / "out") == {}
    blobs.calls.clear()
    rotbench(*arguments, tmp_path / "out")
    assert len(blobs.calls) <= 9 * 4
    rotbench(*arguments, tmp_path / "unbroken")
    assert contents(tmp_path / "out", VARYING) == contents(tmp_path / "unbroken", VARYING)


@pytest.mark.parametrize("method", ["write_bytes", "replace"])
def test_a_full_disk_at_any_write_loses_nothing(tmp_path, rotbench, monkeypatch, method):
    source, original = write_blocks(tmp_path / "in", 2), getattr(Path, method)
    rotbench("make-dataset", source, tmp_path / "unbroken")
    for allowed in range(100):
        out, left = tmp_path / f"out{allowed}", iter(range(allowed))

        def until_full(*arguments, left=left):
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return original(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Path, method, until_full)
            result = rotbench.call(["make-dataset", source, out])
        if result.status == 0:
            break
        assert "No space left" in result.err and "unfinished" in rotbench.fails("occupancy", out)
        rotbench("make-dataset", source, out)
        assert contents(out) == contents(tmp_path / "unbroken")
    assert allowed > 5


@pytest.mark.parametrize("change", ["weights", "image", "option"])
def test_stale_work_is_never_reused(blocks, tmp_path, no_plots, change):
    state = {"calls": 0, "shift": 9 * (change == "weights"), "dies": True}

    def detect(image):
        state["calls"] += 1
        if state["dies"] and state["calls"] == 4:
            raise KeyboardInterrupt
        found = blobs.detect(image)
        return Detections(found.xyxy + state["shift"], found.scores, found.class_names)

    first = blocks / "images" / "1.png"
    kept = shutil.copy(first, tmp_path)
    if change == "image":
        save_image(first, size=(121, 80))
    with pytest.raises(KeyboardInterrupt):
        evaluate(
            blocks,
            detect,
            "vanilla",
            "0",
            size=30 if change == "option" else None,
            out=tmp_path / "run",
        )
    if change == "image":
        shutil.copy(kept, first)
    state.update(shift=0, dies=False)
    again = partial(evaluate, blocks, detect, "vanilla", "0", out=tmp_path / "run")
    if change != "image":
        kept_work = sorted((tmp_path / "run").rglob("*.safetensors"))
        with pytest.raises(RotbenchError, match=r"unfinished run.*--overwrite"):
            again()
        assert len(kept_work) == 3 and all(path.exists() for path in kept_work)
    assert again(overwrite=change != "image").results[0]["mAP"] == 100


@pytest.mark.parametrize("job", ["eval", "predict"])
def test_only_a_replaced_image_is_done_again(tmp_path, rotbench, no_plots, job):
    source = write_blocks(tmp_path / "in", 9)
    last = source / "images" / "9.png"
    whole = last.read_bytes()
    last.write_bytes(whole[:-80])
    inputs = (source, "--angles", "0") if job == "eval" else (source / "images",)
    arguments = job, *inputs, "--model", BLOBS, "--method", "vanilla", "--out", tmp_path / "out"
    assert "9.png" in rotbench.fails(*arguments)
    last.write_bytes(whole)
    blobs.calls.clear()
    rotbench(*arguments)
    # The image, and one that shows that the function has not changed.
    assert len(blobs.calls) == 2


@pytest.mark.parametrize("job", ["eval", "predict"])
def test_a_function_with_new_weights_replaces_nothing(blocks, tmp_path, monkeypatch, no_plots, job):
    monkeypatch.chdir(tmp_path)

    def run(shift, **options):
        def detect(image):
            found = blobs.detect(image)
            return found.replaced(xyxy=found.xyxy + shift)

        if job == "eval":
            return evaluate(blocks, detect, "vanilla", "0", **options).folder
        return predict([blocks / "images"], detect, "vanilla", **options).parent

    assert run(0) != run(5) and len(list(Path("runs").iterdir())) == 2
    first = contents(run(0, out="mine"), VARYING)
    assert contents(run(0, out="mine"), VARYING) == first
    with pytest.raises(RotbenchError, match=r"other detections.*--overwrite"):
        run(5, out="mine")
    assert contents(Path("mine"), VARYING) == first
    assert contents(run(5, out="mine", overwrite=True), VARYING) != first


def test_two_runs_cannot_write_one_folder(blocks, tmp_path, rotbench):
    with output_folder(tmp_path / "out", "make-dataset"):
        assert "another run" in rotbench.fails("make-dataset", blocks, tmp_path / "out")


def test_two_processes_give_one_processs_result(tmp_path, rotbench, no_plots):
    source = write_blocks(tmp_path / "in", 21)
    rotbench("make-dataset", source, tmp_path / "set1")
    run_apart("make-dataset", source, tmp_path / "set2", processes=2)
    assert contents(tmp_path / "set1") == contents(tmp_path / "set2")

    arguments = "eval", source, "--model", BLOBS, "--angles", "random", "--out"
    rotbench(*arguments, tmp_path / "run1")
    assert run_apart(*arguments, tmp_path / "run2", processes=2).stdout.count("Report:") == 1
    assert contents(tmp_path / "run1", VARYING) == contents(tmp_path / "run2", VARYING)
    assert read_csv(tmp_path / "run2" / "results.csv")[0]["images"] == "21"
