"""The layers in `rotbench/models/fast` beside the libraries, on shapes that are all new.

Each is timed in CPU seconds, and must agree with torch. For AVX2 on a newer processor, set
ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 NUMBA_CPU_NAME=haswell
NUMBA_CPU_FEATURES= and pass --no-onnxruntime, as that library has no such switch.
"""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from itertools import product
from typing import NamedTuple

import click
import onnxruntime
import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse as fold
from torchvision.ops import MultiScaleRoIAlign

from rotbench.models.fast.fusion import fuse, with_fast_layers
from rotbench.report.tables import as_text
from rotbench.system.allocator import claim_process
from scripts.bench.exported import channels_first, channels_last, in_openvino, to_onnx
from scripts.bench.stock import RCNN, stock_model

# Turned photos with a long side of 640, in cells of 32 pixels. The first only warms up.
CANVASES = [(9, 10), *random.Random(0).sample(list(product(range(16, 27), repeat=2)), 20)]


class Case(NamedTuple):
    name: str
    network: nn.Module
    fast: nn.Module
    inputs: list[Sequence[Tensor]]
    """Channels-last, as (1, H, W, C)."""
    call: Callable[..., Tensor] = lambda network, x: channels_last(network(channels_first(x)))


class _Residual(nn.Module):
    def __init__(self, wide: int) -> None:
        super().__init__()
        self.down, self.up, self.relu = (
            _conv(wide, wide // 4, 1),
            _conv(wide // 4, wide, 1),
            nn.ReLU(),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.relu(self.up(self.relu(self.down(x))) + x)


def _conv(inputs: int, outputs: int, side: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, padding=side // 2), nn.BatchNorm2d(outputs)
    )


def _maps(channels: int, stride: int) -> list[Sequence[Tensor]]:
    shapes = [(1, h * 32 // stride, w * 32 // stride, channels) for h, w in CANVASES]
    values = torch.randn(max(map(math.prod, shapes)))
    return [[values[: math.prod(shape)].view(shape)] for shape in shapes]


def _pooled(network: nn.Module, *inputs: Tensor) -> Tensor:
    *maps, boxes = inputs
    levels = {str(number): channels_first(level) for number, level in enumerate(maps)}
    return network[0](levels, [boxes[0, 0]], [(0, 0)])


def cases() -> Iterator[Case]:
    for channels, stride in ((64, 4), (128, 8), (256, 16), (512, 32), (256, 4)):
        layers = [nn.Sequential(_conv(channels, channels, 3), nn.ReLU()) for _ in range(3)]
        network, name = nn.Sequential(*layers), f"Winograd, {channels} channels, stride {stride}"
        yield Case(name, network, fuse(network), _maps(channels, stride))
    for channels, stride in ((256, 4), (1024, 16)):
        network = nn.Sequential(_conv(channels, channels, 1), *map(_Residual, [channels] * 3))
        name = f"oneDNN's 1 x 1 with shortcuts, {channels} channels"
        yield Case(name, network, fuse(network), _maps(channels, stride))
    layers = [
        nn.Sequential(nn.Linear(256, 2048), nn.ReLU(), nn.Linear(2048, 256)) for _ in range(6)
    ]
    network = nn.Sequential(*layers)
    fast = with_fast_layers(network)
    yield Case("oneDNN's linear layers", network, fast, _maps(256, 32), nn.Module.__call__)

    model = stock_model(RCNN, pretrained=False)
    pool = MultiScaleRoIAlign(list("0123"), 7, 2)
    inputs = []
    for *levels, (h, w) in zip(*(_maps(256, s) for s in (4, 8, 16, 32)), CANVASES, strict=True):
        points = torch.rand(2, 1000, 2) * torch.tensor([32 * w, 32 * h])
        boxes = torch.cat([points.amin(dim=0), points.amax(dim=0)], dim=1)
        inputs.append([*(level for [level] in levels), boxes[None, None]])
    first = {str(n): channels_first(level) for n, level in enumerate(inputs[0][:4])}
    pool(first, [inputs[0][4][0, 0]], [(288, 320)])  # This settles its scales.
    network = nn.Sequential(pool)
    yield Case("RoIAlign, 1,000 boxes", network, with_fast_layers(network), inputs, _pooled)

    def last_map(network: nn.Module, x: Tensor) -> Tensor:
        return channels_last(network(channels_first(x))["3"])

    body = model.backbone.body
    yield Case("A whole ResNet-50", body, fuse(body), _maps(3, 1), last_map)


def _with_public_calls(case: Case) -> nn.Module:
    """torch at its best: BatchNorm folded in, and channels-last."""
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in case.network.modules()):
        return case.network
    return fold(deepcopy(case.network)).to(memory_format=torch.channels_last)


def _in_onnxruntime(graph: bytes) -> Callable[..., list[Tensor]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> list[Tensor]:
        feeds = {f"input{number}": one.numpy() for number, one in enumerate(inputs)}
        return list(map(torch.from_numpy, session.run(None, feeds)))

    return run


def compare(case: Case, has_onnxruntime: bool) -> dict[str, str]:
    """Milliseconds for one input, and each library's time over ours."""
    public = _with_public_calls(case)
    graph = to_onnx(lambda *x: [case.call(case.network, *x)], case.network, case.inputs[0])
    sides = {
        "torch": lambda *x: [case.call(public, *x)],
        "rotbench": lambda *x: [case.call(case.fast, *x)],
        "OpenVINO": in_openvino(graph),
    }
    if has_onnxruntime:
        sides["ONNX Runtime"] = _in_onnxruntime(graph)
    seconds = dict.fromkeys(sides, 0.0)
    for number, inputs in enumerate(case.inputs):
        results = {}
        for name, run in sides.items():
            start = time.process_time()
            [results[name]] = run(*inputs)
            seconds[name] += (time.process_time() - start) * (number > 0)
            assert (results[name] - results["torch"]).norm() < 1e-3 * results["torch"].norm(), name
    ours = seconds.pop("rotbench")
    row = {"Layers": case.name, "rotbench (ms)": f"{1000 * ours / (len(case.inputs) - 1):.0f}"}
    return row | {name: f"{theirs / ours:.2f}x" for name, theirs in seconds.items()}


@click.command(help=__doc__)
@click.option("--onnxruntime/--no-onnxruntime", "has_onnxruntime", default=True)
def main(has_onnxruntime: bool) -> None:
    claim_process()
    torch.manual_seed(0)
    with torch.no_grad():
        rows = [
            compare(case._replace(network=case.network.eval()), has_onnxruntime) for case in cases()
        ]
    click.echo(as_text(rows, left=1))


if __name__ == "__main__":
    main()
