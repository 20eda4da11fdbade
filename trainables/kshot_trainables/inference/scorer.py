"""A trained model outside its study: from image files to scores against a support set.

N classes, K shots, Q queries, D features.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import NamedTuple

import joblib
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Inputs, Origin, Rows, seeds_of
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.data.decoding import Preprocessing
from kshot_trainables.evaluation import embedding, episodic
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.pipeline import thresholds
from kshot_trainables.pipeline.thresholds import Threshold

# Constants, so that scores do not depend on the number of cores.
_PIXELS_FOR_A_THREAD = {"cpu": 2**19, "cuda": 2**23}
_VALUES_IN_A_BLOCK = 2**23
_MOST_VALUES = 2**29  # in the support, and in the queries of a transductive method
_FEWEST_QUERIES_OF_A_CLASS = 2  # on average, for a part that needs many
_PIXELS_FOR_A_HEAD = 2**19  # of queries at a time, since a head that reads images keeps what gradients need


class Answers(NamedTuple):
    """For each of Q images."""

    nearest: Tensor  # the position of the class with the highest logit
    score: Tensor
    unknown: Tensor | None  # None if the method does not decide


@dataclass(frozen=True)
class Scorer:
    """A model with all that it needs to score files. Call it within `hardware.repeatable`."""

    model: Model
    method: Method
    machine: Machine
    preprocessing: Preprocessing
    thresholds: tuple[Threshold, ...]

    def cannot(self, shots: Sequence[int]) -> str | None:
        """Why it cannot score against classes with these numbers of examples."""
        if self.method.rejector is None and len(shots) > 1:
            return None
        for shot in sorted(set(shots)):
            reason = self.method.cannot(thresholds.task_of(len(shots)), shot)
            if reason:
                return reason
        return None

    def embed(self, pixels: Tensor) -> Tensor:
        """uint8 [B, H, W, C] -> the images' embeddings."""
        counts = torch.tensor([len(pixels)], device=self.machine.torch_device)
        return embedding.embed(self.model, Rows(pixels, counts), self.machine).values.float()

    def embed_files(self, paths: Sequence[str]) -> Tensor:
        """Decode and embed image files, on several threads if the backbone allows it."""
        side = max(self.preprocessing.image_size, self.method.backbone.side(self.preprocessing.image_size))
        size = max(1, _PIXELS_FOR_A_THREAD[self.machine.device] // side**2)

        def embed(start: int) -> Tensor:
            return self.embed(torch.from_numpy(self.preprocessing.decode(paths[start : start + size])))

        threads = joblib.cpu_count() if self.machine.device == "cpu" else 2
        pool = ThreadPoolExecutor(threads if self.model.thread_safe else 1)
        try:
            return torch.cat(list(pool.map(embed, range(0, len(paths), size))))
        finally:
            pool.shutdown(cancel_futures=True)

    def check_size(self, shots: Sequence[int], queries: int) -> None:
        """Refuse a support with these numbers of examples, or this many queries, if the model cannot take them."""
        fewest_queries = _FEWEST_QUERIES_OF_A_CLASS * len(shots)
        for _, part in self.method.parts():
            if part.needs_many_queries and queries < fewest_queries:
                raise ConfigError(
                    f"{part.type} judges each image by the others, and needs at least {fewest_queries:,} for these "
                    "classes. Give it more, or use an inductive method."
                )
        most_shots = _MOST_VALUES // (len(shots) * self.model.width)
        if max(shots) > most_shots:
            raise ConfigError(
                f"with {len(shots):,} classes this model takes at most {most_shots:,} examples of each, and one has "
                f"{max(shots):,}. Use fewer."
            )
        most_queries = _MOST_VALUES // max(self.model.width, len(shots) * max(shots))
        if self.method.transductive and queries > most_queries:
            raise ConfigError(
                f"this method is transductive, so it scores all images together. It takes at most {most_queries:,} "
                f"with this support, and there are {queries:,}. Use fewer."
            )

    def support(self, features: Tensor, shots: Sequence[int]) -> Inputs:
        """One episode with no queries yet, from the features of one class after another."""
        numbers = torch.arange(1, len(features) + 1, device=features.device)
        rows = pad_sequence(list(numbers.split(list(shots))), batch_first=True)[None] - 1
        mask = rows >= 0
        return Inputs(features[rows.clamp(min=0)], mask, features[None, :0], Origin(seeds_of(rows, mask)))

    @torch.no_grad()
    def scores(self, support: Inputs, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Each class's logit [Q, N], and the rejector's score [Q] or, without one, the best logit."""
        self.model.autocast = self.machine.autocast
        outputs = self.model.eval()(replace(support, query=queries[None]))
        with randomness.seeded(randomness.stream("scores"), queries.device):
            if self.method.rejector:
                known, logits = outputs.verdict
            else:
                logits = outputs.logits
                known = logits.amax(2)
        episodic.refuse_not_finite([logits.isfinite().all(), known.isfinite().all()])
        return logits[0], known[0]

    def answers(self, support: Inputs, paths: Sequence[str]) -> Iterator[Answers]:
        """A block of files at a time. A query is judged by the threshold for the shots of its nearest class."""
        shots = support.mask[0].sum(1).tolist()
        size = self._block_size(support, len(paths))
        for start in range(0, len(paths), size):
            logits, known = self.scores(support, self.embed_files(paths[start : start + size]))
            nearest = logits.argmax(1).cpu()
            score = known.double().cpu()
            unknown = None
            if self.thresholds:
                by_shot = {shot: thresholds.at(self.thresholds, len(shots), shot) for shot in set(shots)}
                unknown = score <= score.new_tensor([by_shot[shot] for shot in shots])[nearest]
            yield Answers(nearest, score, unknown)

    def _block_size(self, support: Inputs, queries: int) -> int:
        """How many queries are scored together. A transductive method gets all, since its scores depend on that."""
        if self.method.transductive:
            return queries
        if self.method.reads == "images":
            return max(1, _PIXELS_FOR_A_HEAD // self.preprocessing.image_size**2)
        return max(1, _VALUES_IN_A_BLOCK // max(self.model.width, support.mask.numel()))
