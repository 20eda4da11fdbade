from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits

from kshot_trainables.data.own import OwnData


class Digits(OwnData):
    """The handwritten digits that scikit-learn ships, from the UCI repository (Alpaydin and Kaynak)."""

    per_class: int = 100

    def examples(self) -> Iterator[tuple[np.ndarray, int]]:
        digits = load_digits()
        for label in range(10):
            for image in digits.images[digits.target == label][: self.per_class]:
                yield (image * 255 / 16).astype(np.uint8), label
