"""Self-distillation: a new backbone that learns from the labels and from an earlier one's logits (Tian et al. 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.core.episodes import Episodes
from kshot_trainables.core.hardware import Machine
from kshot_trainables.losses.cross_entropy import CrossEntropy
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Embed
from kshot_trainables.model.pretraining import PretrainingModel
from kshot_trainables.parts import Dimensions


class Student(PretrainingModel):
    """`teacher` holds the weights of the generation before, as `PretrainingModel.stored` gives them."""

    def __init__(
        self, method: Method, dimensions: Dimensions, seed: int, machine: Machine, teacher: dict[str, Tensor]
    ) -> None:
        super().__init__(method, dimensions, seed, machine.torch_device)
        assert method.train.pretrain
        assert method.train.pretrain.distillation
        self.distillation = method.train.pretrain.distillation
        # A function and not a module, so that the teacher is neither trained nor saved.
        self.teachers_logits = _logits_of(PretrainingModel(method, dimensions, seed, self.device), teacher, machine)

    def training_loss(self, images: Tensor, episode: Episodes, embed: Embed) -> Tensor:
        cross_entropy = _cross_entropy_of(self)
        images, labels = cross_entropy.with_some_turned(images, episode.query_classes[0])
        logits = cross_entropy.classifier(embed(images).float())
        temperature = self.distillation.temperature
        learned = (logits / temperature).log_softmax(1)
        taught = (self.teachers_logits(images) / temperature).log_softmax(1)
        divergence = F.kl_div(learned, taught, reduction="batchmean", log_target=True)
        return F.cross_entropy(logits, labels).lerp(temperature**2 * divergence, self.distillation.share)


def _cross_entropy_of(model: PretrainingModel) -> CrossEntropy:
    assert isinstance(model.loss_part, CrossEntropy)
    return model.loss_part


def _logits_of(teacher: PretrainingModel, weights: dict[str, Tensor], machine: Machine) -> Callable[[Tensor], Tensor]:
    teacher.restore(weights)
    teacher.eval()

    @torch.no_grad()
    def logits(images: Tensor) -> Tensor:
        with machine.autocast():
            features = teacher.embed(images)
        return _cross_entropy_of(teacher).classifier(features.float())

    return logits
