"""Layouts against numpy's own views, on seeded chains of operations."""

import math

import numpy as np
import pytest

from backends.cl.codegen.layout import StridedLayout


def random_shape(random, size):
    """Some factors of `size`, and a few ones."""
    shape = []
    while size > 1:
        shape.append(int(random.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape[:5], math.prod(shape[5:]))


def step(random, layout, view):
    match random.choice(["transpose", "slice", "broadcast", "reshape"]):
        case "transpose":
            permutation = random.permutation(view.ndim).tolist()
            return layout.transposed(permutation), view.transpose(permutation)
        case "slice":
            starts = [int(random.integers(size)) for size in view.shape]
            steps = random.choice([1, 1, 2, -1, -2], view.ndim).tolist()
            view = view[tuple(map(slice, starts, [None] * view.ndim, steps))]
            return layout.sliced(starts, steps, view.shape), view
        case "broadcast":
            shape = (2, *(size if size > 1 else int(random.integers(1, 3)) for size in view.shape))
            return layout.broadcast(shape), np.broadcast_to(view, shape)
    shape = random_shape(random, view.size)
    reshaped, expected = layout.reshaped(shape), view.reshape(shape)
    assert (reshaped is not None) == np.shares_memory(expected, view), (layout, shape)
    return (reshaped, expected) if reshaped else (layout, view)


@pytest.mark.parametrize("seed", range(4))
def test_layouts_are_numpy_views(seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        memory = np.arange(120, dtype=np.int32)
        view = memory.reshape(random_shape(random, 120))
        layout = StridedLayout.dense(view.shape, view.dtype)
        for _ in range(4):
            layout, view = step(random, layout, view)
            np.testing.assert_array_equal(layout.read(memory.view(np.uint8)), view, strict=True)
            assert layout.is_row_major == view.flags.c_contiguous

            # Each element's value is its place, so runs and alignment can be read off.
            places = np.array(layout.offset)
            for size, stride in layout.coalesced(range(view.ndim)):
                places = np.add.outer(places, np.arange(size) * stride)
            np.testing.assert_array_equal(places.ravel(), view.ravel())
            assert layout.alignment([view.ndim - 1]) == math.gcd(16, *view[..., 0].ravel().tolist())


def test_a_dense_layout_has_the_order_that_it_was_given():
    layout = StridedLayout.dense((2, 3, 4, 5), np.dtype("float16"), (0, 2, 3, 1))
    assert (layout.strides, layout.order) == ((60, 1, 15, 3), (0, 2, 3, 1))
    assert layout.part(1, 2, 1) == StridedLayout((2, 1, 4, 5), layout.strides, layout.dtype, 2)
