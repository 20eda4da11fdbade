from typing import ClassVar

from kshot_trainables.data.benchmark import Benchmark, Size
from kshot_trainables.data.folder import SplitFolders
from kshot_trainables.data.splits import SplitName


class MiniImageNet(SplitFolders, Benchmark):
    """miniImageNet (Vinyals et al. 2016) in the class split of its folders, which is never drawn at random."""

    small: ClassVar[bool] = True
    published: ClassVar[dict[SplitName, Size]] = {
        "train": Size(64, 38_400),
        "val": Size(16, 9_600),
        "test": Size(20, 12_000),
    }
