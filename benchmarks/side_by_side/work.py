"""What the contenders have in common: the work, the networks and the stored features."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

SIZE = 84
AUGMENT = {"crop": 0.08, "flip": True, "jitter": 0.4}  # EasyFSL's default transform for training
RATES = (3e-4, 3e-3)  # the trials of a study's search
SEARCH_SEEDS = 2
SEEDS = 5
SHOTS = (1, 5)
VALIDATION_EPISODES = 500
TEST_EPISODES = 1000

Kind = Literal["training", "embedding", "images", "features", "study"]
Accuracies = dict[int, list[float]]  # of each seed, for each number of shots


@dataclass(frozen=True)
class Work:
    """What one row of the benchmark asks each contender to do."""

    kind: Kind
    data: str  # miniImageNet as train/, val/ and test/ class folders
    scratch: str
    episodes: int  # or for `embedding`, passes over its images
    way: int = 5
    shot: int = 5
    query: int = 15
    backbone: str = "conv64"
    device: str = "cpu"
    precision: str = "auto"  # EasyFSL's tutorials use float32 alone
    cuda_kernels: str = "stock"
    cores: int = 1
    copies: int = 1  # processes side by side, as seeds that share a card
    loader_workers: int = 1
    peer_embeds_once: bool = False

    def classes(self, split: str) -> list[Path]:
        return sorted(path for path in (Path(self.data) / split).iterdir() if path.is_dir())


def decoded(classes: list[Path]) -> np.ndarray:
    """The pixels in these folders, as [classes, images, height, width, 3]."""
    return np.array([[Image.open(path).convert("RGB") for path in sorted(root.iterdir())] for root in classes])


def pixels_to_embed(work: Work) -> Tensor:
    """The 600 images of one test class, as [images, height, width, 3]."""
    return torch.from_numpy(decoded(work.classes("test")[:1])[0])


def network(name: str, seed: int = 0) -> nn.Module:
    """The backbone as it is usually written, from torch's own layers."""
    torch.manual_seed(seed)
    if name == "resnet12":
        from easyfsl.modules import feat_resnet12

        return feat_resnet12()
    blocks = (
        nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for inputs in (3, 64, 64, 64)
    )
    return nn.Sequential(*blocks, nn.Flatten())


def stored_features() -> Tensor:
    """[classes, images, features], as Conv64 gives them for the test split. Their values do not change the time."""
    rng = torch.Generator().manual_seed(0)
    return (0.2 * torch.randn(20, 1, 1600, generator=rng) + torch.randn(20, 600, 1600, generator=rng)).relu()
