"""A sweep from start to folder: reused where that is sure, resumed where it can be, and scored."""

import filecmp
import re
import shutil
import tempfile
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from rotbench.datasets import Dataset
from rotbench.errors import RotbenchError
from rotbench.evaluation import fixed_input
from rotbench.evaluation.rows import Row
from rotbench.evaluation.scoring import AngleSlice, Scoreboard
from rotbench.evaluation.settings import EvalSettings
from rotbench.evaluation.staging import Staging
from rotbench.evaluation.sweep import Sweep
from rotbench.geometry import signed
from rotbench.jobs.folders import IMAGE_FILES, free_folder, other_results
from rotbench.jobs.provenance import provenance
from rotbench.metrics.curves import RANDOM, Angle, Curve
from rotbench.report.examples import write_examples
from rotbench.report.names import labels_of
from rotbench.report.run import Run
from rotbench.report.tables import angle_cell
from rotbench.system.files import file_hash
from rotbench.system.output import is_finished, output_folder
from rotbench.system.processes import barrier, is_leader, world_size

# Upside down and oblique, where methods differ most.
_EXAMPLE_ANGLE = 135


@dataclass
class SweepRun:
    dataset: Dataset
    rows: list[Row]
    staging: Staging
    settings: EvalSettings
    warnings: list[str]
    heads: dict[str, Path]
    """The folders of the heads that were tuned for it, by their place below `heads/`."""

    def run(self) -> Run:
        settings = self.settings
        if settings.out is False:
            return self._run_in_memory()
        identity = self._options | {
            "labels": self.dataset.annotation_hash(),
            "names": settings.names,
            IMAGE_FILES: self.dataset.identity(),
        }
        is_identified = all(row.is_identified for row in self.rows)
        out = settings.out
        if not isinstance(out, Path):
            out = free_folder("eval", identity, is_identified, self._can_resume)
        was_finished = is_finished(out, identity)
        if was_finished and is_identified:
            return Run.read(out)
        with output_folder(
            out,
            "eval",
            identity,
            self.dataset.inputs(),
            overwrite=settings.overwrite,
            rechecked=[IMAGE_FILES],
        ) as output:
            # In a folder that was chosen for this run, that has been checked already.
            if is_leader() and settings.out and not self._can_resume(output.scratch):
                if not settings.overwrite:
                    raise other_results(out, "an unfinished run")
                self._sweep(output.scratch).discard_stored_work()
            barrier()
            if run := self._sweep_and_score(output.scratch, output.staging):
                self._write(run, output.staging)
                if was_finished and not settings.overwrite:
                    _check_same_detections(out, output.staging)
        return Run.read(out)

    def _run_in_memory(self) -> Run:
        if world_size() > 1:
            raise RotbenchError("out=False: several processes need a folder to share their work")
        with tempfile.TemporaryDirectory() as scratch:
            run = self._sweep_and_score(Path(scratch), None)
        assert run
        return run

    def _sweep(self, scratch: Path) -> Sweep:
        return Sweep(self.dataset, self.rows, self.staging, scratch, self.settings.class_map)

    def _can_resume(self, scratch: Path) -> bool:
        return self._sweep(scratch).stored_work_holds()

    @cached_property
    def _options(self) -> dict[str, Any]:
        """All but the data that decides the result, as `run.json` records it."""
        settings, angles, rows = self.settings, self.staging.angles, self.rows
        weights = {detector: detector.fingerprint for detector in {row.detector for row in rows}}
        # The kind of device alone, since each process of a run has its own.
        devices = [row.detector.device.partition(":")[0] for row in rows if row.detector.device]
        return asdict(self.staging) | {
            "angles": list(angles.fixed) or RANDOM,
            "seed": angles.seed,
            "size": settings.size,
            "iou": self.dataset.iou,
            "tta_boxes": settings.tta_boxes,
            "max_detections": max(row.detector.max_detections for row in rows),
            "class_map": settings.class_map and dict(settings.class_map),
            "bin": settings.bin_width,
            "probe": settings.probe and file_hash(settings.probe),
            "precision": settings.precision,
            "device": devices[0] if devices else "cpu",
            "models": [
                {
                    "model": row.model,
                    "method": row.method.name,
                    "weights": weights[row.detector],
                    "method_settings": row.method.fingerprint,
                    "scale": "rotbench's" if weights[row.detector] else "the callable's",
                    "scale_at_640x480": row.scale((640, 480)),
                    "input_size": row.detector.input_size,
                }
                for row in rows
            ],
        }

    def _sweep_and_score(self, scratch: Path, folder: Path | None) -> Run | None:
        """The run, in the one process that is to write it. Its detections go into `folder`."""
        sweep = self._sweep(scratch)
        sweep.run()
        if upright := fixed_input.upright_sweep(sweep):
            upright.run()
        barrier()
        if not is_leader():
            return None
        board = Scoreboard(sweep, self.settings.bin_width)
        board.score(partial(detections_file, folder) if folder else None)
        for curve, label in zip(board.curves, self.settings.names, strict=False):
            curve.label = label
        examples = self._write_examples(folder, board) if folder else []
        description = provenance(self.dataset) | self._options
        description["warnings"] = self.warnings
        description["scale_notes"] = fixed_input.scale_notes(sweep, upright)
        description["notes"] = dict(self.dataset.notes + board.notes)
        return Run(board.curves, description, examples)

    def _write_examples(self, folder: Path, board: Scoreboard) -> list[dict[str, Any]]:
        shown = min((part for part in board.slices if not part.is_bin), key=_distance_from_example)
        truth = board.labelled(shown)

        def read(index: int) -> np.ndarray:
            sample = self.dataset.samples[shown.indices[index]]
            angle = 0 if self.dataset.rotated else truth.samples[index].angle or 0
            return self.staging.rotation(sample, angle).image(sample.read())

        rows = [
            (label, partial(board.detections, row, shown))
            for row, label in enumerate(labels_of(board.curves))
        ]
        return write_examples(folder, truth, rows, read)

    def _write(self, run: Run, folder: Path) -> None:
        run.write(folder)
        for place, head in self.heads.items():
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(head, folder / "heads" / place, ignore=hidden, dirs_exist_ok=True)


def detections_file(folder: Path, curve: Curve, angle: Angle) -> Path:
    """Where a run keeps one row's detections at one angle."""
    name = re.sub(r"[^\w.+@-]+", "-", f"{curve.model}_{curve.method}_{angle_cell(angle)}")
    return folder / "detections" / f"{name}.json"


def _check_same_detections(out: Path, staging: Path) -> None:
    """Without fingerprints, only the detections can tell whether this is the same run again."""
    for path in staging.glob("detections/*.json"):
        if not filecmp.cmp(path, out / path.relative_to(staging), shallow=False):
            raise other_results(out, "an earlier output")


def _distance_from_example(part: AngleSlice) -> float:
    return 0 if isinstance(part.angle, str) else abs(signed(part.angle - _EXAMPLE_ANGLE))
