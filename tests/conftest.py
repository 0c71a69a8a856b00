import ctypes
import gc
import mmap
import platform
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from rotbench.cli import main
from rotbench.system.allocator import limit_hub_timeout
from tests.helpers import ROOT, write_blocks

limit_hub_timeout()
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def release_memory():
    """Networks are freed only by the cycle collector, and glibc keeps their pages unless asked."""
    status = Path("/proc/self/statm")
    if status.exists() and int(status.read_text().split()[1]) * mmap.PAGESIZE > 1.7e9:
        gc.collect()
        if platform.libc_ver()[0] == "glibc":
            ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture
def rotbench(capsys):
    """Runs a command that must succeed. `.fails` runs one that must end in a one-line error."""

    def call(arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        release_memory()
        return SimpleNamespace(status=status, **capsys.readouterr()._asdict())

    def succeeds(*arguments):
        result = call(arguments)
        assert result.status == 0, result.err
        return result

    def fails(*arguments):
        result = call(arguments)
        assert result.status != 0
        line = result.err.splitlines()[-1]
        assert line.startswith("rotbench: ")
        return line

    succeeds.fails, succeeds.call = fails, call
    return succeeds


@pytest.fixture(autouse=True)
def private_feature_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTBENCH_CACHE", str(tmp_path / "feature-cache"))


@pytest.fixture(autouse=True)
def plain_process(monkeypatch):
    """Commands keep the memory that they free, which a process that runs hundreds cannot afford."""
    monkeypatch.setattr("rotbench.cli.claim_process", lambda: None)
    yield
    release_memory()


@pytest.fixture
def passes(monkeypatch):
    """The images that reach any backbone."""
    from rotbench.models.split import Backbone

    seen, forward = [], Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, images: seen.extend(images) or forward(self, images)
    )
    return seen


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a small run's time, and has tests of its own."""
    monkeypatch.setattr("rotbench.report.plots.draw_all", lambda curves, folder: [])
    monkeypatch.setattr("rotbench.jobs.train.draw_training", lambda log, path: None)


@pytest.fixture
def blocks(tmp_path):
    return write_blocks(tmp_path / "blocks")


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return folder
