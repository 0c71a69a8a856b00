"""Two checks that are too slow for the tests: random kills, and a file of COCO train's size."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from rotbench import cli
from rotbench.report.tables import as_text
from scripts.bench.inputs import repeated

KILLS = 20
# These hold measured times or the command line.
VARYING = ("run.json", "curves.json", "report.html", "cost.png", "cost.pdf", "log.csv")
DATA = click.option("--data", type=Path, required=True, help="The folder that holds coco.")


@click.group(help=__doc__)
def main() -> None:
    pass


def quietly(arguments: list[str]) -> None:
    sys.stdout = sys.stderr = Path(os.devnull).open("w")  # noqa: SIM115
    sys.exit(cli.main(arguments))


def run(arguments: str, kill_after: float | None = None) -> float:
    """Forked, so that a kill lands in the command's work and not in importing torch."""
    process = multiprocessing.get_context("fork").Process(target=quietly, args=[arguments.split()])
    start = time.perf_counter()
    process.start()
    process.join(kill_after)
    process.kill(), process.join()
    if kill_after is None and process.exitcode:
        raise SystemExit(f"failed: {arguments}")
    return time.perf_counter() - start


def contents(folder: Path) -> dict[Path, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name not in VARYING]
    return {p.relative_to(folder): p.read_bytes() for p in paths if ".rotbench" not in p.parts}


@main.command()
@DATA
def kills(data: Path) -> None:
    """Kill each long command at random moments, run it again, and compare with an unbroken run."""
    import rotbench.jobs.evaluate
    import rotbench.jobs.train  # noqa: F401

    rows, coco = [], data / "coco"
    with tempfile.TemporaryDirectory() as work:
        head = "--model fcos:resnet18 --head-width 64 --head-depth 1 --head-strides 16:32 --size 64"
        commands = {
            "make-dataset": f"make-dataset {coco} OUT --limit 60",
            "train": f"train {coco} {head} --limit 4 --method ours4 --epochs 12 "
            "--cache OUT-cache --out OUT",
            "eval": f"eval {coco} --model {work}/train --limit 12 --angles random --out OUT",
        }
        for name, command in commands.items():
            seconds = run(command.replace("OUT", f"{work}/{name}"))
            expected, same, cut_short = contents(Path(work, name)), 0, 0
            for trial in range(KILLS):
                out = Path(work, f"{name}-{trial}")
                run(command.replace("OUT", str(out)), random.Random(trial).uniform(0, seconds))
                cut_short += contents(out) != expected
                run(command.replace("OUT", str(out)))
                same += contents(out) == expected
            rows.append(
                {"command": name, "kills": KILLS, "cut short": cut_short, "same result": same}
            )
    print(as_text(rows, left=1))
    if any(row["same result"] < KILLS for row in rows):
        raise SystemExit("a resumed run differs from an unbroken one")


def measure(arguments: list[object], until: Path | None = None) -> dict[str, float]:
    """CPU time and peak memory to the end, or to the first image written below `until`."""
    command = [sys.executable, "-m", "rotbench", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while until and process.poll() is None and not any(until.rglob("*.jpg")):
        time.sleep(0.1)
    if until:
        os.kill(process.pid, signal.SIGKILL)
    _, status, usage = os.wait4(process.pid, 0)
    if status and not until:
        raise SystemExit(f"failed: {arguments}")
    return {"CPU s": usage.ru_utime + usage.ru_stime, "peak GB": usage.ru_maxrss / 2**20}


@main.command()
@DATA
def size(data: Path) -> None:
    """Measure `occupancy` and the start of `make-dataset` on 11,800 and on 118,000 images."""
    rows = []
    for images in (11_800, 118_000):
        with tempfile.TemporaryDirectory() as work, multiprocessing.Pool(1) as pool:
            source, out = pool.apply(repeated, (data, Path(work, "in"), images)), Path(work, "out")
            label = {"images": images, "file MB": source.stat().st_size >> 20}
            rows.append(
                {"command": "occupancy"}
                | label
                | measure(["occupancy", source, "--out", Path(work, "plot")])
            )
            rows.append(
                {"command": "make-dataset"} | label | measure(["make-dataset", source, out], out)
            )
    print(as_text(rows, left=1))


if __name__ == "__main__":
    main()
