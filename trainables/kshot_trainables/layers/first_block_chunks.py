"""The kernels of `first_block` for a CPU: torch's own, on as many images at a time as stay in the cache."""

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.layers import chunks, pooling


def _patches(images: Tensor) -> Tensor:
    """[channels, 3, 3, images, height, width]: a view."""
    height, width = images.shape[2:]
    planes = F.pad(images.transpose(0, 1).contiguous(), (1, 1, 1, 1))
    return planes.unfold(2, height, 1).unfold(3, width, 1).permute(0, 2, 3, 1, 4, 5)


def gram(images: Tensor) -> Tensor:
    size = 9 * images.shape[1]
    rows = size + 8 - size % 8  # whole vector registers, which is nearly twice as fast
    parts, total = chunks.slices(images, 2 * rows), images.new_zeros(rows, rows, dtype=torch.float64)
    room = images.new_ones(rows, images[parts[0], 0].numel(), dtype=chunks.exact(images))
    for chunk in parts:
        patches, columns = _patches(images[chunk].to(room.dtype)), room[:, : images[chunk, 0].numel()]
        columns[:size].view(patches.shape).copy_(patches)
        total += columns @ columns.T
    return total[: size + 1, : size + 1]


def forward(
    images: Tensor, weight: Tensor, scale: Tensor, shift: Tensor, *, learns: bool = True
) -> tuple[Tensor, Tensor]:
    maps, places = pooling.room_for(images, len(weight))
    weight, scale, shift = weight.to(memory_format=torch.channels_last), scale[:, None, None], shift[:, None, None]
    for chunk in chunks.slices(images, len(weight)):
        convolved = F.conv2d(images[chunk], weight, padding=1)
        if learns:
            maxima, places[chunk] = F.max_pool2d(convolved, 2, return_indices=True)
        else:
            maxima = pooling.without_places(convolved)
        torch.addcmul(shift, scale, maxima, out=maps[chunk]).relu_()
    return maps, places


def backward(images: Tensor, gradient: Tensor, maps: Tensor, places: Tensor) -> Tensor:
    size, channels = 9 * images.shape[1], maps.shape[1]
    sums = images.new_zeros(size + 1, channels, dtype=chunks.exact(images))
    for chunk in chunks.slices(images, channels):
        passed = torch.ops.aten.threshold_backward(gradient[chunk], maps[chunk], 0)
        like = passed.new_empty(len(passed), *images.shape[2:], channels).permute(0, 3, 1, 2)
        spread = pooling.unpool(passed, places[chunk], like)
        sums[:size] += _patches(images[chunk]).reshape(size, -1) @ chunks.pixels(spread)
        sums[size] += chunks.pixels(passed).sum(0, dtype=sums.dtype)
    return sums
