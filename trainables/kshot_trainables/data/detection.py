"""Which type of data set a path holds, for commands that are given no study to say so."""

import os
import re
from pathlib import Path

from kshot_trainables.data import feature_files, images, layouts, pickles
from kshot_trainables.data.low_shot_lists import CLASS_LIST

_MARKS = {
    "omniglot": ("images_background*", "*/images_background", "splits/vinyals"),
    "cub": ("CUB_200_2011*", "images/001.Black_footed_Albatross", "001.Black_footed_Albatross"),
    "cifar_fs": (f"{pickles.CIFAR}*", "splits/bertinetto", "cifar100/splits", "CIFAR_FS_*.pickle"),
    "tiered_imagenet": ("*_images_png.pkl",),
    "mini_imagenet": ("mini-imagenet-cache-*.pkl", "miniImageNet_category_split_*.pickle"),
    "imagenet_lt": ("ImageNet_LT_train.txt",),
    "imagenet_fewshot": (CLASS_LIST,),
}
# Class folders and lists look alike in all of these.
_NAMES = {"miniimagenet": "mini_imagenet", "tieredimagenet": "tiered_imagenet", "cifarfs": "cifar_fs"}


def type_at(path: Path) -> str:
    if not os.path.isdir(path):  # noqa: PTH112 (Path raises if the name is too long)
        return "features" if path.suffix.lower() in feature_files.SUFFIXES else "folder"
    if any(file.stem.lower() in ("train", "base") for file in images.files(path, *feature_files.SUFFIXES)):
        return "features"
    inner = layouts.unwrapped(path)
    for name, marks in _MARKS.items():
        if any(next(root.glob(mark), None) for root in {path, inner} for mark in marks):
            return name
    named = _NAMES.get(re.sub("[^a-z]", "", path.name.lower()))
    return named if named and len(layouts.split_folders(inner)) == 3 else "folder"
