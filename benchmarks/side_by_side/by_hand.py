"""A plain PyTorch loop, tuned by hand: resident uint8 data, batched augmentation, channels-last, bf16, fused Adam, the
allocator's setting, and on a GPU the compiler and a CUDA graph. Each test image is embedded once. A study has no Ray,
Optuna, MLflow, checkpoints or report."""

from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from joblib import Parallel, delayed
from torch import Tensor, nn

from benchmarks.side_by_side import work as shared
from benchmarks.side_by_side.work import Accuracies, Work
from kshot_trainables.core.hardware import Machine, keep_freed_memory
from kshot_trainables.core.transforms import Augmentation, augment, to_unit

_IMAGES_IN_A_BATCH, _EPISODES_IN_A_BATCH = 64, 5  # the fastest of those tried


def _decoded(work: Work, split: str) -> np.ndarray:
    return shared.decoded(work.classes(split))


def _network(work: Work, seed: int = 0) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.backends.cudnn.benchmark = True
    network = shared.network(work.backbone, seed)
    machine = Machine.choose(work.device, work.precision)
    if work.backbone == "conv64":
        # Pooling before the ReLU gives the same values, and leaves the ReLU a quarter of them.
        for block in network[:4]:
            block[2] = nn.MaxPool2d(2)
            block[3] = nn.ReLU(inplace=True)
    network.to(work.device, memory_format=torch.channels_last)

    def embed(images: Tensor) -> Tensor:
        with machine.autocast():
            return network((images - 0.45) / 0.225).float()

    return network, embed


def _draw(work: Work, table: Tensor, shot: int, count: int) -> Tensor:
    """Draw `count` episodes from a table of [classes, images, ...], as [count, way, shot + query, ...]."""
    classes, each = table.shape[:2]
    device = table.device
    chosen = torch.rand(count, classes, device=device).topk(work.way).indices
    rows = each * chosen[..., None] + torch.rand(count, work.way, each, device=device).topk(shot + work.query).indices
    return table.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _logits(features: Tensor, shot: int) -> tuple[Tensor, Tensor]:
    """ProtoNet's logits for the queries of all episodes, and those queries' labels."""
    distances = torch.cdist(features[:, :, shot:].flatten(1, 2), features[:, :, :shot].mean(2)).flatten(0, 1)
    count, way, each = features.shape[:3]
    query = each - shot
    labels = torch.arange(count * way * query, device=features.device) // query % way
    return -distances, labels


def _learner(work: Work, pixels: Tensor, rate: float, seed: int = 0) -> tuple[Callable[[], None], nn.Module, Callable]:
    """A function that trains for one episode, the network that it trains, and a function that embeds images."""
    network, embed = _network(work, seed)
    gpu = work.device == "cuda"
    optimizer = torch.optim.Adam(network.parameters(), rate, fused=True, capturable=gpu)
    augmentation = Augmentation(**shared.AUGMENT)

    def loss(episode: Tensor) -> Tensor:
        pixels = episode.flatten(0, 2)
        features = embed(augment(to_unit(pixels), augmentation, torch.rand(8, len(pixels), device=work.device)))
        return nn.functional.cross_entropy(*_logits(features.unflatten(0, episode.shape[:3]), work.shot))

    compiled = torch.compile(loss, dynamic=False) if gpu else loss

    def step() -> None:
        optimizer.zero_grad()
        compiled(_draw(work, pixels, work.shot, 1)).backward()
        optimizer.step()

    return step, network, embed


@torch.no_grad()
def _embedded(embed: Callable[[Tensor], Tensor], pixels: Tensor) -> Tensor:
    batches = pixels.flatten(0, 1).split(_IMAGES_IN_A_BATCH)
    return torch.cat([embed(to_unit(batch)) for batch in batches]).unflatten(0, pixels.shape[:2])


def _accuracy(work: Work, features: Tensor, shot: int, count: int) -> float:
    batches = (_draw(work, features, shot, _EPISODES_IN_A_BATCH) for _ in range(count // _EPISODES_IN_A_BATCH))
    scored = (_logits(batch.float(), shot) for batch in batches)
    return fmean((logits.argmax(1) == labels).float().mean().item() for logits, labels in scored)


def training(work: Work) -> Callable[[int], None]:
    step, _, _ = _learner(work, torch.from_numpy(_decoded(work, "train")).to(work.device), 1e-3)
    run = step
    if work.device == "cuda":
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            step()
        run = graph.replay

    def train(count: int, _alive: object = step) -> None:  # the graph writes to the tensors that `step` holds
        for _ in range(count):
            run()

    return train


def embedding(work: Work) -> Callable[[int], None]:
    network, embed = _network(work)
    network.eval()
    pixels = shared.pixels_to_embed(work)

    def run(count: int) -> None:
        for _ in range(count):
            _embedded(embed, pixels[None])

    return run


def images(work: Work) -> Callable[[int], float]:
    network, embed = _network(work)
    network.eval()
    return lambda count: _accuracy(work, _embedded(embed, torch.from_numpy(_decoded(work, "test"))), work.shot, count)


def features(work: Work) -> Callable[[int], float]:
    keep_freed_memory()
    table = shared.stored_features().to(Machine.choose(work.device, work.precision).dtype)
    return lambda count: _accuracy(work, table, work.shot, count)


def _trial(work: Work, train: np.ndarray, held_out: np.ndarray, rate: float, seed: int) -> list[float]:
    step, network, embed = _learner(work, torch.from_numpy(train), rate, seed)
    for _ in range(work.episodes):
        step()
    network.eval()
    table = _embedded(embed, torch.from_numpy(held_out))
    if seed >= shared.SEEDS:  # a seed of the search
        return [_accuracy(work, table, 1, shared.VALIDATION_EPISODES)]
    return [_accuracy(work, table, shot, shared.TEST_EPISODES) for shot in shared.SHOTS]


def study(work: Work) -> Accuracies:
    with Parallel(work.cores) as parallel:
        train, val, test = parallel(delayed(_decoded)(work, split) for split in ("train", "val", "test"))
        seeds = range(shared.SEEDS, shared.SEEDS + shared.SEARCH_SEEDS)
        scores = parallel(delayed(_trial)(work, train, val, rate, seed) for rate in shared.RATES for seed in seeds)
        rate = shared.RATES[np.reshape(scores, (len(shared.RATES), -1)).mean(1).argmax()]
        finals = parallel(delayed(_trial)(work, train, test, rate, seed) for seed in range(shared.SEEDS))
    return dict(zip(shared.SHOTS, np.transpose(finals).tolist(), strict=True))
