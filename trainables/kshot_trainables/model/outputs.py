"""What passes between a model's parts: each value is computed when first read, and checked for its shape.

E episodes, N known classes, K shots, Q queries, D features.
"""

import copy
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kshot_trainables.core import plugins
from kshot_trainables.core.episodes import Episodes, Inputs
from kshot_trainables.core.tracebacks import FaultyPart
from kshot_trainables.model import adaptation
from kshot_trainables.model.output_checks import one_number, require_shape, require_type
from kshot_trainables.parts import Autocast, Backbone, Outputs, Part, Verdict


@dataclass(frozen=True)
class Layout:
    """What an image's embedding holds."""

    widths: dict[str, int]  # of "vector", then of "maps" or "images", then of each slot's branch
    image_shape: tuple[int, int, int]  # channels, height, width

    def columns(self, embeddings: Tensor, name: str) -> Tensor:
        """The stretch of each embedding that has this name in `widths`."""
        stretches = embeddings.split(list(self.widths.values()), -1)
        return stretches[list(self.widths).index(name)]


class LazyOutputs:
    """Runs each slot when its output is first read, so a task or a loss pays only for what it uses."""

    def __init__(
        self, parts: dict[str, Part], layout: Layout, embeddings: Inputs, autocast: Autocast, *, augments: bool
    ) -> None:
        self._parts = parts
        self._layout = layout
        self._embeddings = embeddings
        self._autocast = autocast
        self._augments = augments
        self._episodes, self._classes = embeddings.mask.shape[:2]
        self._queries = embeddings.query.shape[1]

    def seen_by(self, part: Part) -> Outputs:
        """A user's part gets copies, so that what it changes in place reaches no other part and no cache."""
        return _Copies(self) if plugins.is_own(part.settings.type) else self

    def _columns(self, name: str) -> Inputs:
        if len(self._layout.widths) == 1:
            return self._embeddings
        return self._embeddings.map(lambda values: self._layout.columns(values, name))

    def _require_logits(self, part: Part, logits: object) -> None:
        require_shape(part, "logits", logits, episodes=self._episodes, queries=self._queries, classes=self._classes)

    @cached_property
    def real(self) -> Inputs:
        """The backbone's vectors, without any that an augmenter adds."""
        return self._columns("vector")

    @cached_property
    def inputs(self) -> Inputs:
        if not self._augments:
            return self.real
        augmenter = self._parts["augmenter"]
        inputs = augmenter(self.real.copy() if plugins.is_own(augmenter.settings.type) else self.real)
        require_type(augmenter, inputs, Inputs)
        features = self.real.query.shape[2]
        each_class = {"episodes": self._episodes, "classes": self._classes}
        require_shape(augmenter, "a mask", inputs.mask, **each_class, shots=None)
        shots = inputs.mask.shape[2]
        require_shape(augmenter, "a support", inputs.support, **each_class, shots=shots, features=features)
        each_query = {"episodes": self._episodes, "queries": self._queries}
        require_shape(augmenter, "queries", inputs.query, **each_query, features=features)
        return inputs

    @cached_property
    def compared(self) -> Inputs:
        return self._columns("maps") if "maps" in self._layout.widths else self.inputs

    @property
    def head(self) -> Part:
        return self._parts["head"]

    def branch(self, part: Part) -> Inputs:
        slot = next(slot for slot, other in self._parts.items() if other is part)
        return self._columns(slot)

    @cached_property
    def prototypes(self) -> Tensor:
        part = self._parts["prototypes"]
        prototypes = part(self.seen_by(part).compared)
        features = self.compared.query.shape[2]
        require_shape(part, "prototypes", prototypes, episodes=self._episodes, classes=self._classes, features=features)
        return prototypes

    @cached_property
    def logits(self) -> Tensor:
        head = self.head
        if "images" in self._layout.widths:
            backbone = self._parts["backbone"]
            assert isinstance(backbone, Backbone)
            return adaptation.logits(head, backbone, self._columns("images"), self._layout.image_shape, self._autocast)
        logits = head(self.seen_by(head))
        self._require_logits(head, logits)
        return logits

    @cached_property
    def verdict(self) -> Verdict:
        rejector = self._parts["rejector"]
        outputs = self
        if self._augments and not rejector.settings.reads_generated:
            outputs = LazyOutputs(self._parts, self._layout, self._embeddings, self._autocast, augments=False)
            outputs.logits = self.logits
        verdict = rejector(outputs.seen_by(rejector))
        require_type(rejector, verdict, Verdict)
        require_shape(rejector, "scores", verdict.known, episodes=self._episodes, queries=self._queries)
        self._require_logits(rejector, verdict.logits)
        return verdict

    def loss_of(self, part: Part, truth: Episodes) -> Tensor | None:
        """A part's loss before its weight. None if the part has no loss, or none in this step."""
        if not plugins.is_own(part.settings.type):
            return part.loss(self, truth)
        loss = part.loss(_Copies(self), truth.copy())
        if loss is None:
            return None
        loss = one_number(part, loss)
        could_teach = self._embeddings.query.requires_grad or any(each.requires_grad for each in part.parameters())
        if could_teach and torch.is_grad_enabled() and not loss.requires_grad and loss != 0:
            raise FaultyPart(
                f"{part.settings.type} gives a loss that has no gradient, and so teaches nothing. Compute it without "
                "torch.tensor(...), item(), detach(), argmax or NumPy"
            )
        return loss


class _Copies:
    """One part's own copy of each output."""

    def __init__(self, outputs: LazyOutputs) -> None:
        self._outputs = outputs

    @cached_property
    def inputs(self) -> Inputs:
        return self._outputs.inputs.copy()

    @cached_property
    def compared(self) -> Inputs:
        return self._outputs.compared.copy()

    @cached_property
    def prototypes(self) -> Tensor:
        return self._outputs.prototypes.clone()

    @cached_property
    def logits(self) -> Tensor:
        return self._outputs.logits.clone()

    @cached_property
    def head(self) -> Part:
        return copy.deepcopy(self._outputs.head)

    def branch(self, part: Part) -> Inputs:
        return self._outputs.branch(part).copy()
