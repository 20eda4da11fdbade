from contextlib import nullcontext
from typing import ClassVar, Literal

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules import support_norm
from kshot_trainables.modules.inner_loop import InnerLoopSettings
from kshot_trainables.modules.span import class_balance
from kshot_trainables.parts import Head, HeadSettings, ImageEpisode, Reads, WeightedSettings


class Maml(Head):
    """MAML: weights from which a few gradient steps on the support give a good classifier (Finn et al. 2017).

    The steps move the whole backbone and a linear classifier. Training minimises the queries' loss after them. The
    paper takes the mean over several episodes for each update, which `train.episodes_per_step` does.

    Paper: Finn et al. (2017), "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks".
    https://arxiv.org/abs/1703.03400
    """

    class Settings(InnerLoopSettings, HeadSettings, WeightedSettings):
        reads: ClassVar[Reads] = "images"
        needs_two_classes = True
        lr: Positive = 0.01
        """The backbone's learning rate in the steps on the support."""
        batch_norm: Literal["support", "running"] = "support"
        """Whether BatchNorm uses the statistics of the `support`, or its `running` ones. The paper's code uses those
        of the queries, which is transductive."""

    settings: Settings

    @property
    def _is_second_order(self) -> bool:
        return self.training and self.settings.order == 2

    def forward(self, episode: ImageEpisode) -> Tensor:
        if self.settings.batch_norm == "support":
            support_norm.use_whole_batches(episode.backbone)
        # A transformer's fused attention has no second derivative.
        with sdpa_kernel(SDPBackend.MATH) if self._is_second_order else nullcontext():
            weights, classifier = self._adapted(episode)
        with torch.set_grad_enabled(self.training):
            return self._query_features(episode, weights) @ classifier.T

    def _adapted(self, episode: ImageEpisode) -> tuple[dict[str, Tensor], Tensor]:
        """The backbone's weights and the classifier after the steps, as functions of the weights before them."""
        second_order = self._is_second_order
        with torch.set_grad_enabled(second_order):
            # The first step leaves the backbone as it is, since no gradient passes a classifier of zeros.
            features = _features(episode, {}, episode.support)
            rate = self.settings.classifier_rate(features.square().sum(1).mean(), episode.way)
            targets = F.one_hot(episode.labels, episode.way).to(features)
            balance = class_balance(targets.sum(0))
            errors = (1 / episode.way - targets) * balance[episode.labels, None]
            classifier = -rate * errors.T @ features / len(features)
        classifier.requires_grad_()
        # Copies, or the next gradient would also run through the classifier's first step.
        weights = {name: value.clone() for name, value in episode.backbone.named_parameters()}
        for _ in range(self.settings.steps_in(training=self.training) - 1):
            features = _features(episode, weights, episode.support)
            loss = F.cross_entropy(features @ classifier.T, episode.labels, balance)
            for_the_classifier, *gradients = torch.autograd.grad(
                loss, [classifier, *weights.values()], create_graph=second_order, materialize_grads=True
            )
            classifier = classifier - rate * for_the_classifier
            for name, gradient in zip(weights, gradients, strict=True):
                weights[name] = weights[name] - self.settings.lr * gradient
        return weights, classifier

    def _query_features(self, episode: ImageEpisode, weights: dict[str, Tensor]) -> Tensor:
        if self.settings.batch_norm == "running":
            return _features(episode, weights, episode.query)
        examples = len(episode.support)
        support_norm.use_first_images(episode.backbone, examples)
        return _features(episode, weights, torch.cat([episode.support, episode.query]))[examples:]


def _features(episode: ImageEpisode, weights: dict[str, Tensor], images: Tensor) -> Tensor:
    """From the backbone with these weights in place of its own."""
    with episode.autocast():
        return functional_call(episode.backbone, weights, images).to(images.dtype)
