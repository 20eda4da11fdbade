"""Embedding a split: one row of features for each image."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.transforms import to_unit
from kshot_trainables.model.model import Model

VERSION = 1

# Batches are sized by constants, never by free memory, since their size can change the last bit of a sum.
# On a CPU they are small enough to stay in its cache.
_PIXELS_IN_A_BATCH = {"cpu": 2**19, "cuda": 2**23}


@torch.no_grad()
def embed_batch(model: Model, images: Tensor, machine: Machine) -> Tensor:
    with machine.autocast():
        features = model.embed(images)
        if model.uses_flips:
            features = (features + model.embed(images.flip(3))) / 2
        return features


def batch_size(images: Rows) -> int:
    return max(1, _PIXELS_IN_A_BATCH[images.counts.device.type] // images.values[0, ..., 0].numel())


def fill(table: Tensor, model: Model, images: Rows, machine: Machine, threads: int = 1) -> Iterator[int]:
    """Embed in place, since the table can be gigabytes, and yield each batch's size. Threads change no bit.

    Batches mix the classes. Otherwise a backbone that normalises by its batch would write the class into the features.
    """
    model.eval()
    batches = images.shuffled(batch_size(images))

    def fill_rows(rows: Tensor) -> int:
        table[rows.to(table.device)] = embed_batch(model, to_unit(images.take(rows)), machine).to(table)
        return len(rows)

    if model.thread_safe:
        with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            yield from (pool.map if threads > 1 else map)(fill_rows, batches)
        return
    for number, rows in enumerate(batches):
        with randomness.seeded(randomness.stream("embed", number), rows.device):
            done = fill_rows(rows)
        yield done


def embed(model: Model, images: Rows, machine: Machine) -> Rows:
    """Features in the precision that computed them. Running statistics keep images independent of each other."""
    table = torch.empty(len(images.values), model.width, dtype=machine.dtype, device=machine.torch_device)
    sum(fill(table, model, images, machine))
    return replace(images, values=table)
