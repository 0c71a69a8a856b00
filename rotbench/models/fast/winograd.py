"""Winograd's F(4 x 4, 3 x 3) convolution (Lavin and Gray, 2016), for inference on a CPU.

It needs a quarter of the multiplications. GPUs' libraries have it built in; oneDNN does not.
"""

import math
import threading
from functools import lru_cache

import numba
import numpy as np
import torch
from torch import Tensor

from rotbench.models.fast.onednn import Convolution, has_onednn
from rotbench.system.compiled import kernel, parallel_kernel

_FEWEST_CELLS = 100
_TILE, _PATCH = 4, 6
# A thread's chunk of tiles stays in the processor's cache, but must be worth reading the weights.
_CHUNK_TILES, _CHUNK_TILES_A_CHANNEL = 256, 2
_ROUND, _TILES_A_TASK = 4, 8
# Interpolation at 0, 1, -1, 2, -2 and infinity. `_spread` and `_gather` are its other two parts.
_KERNEL = (
    torch.tensor([[6.0, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_2, _4, _5, _8 = map(np.float32, (2, 4, 5, 8))


def suits(conv: torch.nn.Conv2d) -> bool:
    """With fewer channels, moving the data costs more than the multiplications save."""
    shape = conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.groups
    is_wide = min(conv.in_channels, conv.out_channels) >= 64
    return has_onednn(conv.weight) and is_wide and shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)


class Winograd:
    """One image's 3 x 3 convolution with stride 1 and padding 1. The result is channels-last."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        spectra = torch.einsum("pt,oit->poi", torch.kron(_KERNEL, _KERNEL), weight.flatten(2))
        # A matrix product for each point of the spectrum is a 1 x 1 convolution in groups.
        self._multiply = Convolution(spectra.flatten(0, 1)[..., None, None], groups=_PATCH**2)
        self._bias = bias.numpy()

    def pays_for(self, x: Tensor) -> bool:
        """On few cells, reading four times the weights costs more than the products save."""
        return len(x) == 1 and x.shape[2] * x.shape[3] >= max(_FEWEST_CELLS, x.shape[1] // 2)

    def __call__(self, x: Tensor, relu: bool) -> Tensor:
        _, channels, height, width = x.shape
        image = x[0].permute(1, 2, 0).contiguous().numpy()
        result = torch.empty(height, width, len(self._bias))
        floor = 0.0 if relu else -np.inf
        is_parallel = _start_threads()
        transform_input = _input_in_parallel if is_parallel else _input_tiles
        transform_output = _output_in_parallel if is_parallel else _output_tiles
        tiles = -(-height // _TILE) * -(-width // _TILE)
        most = max(_CHUNK_TILES, _CHUNK_TILES_A_CHANNEL * channels) * torch.get_num_threads()
        # Equal chunks of a round length, so that oneDNN meets few shapes.
        length = _ROUND * math.ceil(tiles / math.ceil(tiles / most) / _ROUND)
        spectra = torch.empty(length, _PATCH**2, channels)
        for first in range(0, tiles, length):
            count = min(length, tiles - first)
            spectra[count:] = 0
            transform_input(first, image, spectra[:count].numpy())
            products = self._multiply(spectra.view(1, length, 1, -1).permute(0, 3, 1, 2))
            by_tile = products.permute(0, 2, 3, 1).reshape(length, _PATCH**2, -1)
            transform_output(first, by_tile[:count].numpy(), self._bias, floor, result.numpy())
        return result[None].permute(0, 3, 1, 2)


def _start_threads() -> bool:
    """Whether numba's threads may be used. They abort if two threads, or a forked child, do."""
    threads = torch.get_num_threads()
    if threads == 1 or threading.current_thread() is not threading.main_thread():
        return False
    _share_threads(threads)
    return True


@lru_cache(1)
def _share_threads(threads: int) -> None:
    """numba and torch use one OpenMP pool, and numba resizes it as it starts."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)


@numba.njit(inline="always", fastmath={"contract"})
def _spread(rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(rows.shape[1]):
        a, b, c, d, e, f = rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i], rows[5, i]
        out[0, i], out[5, i] = _4 * a - _5 * c + e, _4 * b - _5 * d + f
        out[1, i], out[2, i] = e - _4 * c + (d - _4 * b), e - _4 * c - (d - _4 * b)
        out[3, i], out[4, i] = e - c + _2 * (d - b), e - c - _2 * (d - b)


@numba.njit(inline="always", fastmath={"contract"})
def _gather(rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(rows.shape[1]):
        a, b, c, d, e, f = rows[0, i], rows[1, i], rows[2, i], rows[3, i], rows[4, i], rows[5, i]
        out[0, i], out[2, i] = a + (b + c) + (d + e), (b + c) + _4 * (d + e)
        out[1, i], out[3, i] = (b - c) + _2 * (d - e), (b - c) + _8 * (d - e) + f


@kernel
def _input_tiles(first: int, image: np.ndarray, spectra: np.ndarray) -> None:
    """Fill `spectra` for the tiles from number `first` on, which count row by row."""
    height, width, channels = image.shape
    patch = np.empty((_PATCH, _PATCH, channels), np.float32)
    half = np.empty_like(patch)
    for tile in range(len(spectra)):
        row, column = divmod(first + tile, -(-width // _TILE))
        for i in range(_PATCH):
            for j in range(_PATCH):
                y, x = _TILE * row + i - 1, _TILE * column + j - 1
                if 0 <= y < height and 0 <= x < width:
                    for channel in range(channels):
                        patch[i, j, channel] = image[y, x, channel]
                else:
                    patch[i, j] = 0
        _spread(patch.reshape(_PATCH, -1), half.reshape(_PATCH, -1))
        for i in range(_PATCH):
            _spread(half[i], spectra[tile, _PATCH * i : _PATCH * (i + 1)])


@kernel
def _output_tiles(
    first: int, products: np.ndarray, bias: np.ndarray, floor: float, image: np.ndarray
) -> None:
    height, width, channels = image.shape
    half = np.empty((_TILE, _PATCH, channels), np.float32)
    line, lowest = np.empty((_TILE, channels), np.float32), np.float32(floor)
    for tile in range(len(products)):
        row, column = divmod(first + tile, -(-width // _TILE))
        _gather(products[tile].reshape(_PATCH, -1), half.reshape(_TILE, -1))
        for i in range(min(_TILE, height - _TILE * row)):
            _gather(half[i], line)
            for j in range(min(_TILE, width - _TILE * column)):
                pixel = image[_TILE * row + i, _TILE * column + j]
                for channel in range(channels):
                    value = line[j, channel] + bias[channel]
                    pixel[channel] = lowest if value < lowest else value


@parallel_kernel
def _input_in_parallel(first: int, image: np.ndarray, spectra: np.ndarray) -> None:
    for task in numba.prange(-(-len(spectra) // _TILES_A_TASK)):
        start = np.int64(task) * _TILES_A_TASK
        _input_tiles(first + start, image, spectra[start : start + _TILES_A_TASK])


@parallel_kernel
def _output_in_parallel(
    first: int, products: np.ndarray, bias: np.ndarray, floor: float, image: np.ndarray
) -> None:
    for task in numba.prange(-(-len(products) // _TILES_A_TASK)):
        start = np.int64(task) * _TILES_A_TASK
        _output_tiles(first + start, products[start : start + _TILES_A_TASK], bias, floor, image)
