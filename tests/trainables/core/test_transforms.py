import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision.transforms.v2 import functional as vision

from kshot_trainables.core import transforms
from kshot_trainables.core.noise import corrupt
from kshot_trainables.core.tasks import Noise
from kshot_trainables.core.transforms import Augmentation, to_unit


def augment(images, settings, seed):
    return transforms.augment(images, settings, transforms.chances(len(images), seed, images.device))


@pytest.fixture
def images():
    return to_unit(torch.randint(100, 156, (64, 12, 12, 3), dtype=torch.uint8, generator=torch.manual_seed(0)))


def test_images_reach_the_backbone_channels_last(images):
    for settings in (Augmentation(), Augmentation(crop=0.5, flip=True, jitter=0.4)):
        assert augment(images, settings, 0).is_contiguous(memory_format=torch.channels_last)


def test_about_half_of_the_images_are_mirrored(images):
    pairs = list(zip(augment(images, Augmentation(flip=True), 0), images, strict=True))
    mirrored = sum(torch.equal(new, vision.horizontal_flip(old)) for new, old in pairs)
    assert mirrored + sum(torch.equal(new, old) for new, old in pairs) == 64
    assert 20 < mirrored < 44


@pytest.mark.parametrize(("old", "new"), [(12, 12), (84, 48), (84, 64), (37, 9), (16, 5), (9, 20)])
def test_resizing_is_torchs_with_antialiasing(old, new):
    images = torch.rand(3, 3, old, old, generator=torch.manual_seed(0))
    draws = transforms.chances(3, 0, images.device)
    expected = torch.nn.functional.interpolate(images, new, mode="bicubic", antialias=True).clamp(0, 1)
    torch.testing.assert_close(transforms.augment(images, Augmentation(), draws, new), expected, atol=2e-5, rtol=0)


def test_a_window_is_what_pillow_gives():
    generator = torch.manual_seed(0)
    images = torch.rand(20, 1, 15, 15, generator=generator)
    extent = 0.3 + 0.7 * torch.rand(2, 20, generator=generator)
    centre = 0.5 + (1 - extent) * (torch.rand(2, 20, generator=generator) - 0.5)
    boxes = 15 * torch.cat([centre - extent / 2, centre + extent / 2]).T
    resized = [
        np.array(Image.fromarray(image[0].numpy()).resize((9, 9), Image.Resampling.BICUBIC, tuple(box.tolist())))
        for image, box in zip(images, boxes, strict=True)
    ]
    expected = torch.from_numpy(np.stack(resized))[:, None].clamp(0, 1)
    torch.testing.assert_close(transforms.resample(images, centre, extent, 9), expected, atol=2e-5, rtol=0)
    extent[0] *= -1
    torch.testing.assert_close(transforms.resample(images, centre, extent, 9), expected.flip(3), atol=2e-5, rtol=0)


def test_jitter_is_torchvisions_three_adjustments(images):
    expected = vision.adjust_saturation(vision.adjust_contrast(vision.adjust_brightness(images, 1.2), 0.7), 1.3)
    factors = torch.tensor([1.2, 0.7, 1.3]).view(3, 1, 1, 1, 1)
    torch.testing.assert_close(transforms._jitter(images, factors), expected, atol=2e-4, rtol=0)


def test_a_crop_lies_inside_the_image_and_keeps_the_stated_area():
    ramp = (torch.arange(64) + 0.5) / 64
    position = torch.stack(torch.meshgrid(ramp, ramp, indexing="xy")).expand(300, 2, 64, 64)
    cropped = augment(position, Augmentation(crop=0.3), 0)
    width = (cropped[:, 0, 0, -2] - cropped[:, 0, 0, 1]) * 64 / 61
    height = (cropped[:, 1, -2, 0] - cropped[:, 1, 1, 0]) * 64 / 61
    assert 0.299 < (width * height).min() < 0.32
    assert 0.9 < (width * height).max() < 1.001
    assert 0.749 < (width / height).min() < (width / height).max() < 1.334
    assert (cropped[:, 0, 0].diff() > 0).all()  # outside the image, the border would repeat


def test_support_noise_is_gaussian_and_follows_its_image():
    blank, bits = torch.zeros(40, 3, 20, 20), torch.arange(40)
    noisy = corrupt(blank, Noise(sigma=0.1), bits)
    assert stats.kstest(noisy.flatten(), "norm", (0, 0.1)).pvalue > 0.001
    assert torch.equal(corrupt(blank[:3], Noise(sigma=0.1), bits[[7, 0, 7]]), noisy[[7, 0, 7]])


def test_a_noisy_patch_is_one_square_anywhere_in_the_image():
    touched = corrupt(torch.zeros(2000, 3, 14, 14), Noise(sigma=1, patch=10), torch.arange(2000)) != 0
    assert (touched.sum((1, 2, 3)) == 300).all()
    rows, columns = touched[:, 0].any(2), touched[:, 0].any(1)
    assert (rows.sum(1) == 10).all()
    corners = zip(rows.byte().argmax(1).tolist(), columns.byte().argmax(1).tolist(), strict=True)
    assert set(corners) == {(row, column) for row in range(5) for column in range(5)}
