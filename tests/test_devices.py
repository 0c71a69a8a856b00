"""Other devices and several processes, as far as a CPU can stand in for them."""

import json
import re
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from rotbench.models import devices
from rotbench.models.fast.fusion import with_fast_layers
from rotbench.models.split import Backbone
from rotbench.training.step import Stepper
from scripts import gpu_check
from scripts.bench.pretend import tool_beside
from tests.helpers import ROOT, read_csv, write_blocks
from tests.stand_ins import tiny_torchvision
from tests.test_training import NEW_HEAD, differing, train_command


def test_the_cuda_tests_pass_on_a_pretend_gpu(shared):
    if not (tool := tool_beside(shared)).exists():
        pytest.skip(f"needs {tool}")
    script = f"""
import pathlib, pytest
from scripts.bench import pretend
pretend.start(pathlib.Path({str(tool)!r}))
print("status", int(pytest.main(["tests/test_cuda.py", "-p", "no:cacheprovider"])), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.endswith("status 0\n"), done.stdout[-4000:] + done.stderr[-2000:]
    assert int(re.findall(r"(\d+) passed", done.stdout)[-1]) > 20


def test_apples_gpu_is_chosen_where_there_is_no_other(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "zeros", lambda *shape, device: None)
    assert devices.choose_device().type == "mps" and devices.choose_device("cpu").type == "cpu"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert devices.choose_device().type == "cpu"


@pytest.mark.parametrize("recipe", ["default", "1x"])
def test_training_insists_on_no_foreach_kernel(blocks, tmp_path, rotbench, monkeypatch, recipe):
    """Apple's GPU has none, and torch refuses `foreach=True` there."""
    for module in (torch.utils._foreach_utils, sys.modules["torch.optim.optimizer"]):
        monkeypatch.setattr(module, "_get_foreach_kernels_supported_devices", list)
    monkeypatch.setattr("torch.nn.utils.clip_grad._device_has_foreach_support", lambda _: False)
    rotbench(*train_command(blocks, tmp_path / "out", "--recipe", recipe, "--method", "vanilla"))
    assert len(read_csv(tmp_path / "out" / "log.csv")) == 2


@torch.no_grad()
def test_onednns_own_operators_are_not_called_on_arm(monkeypatch):
    def operators():
        network = torch.nn.Sequential(torch.nn.Conv2d(64, 64, 3, padding=1), torch.nn.Linear(16, 4))
        with torch.profiler.profile() as profile:
            with_fast_layers(network)(torch.ones(1, 64, 16, 16))
        return {event.name for event in profile.events() if event.name.startswith("mkldnn::")}

    if not operators():
        pytest.skip("this processor does not use them in the first place")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert not operators()


def test_a_backbone_that_trains_and_runs_out_of_memory_gets_half_the_batch(
    blocks, tmp_path, rotbench, monkeypatch, no_plots
):
    def train(name, *options):
        options += "--train-backbone", "--method", "vanilla", "--batch-size", 4, "--angles", "30"
        rotbench(*train_command(blocks, tmp_path / name, *options))
        return load_file(tmp_path / name / "weights.safetensors")

    expected, forward, loss, held = (
        train("parts", "--accumulate", 2),
        Backbone.forward,
        Stepper.loss,
        [],
    )

    def holds_two(self, images):
        if torch.is_grad_enabled():
            held.extend(images)
            if len(held) > 2:
                raise torch.OutOfMemoryError
        return forward(self, images)

    monkeypatch.setattr(Backbone, "forward", holds_two)
    monkeypatch.setattr(Stepper, "loss", lambda *arguments: held.clear() or loss(*arguments))
    assert not differing(train("shrunk"), expected)


def run_on_two(folder, patch, *arguments):
    """A command under `torchrun`, after these lines of Python."""
    lines = "import os, sys", "from rotbench.cli import main", patch, "sys.exit(main())"
    (folder / "patched.py").write_text("\n".join(lines))
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    command = [*torchrun, folder / "patched.py", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=400)


def test_when_one_process_fails_the_job_ends_with_its_error(blocks, tmp_path):
    patch = """
from rotbench import RotbenchError
from rotbench.training.step import Stepper
def fail(*arguments):
    raise RotbenchError("the second one broke")
if os.environ["RANK"] == "1":
    Stepper.step = fail
"""
    done = run_on_two(
        tmp_path, patch, *train_command(blocks, tmp_path / "out", "--method", "vanilla")
    )
    assert done.returncode != 0 and "rotbench: the second one broke" in done.stderr
    assert "rotbench/training" not in done.stderr


def test_processes_share_the_validation_and_score_as_one_does(tmp_path, rotbench, no_plots):
    source = write_blocks(tmp_path / "in", 21)
    patch = f"""
from rotbench.training import validation
detect = validation._detect
def counting(inputs, examples):
    open({str(tmp_path)!r} + "/share" + os.environ["RANK"], "w").write(str(len(examples)))
    return detect(inputs, examples)
validation._detect = counting
"""
    options = "--method", "vanilla", "--angles", "0"
    rotbench(*train_command(source, tmp_path / "start", *options, "--epochs", 15))
    # A trained detector is validated before its first step, when all have the same weights.
    start = "--model", tmp_path / "start", *NEW_HEAD[-2:]
    one, two = (
        train_command(source, tmp_path / name, *options, "--epochs", 1, start=start)
        for name in ("one", "two")
    )
    rotbench(*one)
    done = run_on_two(tmp_path, patch, *two)
    assert done.returncode == 0, done.stderr[-2000:]
    assert [json.loads((tmp_path / f"share{rank}").read_text()) for rank in (0, 1)] == [2, 1]
    alone, shared = (read_csv(tmp_path / name / "log.csv")[0] for name in ("one", "two"))
    assert float(shared["val_AP50"]) == pytest.approx(float(alone["val_AP50"]), abs=0.01)
    assert float(alone["val_AP50"]) > 0


def test_gpu_check_says_in_one_line_that_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match=r"^gpu-check: torch finds no CUDA device[^\n]*$"):
        gpu_check.main()


def test_gpu_checks_table_has_each_method_and_the_sweep(monkeypatch):
    def small_model(name, pretrained):
        model = tiny_torchvision().requires_grad_(False)
        model.transform.resize = lambda image, target: (image, target)
        return model

    monkeypatch.setattr(gpu_check, "stock_model", small_model)
    load = gpu_check.Workload("cpu", size=32, passes=2, stock_batches=(1, 2), sweep_images=1)
    lines = gpu_check.timings(load, ["small"]).splitlines()[2:]
    rows = [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]
    assert [row[0] for row in rows] == [*gpu_check.METHODS, "Five methods at 4 angles"]
    for _, _, ours, peers, ratio, busy in rows:
        assert float(ratio[:-1]) == pytest.approx(float(ours) / float(peers), rel=0.02)
        assert busy == "0%"
