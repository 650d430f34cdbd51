"""Seeded choices and tensors for generated models."""

import ml_dtypes
import numpy as np


def is_float(dtype):
    return np.dtype(dtype).kind == "f" or dtype == ml_dtypes.bfloat16


class Draw:
    """The seed decides types, ranks and attributes. The variant decides only sizes and values.

    Variants of one seed thus mostly share their OpenCL programs, which are slow to compile.
    """

    def __init__(self, seed, variant=0):
        self.choices = np.random.default_rng([seed, 0])
        self.random = np.random.default_rng([seed, 1, variant])

    def pick(self, *options):
        return options[self.choices.integers(len(options))]

    def flag(self):
        return self.pick(False, True)

    def rarely(self):
        return self.choices.random() < 0.15

    def maybe(self, value):
        return self.pick(None, value, value)

    def between(self, low, high):
        return int(self.random.integers(low, max(low, high) + 1))

    def size(self, most=6):
        return self.between(1, most)

    def shape(self, least=0, most=4, empty=False):
        """With `empty`, an axis now and then has no elements."""
        shape = [self.size() for _ in range(self.pick(*range(least, most + 1)))]
        if shape and self.random.random() < 0.2:
            shape[-1] = self.between(7, 35)
        if shape and empty and self.random.random() < 0.04:
            shape[self.between(0, len(shape) - 1)] = 0
        return shape

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.pick(0, *range(len(shape) + 1)) :]
        return [self.pick(size, size, 1) for size in kept]

    def axis(self, rank, least=0):
        return self.pick(*range(least, rank)) - rank * self.flag()

    def axes(self, rank, least=1):
        count = self.pick(*range(min(least, rank), rank + 1))
        return [int(axis) - rank * self.flag() for axis in self.choices.permutation(rank)[:count]]

    def values(self, dtype, shape, low=-3, high=3):
        """Uniform values that `dtype` and float32 both hold exactly."""
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.random.random(shape) < 0.5)
        if is_float(dtype):
            return np.asarray(self.random.uniform(low, high, shape), np.float32).astype(dtype)
        bounds = np.iinfo(dtype)
        low, high = max(int(np.ceil(low)), bounds.min), min(int(high), bounds.max)
        return np.asarray(self.random.integers(low, max(low, high), shape, dtype, True))

    def anywhere(self, dtype, shape):
        """Values from the whole range of an integer type."""
        return self.values(dtype, shape, np.iinfo(dtype).min, np.iinfo(dtype).max)

    def extreme(self, dtype, shape, nan=True):
        """Small values, among which are ties, halves and the ends of the type's range."""
        dtype, plain = np.dtype(dtype), self.values(dtype, shape, -9, 9)
        if dtype.kind == "b":
            return plain
        if is_float(dtype):
            info = ml_dtypes.finfo(np.float32 if dtype.itemsize == 8 else dtype)
            ends = [0, 1, 0.5, 1.5, 2.5, 2, 1e-3, 20, 100, 6e4, info.max, np.inf]
            ends = [float(end) * sign for end in ends for sign in (1, -1)] + [np.nan] * nan
        else:
            info = np.iinfo(dtype)
            ends = [0, 1, info.min, info.min + 1, info.max, info.max - 1, info.max // 2 + 1]
        special = self.random.choice(np.array(ends, dtype), shape)
        return np.asarray(np.where(self.random.random(shape) < 0.3, special, plain), dtype)

    def distinct(self, dtype, shape):
        """Values without ties, as far as the type has room for them."""
        ranks = self.random.permutation(int(np.prod(shape))).reshape(shape)
        return np.asarray((ranks - 9) / 4 if is_float(dtype) else ranks).astype(dtype)
