from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kshot_trainables.core.fused_optimiser import FusedOptimiser
from kshot_trainables.core.settings import Count, Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.span import class_balance
from kshot_trainables.parts import Head, HeadSettings, ImageEpisode, Reads

_IMAGES_IN_A_BATCH = 32  # only limits the memory: a step has the gradient of the whole support


class FineTuning(Head):
    """Fine-tuning: Adam trains the whole backbone and a cosine classifier on each support (Dhillon et al. 2020).

    The classifier starts at the classes' mean directions, so with few steps it is the nearest mean by cosine. BatchNorm
    keeps its running statistics. The head takes no part in training, and works with frozen pretrained backbones too.

    Paper: Dhillon et al. (2020), "A Baseline for Few-Shot Image Classification".
    https://arxiv.org/abs/1909.02729
    """

    class Settings(HeadSettings):
        reads: ClassVar[Reads] = "images"
        needs_two_classes = True
        steps: Count = 25
        """The number of steps, each on the whole support."""
        lr: Positive = 5e-5
        """Adam's learning rate."""
        scale: Positive = 10.0
        """The cosines are multiplied by this to give the logits."""

    settings: Settings

    def forward(self, episode: ImageEpisode) -> Tensor:
        def embed(images: Tensor) -> Tensor:
            with episode.autocast():
                vectors = episode.backbone(images)
            return directions(vectors.to(images.dtype))

        support = episode.support.split(_IMAGES_IN_A_BATCH)
        with torch.no_grad():
            features = torch.cat([embed(images) for images in support])
            targets = F.one_hot(episode.labels, episode.way).to(features)
            classifier = nn.Parameter(directions(targets.T @ features))
        balance = class_balance(targets.sum(0))

        def logits(images: Tensor) -> Tensor:
            return self.settings.scale * embed(images) @ directions(classifier).T

        learning = nn.ModuleList([episode.backbone, nn.ParameterList([classifier])])
        optimiser = FusedOptimiser(learning, "adam", momentum=0.9, weight_decay=0.0)
        for _ in range(self.settings.steps):
            optimiser.zero_grad()
            for images, labels in zip(support, episode.labels.split(_IMAGES_IN_A_BATCH), strict=True):
                loss = F.cross_entropy(logits(images), labels, balance, reduction="sum") / len(episode.labels)
                loss.backward()
            optimiser.step(self.settings.lr)
        with torch.no_grad():
            return torch.cat([logits(images) for images in episode.query.split(_IMAGES_IN_A_BATCH)])
