"""The library as a guest in somebody else's process."""

import copy
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch

from rotbench import load_detector, robust
from rotbench.jobs.train import Arm, Training, train
from rotbench.system import allocator
from rotbench.system.compiled import kernel
from rotbench.system.processes import progress
from tests.helpers import ROOT, assert_same_detections, texture
from tests.networks import random_detector
from tests.test_stock_models import save_transformers_model

IMAGES = [texture(100 + 16 * seed, 80, seed) for seed in range(4)]


@pytest.fixture(params=["fasterrcnn:resnet18", "deformable_detr:resnet18", "detr"])
def detect(request, tmp_path):
    if request.param != "detr":
        return robust(random_detector(request.param, blends=True))
    save_transformers_model("detr", tmp_path)
    return robust(load_detector(tmp_path), "tta2")


def test_threads_and_copies_of_a_detector_that_has_run_find_the_same(detect):
    expected = list(map(detect, IMAGES))
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(detect, IMAGES * 2), expected * 2, strict=True):
            assert_same_detections(found, wanted)
    for twin in (copy.deepcopy(detect), pickle.loads(pickle.dumps(detect))):
        assert_same_detections(twin(IMAGES[0]), expected[0])


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_forks_workers_and_threads_after_a_run_on_two_cores(layer):
    script = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
import torch, rotbench
from tests.helpers import assert_same_detections, texture
from tests.networks import random_detector

detect, image = rotbench.robust(random_detector("fcos:resnet18"), "vanilla"), texture(150, 100)
expected = detect(image)

def check(_):
    assert_same_detections(detect(image), expected)
    return 1

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply_async(check, [0]).get(120)
workers = {"num_workers": 1, "timeout": 120, "multiprocessing_context": "fork"}
assert sum(torch.utils.data.DataLoader([0], collate_fn=check, **workers))
assert sum(ThreadPoolExecutor(3).map(check, range(6))) == 6 and torch.get_num_threads() == 2
"""
    settings = {
        "OMP_NUM_THREADS": "2",
        "OMP_WAIT_POLICY": "PASSIVE",
        "NUMBA_THREADING_LAYER": layer,
    }
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=os.environ | settings, check=True)


def test_training_leaves_the_hosts_settings_alone(blocks, tmp_path, no_plots):
    def state():
        random = torch.get_rng_state().tolist()
        return random, sys.getswitchinterval(), torch.get_num_threads(), dict(os.environ)

    training = Training("fcos:resnet18", size=48, epochs=1)
    train(blocks, training, [Arm(tmp_path / "imports", "vanilla")])
    torch.manual_seed(7)
    before = state()
    train(blocks, training, [Arm(tmp_path / "model", "ours4")])
    assert state() == before


def test_kernels_compile_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda number: number + 1)(1) == 2


def test_progress_does_not_fill_a_piped_log(monkeypatch, capsys):
    clock = iter(range(0, 10**6, 5))
    monkeypatch.setattr("rotbench.system.processes.time.monotonic", lambda: next(clock))
    monkeypatch.setattr("rotbench.system.processes.log.info", lambda *line: print(*line))
    assert len(list(progress(range(1000), 1000, "eval"))) == 1000
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 10 and not printed.err


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says how many tasks are running")
@pytest.mark.parametrize(
    ("running", "cores", "shared"), [(1, 2, False), (2, 2, True), (9, 64, False)]
)
def test_threads_spin_less_only_where_cores_are_short(
    monkeypatch, tmp_path, running, cores, shared
):
    (tmp_path / "loadavg").write_text(f"5.0 5.0 5.0 {running}/144 31615")
    monkeypatch.setattr(allocator, "Path", lambda _: tmp_path / "loadavg")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    assert allocator._cores_are_shared() == shared


def test_a_command_that_loaded_a_network_ends_with_its_one_line(tmp_path, blocks):
    save_transformers_model("detr", tmp_path / "model")
    options = "--model", tmp_path / "model", "--method", "vanilla", "--angles", "0"
    command = [sys.executable, "-m", "rotbench", "eval", blocks, *options, "--size", "64"]
    (tmp_path / "model" / "model.safetensors").write_bytes(b"damaged")
    done = subprocess.run([*command, "--out", tmp_path / "out"], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("rotbench: ")
