"""Small data sets in the layouts of ImageNet's benchmarks, and files of features."""

import json

import numpy as np
from PIL import Image

# Not in sorted order, like the published names.
NAMES = [f"n{(7 * label) % 20:02}" for label in range(20)]
CLASS_LISTS = {
    "label_names": NAMES,
    "base_classes_1": [0, 4, 8],
    "base_classes_2": [1, 5, 9, 12],
    "novel_classes_1": [2, 6, 10, 13, 15, 17],
    "novel_classes_2": [3, 7, 11, 14, 16, 18, 19],
}
PER_CLASS = 8


def write_image(path, label, number, size=4):
    """Its first pixel says which it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((size, size, 3), 12 * label % 256, np.uint8)
    pixels[0, :3] = [(label % 256, label // 256, 0), (number % 256, number // 256 % 256, number // 65536), (9, 9, 9)]
    Image.fromarray(pixels).save(path, "PNG")


def identify(pixels):
    """The (label, number) of each decoded image."""
    values = pixels[:, 0, :2].astype(int) @ [1, 256, 65536]
    return [tuple(pair) for pair in values.tolist()]


def drawn(label, draw):
    """Two of the class's rows."""
    return [PER_CLASS * label + (label + draw + 3 * at) % PER_CLASS for at in range(2)]


def write_lists(root, draws=True):
    (root / "label_idx.json").write_text(json.dumps(CLASS_LISTS))
    for draw in range(5 if draws else 0):
        (root / "experiment_cfgs").mkdir(exist_ok=True)
        rows = [drawn(label, draw) for label in range(len(NAMES))]
        (root / f"experiment_cfgs/splitfile_{draw + 1}.json").write_text(json.dumps(rows))


def write_fewshot(root, draws=True, size=4):
    """A training image's number is its row of train.json, whose order within a class is not that of the names."""
    rows = [(label, f"{name}/{name}_{9 - at}.JPEG") for label, name in enumerate(NAMES) for at in range(PER_CLASS)]
    for row, (label, path) in enumerate(rows):
        write_image(root / "train" / path, label, row, size)
        if row % 2:
            write_image(root / "val" / path, label, 1000 + row, size)
    write_lists(root, draws)
    if draws:
        (root / "train.json").write_text(json.dumps({"image_names": [f"/mnt/imagenet/train/{p}" for _, p in rows]}))
    return root


def write_long_tail(root, counts=(12, 9, 5, 4, 2, 1), size=4):
    number = 0
    for split, folder, sizes in [("train", "train", counts), ("val", "train", [3] * 6), ("test", "val", [4] * 6)]:
        lines = []
        for label, count in enumerate(sizes):
            for number in range(number + 1, number + 1 + count):  # noqa: B020
                lines.append(f"{folder}/{NAMES[label]}/{number}.JPEG {label}\n")
                write_image(root / lines[-1].split()[0], label, number, size)
        (root / f"ImageNet_LT_{split}.txt").write_text("".join(lines))
    return root


def families(classes=30, per_class=40, width=16, noise=1.0, seed=0):
    """Shuffled features and labels. The classes lie around three far-apart points, by their number modulo 3."""
    chance = np.random.default_rng(seed)
    means = 3 * chance.normal(size=(3, width))[np.arange(classes) % 3] + 0.6 * chance.normal(size=(classes, width))
    labels = chance.permutation(np.repeat(np.arange(classes), per_class))
    return (means[labels] + noise * chance.normal(size=(len(labels), width))).astype(np.float32), labels


def write_features(path, **options):
    features, labels = families(**options)
    np.savez(path, features=features, labels=labels)
    return path
