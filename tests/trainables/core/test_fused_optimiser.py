import copy

import pytest
import torch
from torch import nn

from kshot_trainables.core.fused_optimiser import FusedOptimiser


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("name", "momentum"), [("adam", 0.0), ("adam", 0.8), ("adamw", 0.8), ("sgd", 0.0), ("sgd", 0.8), ("nesterov", 0.8)]
)
def test_it_gives_the_bits_of_torchs_classes(name, momentum, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1)).to(device, memory_format=torch.channels_last)
    ours[1].adam_lr_factor = 0.1
    ours.unused = nn.Parameter(torch.ones(2, device=device))
    theirs = copy.deepcopy(ours)
    optimiser = FusedOptimiser(ours, name, momentum, weight_decay=0.01)
    groups = [{"params": [parameter]} for parameter in theirs.parameters()]
    if name == "adam":
        reference = torch.optim.Adam(groups, betas=(momentum, 0.999), weight_decay=0.01, fused=True)
    elif name == "adamw":
        groups = [group | {"weight_decay": 0.01 if group["params"][0].ndim > 1 else 0} for group in groups]
        reference = torch.optim.AdamW(groups, betas=(momentum, 0.999), fused=True)
    else:
        nesterov = name == "nesterov"
        reference = torch.optim.SGD(groups, momentum=momentum, weight_decay=0.01, nesterov=nesterov, fused=True)

    for lr in (0.1, 0.05, 0.02):
        images = torch.randn(2, 3, 5, 5, device=device)
        for network, its_optimiser in ((ours, optimiser), (theirs, reference)):
            its_optimiser.zero_grad()
            network(images).square().mean().backward()
        optimiser.step(lr)
        for number, group in enumerate(reference.param_groups):
            group["lr"] = lr * 0.1 if "adam" in name and number >= 3 else lr  # the second layer's
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert ours.unused.tolist() == [1, 1]
