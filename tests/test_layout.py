"""Imports point one way, and torch is loaded only by the commands that need it."""

import ast
import subprocess
import sys

from tests.helpers import BLOBS, ROOT, write_json

LAYERS = [
    *(
        "cli",
        "jobs",
        "report",
        "training",
        "evaluation",
        "video",
        "methods",
        "models",
        "acf",
        "metrics",
    ),
    *("datasets", "detector", "detections", "drawing", "images", "settings", "geometry"),
    *("system", "errors"),
]


def test_imports_point_down():
    for layer in LAYERS:
        paths = [
            *(ROOT / "rotbench").glob(f"{layer}.py"),
            *(ROOT / "rotbench" / layer).rglob("*.py"),
        ]
        assert paths
        for path in paths:
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.ImportFrom) and node.module.startswith("rotbench."):
                    assert LAYERS.index(node.module.split(".")[1]) >= LAYERS.index(layer), path


def test_these_commands_never_import_torch(blocks, tmp_path):
    commands = [
        ["--help"],
        ["make-dataset", blocks, tmp_path / "set"],
        ["occupancy", blocks, "--out", tmp_path / "occupancy"],
        ["score", blocks, write_json(tmp_path / "found.json", [])],
        ["eval", blocks, "--model", BLOBS, "--angles", "0", "--out", tmp_path / "run"],
        ["train", blocks, "--model", "acf", "--class", "red", "--out", tmp_path / "acf"],
        [
            "eval",
            blocks,
            "--split",
            "all",
            "--model",
            tmp_path / "acf",
            "--angles",
            "0",
            "--out",
            tmp_path / "of",
        ],
        [
            "predict",
            blocks / "images",
            "--model",
            tmp_path / "acf",
            "--rotation-map",
            "--out",
            tmp_path / "seen",
        ],
    ]
    script = f"""
import sys
from rotbench.cli import main
for arguments in {[list(map(str, arguments)) for arguments in commands]}:
    assert main(arguments) == 0 and "torch" not in sys.modules, arguments
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
