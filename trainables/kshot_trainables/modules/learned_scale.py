import torch
from torch import Tensor, nn


class LearnedScale(nn.Module):
    """A positive number that training can change. It is learned as the logarithm of a multiple of its `start`."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.start = start
        self.log_factor = nn.Parameter(torch.zeros(()))

    def forward(self) -> Tensor:
        return self.start * self.log_factor.exp()
