"""How often a classifier names the right class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import InputError
from ...graph.constant import Array


@dataclass(frozen=True)
class Accuracy:
    """The fractions of samples whose true class has the highest score, or one of the top five."""

    top_1: float
    top_5: float

    def __str__(self) -> str:
        return f"top-1 accuracy {self.top_1:.1%}, top-5 {self.top_5:.1%}"


def accuracy(outputs: Sequence[Mapping[str, Any]], classes: Sequence[int]) -> Accuracy:
    """Return the top-1 and top-5 accuracy, given each sample's outputs and its true class.

    Of equal scores, the lower index ranks higher, as with `argmax`. NaN ranks last.
    """
    ranks = []
    for sample, wanted in zip(outputs, classes, strict=True):
        scores = _scores(sample).astype(np.float64)
        if not 0 <= wanted < scores.size:
            raise InputError(f"there is no class {wanted} among the model's {scores.size}")
        rank = np.argsort(-scores, kind="stable").tolist().index(wanted)
        ranks.append(np.inf if np.isnan(scores[wanted]) else rank)
    return Accuracy(*(float(np.mean(np.array(ranks) < k)) for k in (1, 5)))


def is_scores(shape: Sequence[int | str]) -> bool:
    """Whether an output of this shape can be a row of class scores: just one axis exceeds 1.

    Symbolic sizes count as 1.
    """
    return sum(isinstance(size, int) and size > 1 for size in shape) == 1


def _scores(outputs: Mapping[str, Any]) -> Array:
    found = [x for x in outputs.values() if is_scores(np.shape(x))]
    if len(found) != 1:
        shapes = {name: list(np.shape(x)) for name, x in outputs.items()}
        raise InputError(f"accuracy needs just one output that is a row of scores, not {shapes}")
    return np.ravel(found[0])
