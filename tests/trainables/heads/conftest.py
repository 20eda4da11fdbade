import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.transforms import to_unit
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from tests.trainables.cases import CPU

CLASSES = 20
IMAGES = 25


@pytest.fixture(scope="session")
def made_up_features():
    """Classes that overlap, with a large part in common, as a ReLU's features have."""
    rng = torch.Generator().manual_seed(0)
    latent = 0.6 * torch.randn(CLASSES, 1, 24, generator=rng) + torch.randn(CLASSES, IMAGES, 24, generator=rng)
    values = (latent.flatten(0, 1) @ torch.randn(24, 256, generator=rng) / 6 + 0.3).relu()
    return Rows(values, torch.full((CLASSES,), IMAGES))


@pytest.fixture(scope="session")
def real_features(real_data):
    """Of miniImageNet's test classes, from the backbone that `test_real_data.py` describes."""
    model = Model(Method(), Dimensions(3, 84, 64), 0, CPU).eval()
    weights = {}
    for name, value in load_file(real_data / "conv64-mini-imagenet.safetensors").items():
        layer, block, kind = name.split(".")
        weights[f"blocks.{block}.{['conv', 'bn'].index(layer)}.{kind}"] = value
    model.backbone.load_state_dict(weights)
    classes = []
    for folder in sorted((real_data / "mini-imagenet" / "test").iterdir()):
        pixels = np.stack([Image.open(path).convert("RGB") for path in sorted(folder.iterdir())[:IMAGES]])
        with torch.no_grad():
            classes.append(model.embed(to_unit(torch.from_numpy(pixels))))
    return Rows(torch.cat(classes), torch.full((CLASSES,), IMAGES))


@pytest.fixture(params=["made_up_features", "real_features"])
def features(request):
    return request.getfixturevalue(request.param)
