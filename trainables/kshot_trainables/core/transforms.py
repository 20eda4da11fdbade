"""Image augmentation for a whole batch at once, on the device."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.core import randomness
from kshot_trainables.core.settings import Settings, Share

VERSION = 2
_LUMA = (0.299, 0.587, 0.114)


class Augmentation(Settings):
    crop: Annotated[Share, Field(gt=0)] = 1.0
    """The smallest share of an image's area that a random crop keeps. 1 is no crop."""
    flip: bool = False
    """Whether half of the images are mirrored from left to right."""
    jitter: Share = 0.0
    """Brightness, contrast and saturation are each scaled at random, by up to this much more or less than 1."""


def to_unit(pixels: Tensor) -> Tensor:
    """uint8 [B, H, W, C] -> float [B, C, H, W] in [0, 1], channels-last. Features are floats, and are not scaled."""
    images = pixels.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)


def chances(images: int, seed: Tensor | int, device: torch.device) -> Tensor:
    """The uniform draws [8, B] that `augment` needs for so many `images`.

    They are made apart from `augment`, because torch.compile cannot let a hash of positions overflow.
    """
    return randomness.uniform(randomness.branch(randomness.draws(seed, 0, images, device), 8)).T


def augment(images: Tensor, settings: Augmentation, draws: Tensor, side: int | None = None) -> Tensor:
    """Give each image its own crop, flip and colours.

    Args:
        images: Float [B, C, H, W] in [0, 1].
        settings: How much they change.
        draws: From `chances`.
        side: Of the new images, in pixels. By default they keep their size.
    """
    side = side or images.shape[2]
    if settings.crop < 1 or settings.flip or side != images.shape[2]:
        centre, extent = _windows(settings, draws[:5])
        images = resample(images, centre, extent, side)
    if settings.jitter:
        images = _jitter(images, 1 + settings.jitter * (2 * draws[5:, :, None, None, None] - 1))
    return images.contiguous(memory_format=torch.channels_last)


def _windows(settings: Augmentation, draws: Tensor) -> tuple[Tensor, Tensor]:
    """The `centre` and `extent` for `resample`. A crop is from 3:4 to 4:3 in shape."""
    extent = torch.ones_like(draws[:2])
    if settings.crop < 1:
        side = (settings.crop + (1 - settings.crop) * draws[0]).sqrt()
        stretch = ((draws[1] - 0.5) * math.log(4 / 3)).exp()
        extent = torch.stack([side * stretch, side / stretch]).clamp(max=1)
    centre = 0.5 + (1 - extent) * (draws[2:4] - 0.5)
    if settings.flip:
        width, height = extent
        extent = torch.stack([width.where(draws[4] >= 0.5, -width), height])
    return centre, extent


def resample(images: Tensor, centre: Tensor, extent: Tensor, side: int) -> Tensor:
    """Stretch one window of each image to a square, bicubically and without aliasing.

    Bilinear interpolation would blur the training images, and a network that never saw a sharp one scores lower.

    Args:
        images: Float [B, C, H, W].
        centre: [2, B], each window's x and y, as shares of the image's side.
        extent: [2, B], its width and height likewise. A negative one mirrors it, and none is above 1.
        side: Of the new images, in pixels.
    """
    count, channels, height, width = images.shape
    rows = images.permute(0, 2, 3, 1).reshape(count, height, width * channels)
    rows = _resample_lines(rows, centre[1], extent[1], side)
    columns = rows.mT.reshape(count, width, channels * side)
    columns = _resample_lines(columns, centre[0], extent[0], side)
    return columns.view(count, side, channels, side).clamp_(0, 1).permute(0, 2, 3, 1)


def _resample_lines(lines: Tensor, centre: Tensor, extent: Tensor, new: int) -> Tensor:
    """[B, old, values] -> [B, new, values]. Each new line is a weighted mean of the few old ones nearest to it."""
    count, old, _ = lines.shape
    device = lines.device
    spacing = extent[:, None, None] * (old / new)  # of the new lines, in old ones
    from_the_middle = torch.arange(new, device=device)[:, None] - (new - 1) / 2
    positions = (centre[:, None, None] * old - 0.5) + spacing * from_the_middle
    stretch = spacing.abs().clamp(min=1)  # of the kernel, so that shrinking passes over no line
    taps = torch.arange(1, 1 + math.ceil(4 * max(1, old / new)), device=device)
    neighbours = (positions - 2 * stretch).floor() + taps
    inside = neighbours.clamp(0, old - 1)
    weights = _cubic((neighbours - positions).abs() / stretch) * (neighbours == inside)
    weights = weights / weights.sum(2, keepdim=True)
    numbers = inside.long() + old * torch.arange(count, device=device)[:, None, None]
    # This gathers and sums whole lines in one pass, several times as fast as `grid_sample` visits each pixel.
    sums = F.embedding_bag(
        numbers.flatten(0, 1), lines.flatten(0, 1), mode="sum", per_sample_weights=weights.flatten(0, 1)
    )
    return sums.view(count, new, -1)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel with a = -0.5, which Pillow resizes with too."""
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0).square()
    return near.where(distance < 1, far)


def _jitter(images: Tensor, factors: Tensor) -> Tensor:
    """Brightness, contrast and saturation. Each is linear, so they merge into one pass and one clamp."""
    brightness, contrast, saturation = factors
    grey = images
    if images.shape[1] == 3:
        grey = _LUMA[0] * images[:, :1] + _LUMA[1] * images[:, 1:2] + _LUMA[2] * images[:, 2:]
    gain = brightness * contrast
    offset = gain * (1 - saturation) * grey + (brightness - gain) * grey.mean((2, 3), keepdim=True)
    return (images * (gain * saturation)).add_(offset).clamp_(0, 1)
