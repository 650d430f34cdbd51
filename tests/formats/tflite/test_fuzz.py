"""Whatever is done to a file, it gives a result or an error of ours.

BACKEND_CORE_FUZZ sets the number of files.
"""

import os
import random
import struct
import warnings
from contextlib import suppress

import numpy as np
from ai_edge_litert import schema_py_generated as schema

import backend_core as bc

from . import test_control as control
from .building import Draw, Graph, build, const, given, out, pack, single
from .operator_cases import CASES
from .recurrent_cases import OPTIONS, basic_lstm, lstm
from .test_custom import flexible
from .test_file import sparse

COUNT = int(os.environ.get("BACKEND_CORE_FUZZ", 1500))
LIMITS = bc.Limits(tensor_bytes=1 << 22, memory_bytes=1 << 26, layers=5000, loop_trips=20)
INTEGERS = (-(2**31), -129, -2, -1, 0, 1, 2, 3, 4, 7, 32, 127, 1000, 65536, 2**31 - 1)
FLOATS = (0.0, -1.0, 1e-44, 1e-9, 1e9, 3e38, np.inf, np.nan)


def originals():
    """Lists of files. Each list is drawn from as often as any other."""
    body, count = control.counting()
    control.accumulate(body, const([1.0, 2, 3]))
    main = Graph()
    main.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=3)
    control.loop(main, [given(0)], [out("int32")])
    image, window = Draw().floats(1, 4, 4, 2), struct.pack("<6i", 1, 2, 2, 2, 2, 0)
    sizes, frames = flexible(output_height=2, output_width=2), flexible(window_size=6, stride=2)
    others = [
        lstm("float", OPTIONS),
        lstm("int8", OPTIONS),
        basic_lstm(True),
        sparse([0, 1, 2], [1], [4, ([0, 1, 1, 3, 3], [1, 0, 1]), 2], 6),
        single("MaxPoolingWithArgmax2D", [image], [out(), out()], window),
        single("TransformTensorBilinear", [image, Draw().floats(1, 4, 4)], out(), sizes),
        single("AudioSpectrogram", [Draw().floats(20, 1)], out(), frames),
    ]
    structured = [
        build(main, control.below(3), body.returning(count), control.initializer(True)),
        build(control.calls(1, 2), control.branch("NEG"), control.branch("ABS")),
    ]
    operators = [build(graph) for graph, _ in CASES.values()]
    return [operators, operators, [*map(build, others), *structured]]


def change_bytes(data, chance):
    changed = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(8, len(data) - 4)
        if chance.random() < 0.5:
            changed[at] = chance.randrange(256)
        else:
            struct.pack_into("<i", changed, at & ~3, chance.choice(INTEGERS))
    return bytes(changed)


def change_field(data, chance):
    """The file stays a sound flatbuffer, so that the damage gets past the parser."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(data), 0)
    for buffer in model.buffers:
        if buffer.data is not None and buffer.data.size in (4, 8, 16, 32) and chance.random() < 0.3:
            buffer.data.view(np.int32)[chance.randrange(buffer.data.size // 4)] = chance.choice(
                INTEGERS
            )
            return pack(model)
    owner, name, value = chance.choice(list(fields(model)))
    if isinstance(value, np.ndarray):
        floats, value = value.dtype.kind == "f", value.copy()
        if value.size and chance.random() < 0.7:
            value[chance.randrange(value.size)] = np.array(
                chance.choice(FLOATS if floats else INTEGERS)
            ).astype(value.dtype)
        else:
            value = np.resize(value, chance.randrange(value.size + 2))
    elif isinstance(value, float):
        value = chance.choice(FLOATS)
    else:
        value = chance.choice(
            [chance.randrange(20), chance.randrange(160), chance.choice(INTEGERS)]
        )
    setattr(owner, name, value)
    with suppress(TypeError):  # The value does not fit the field.
        return pack(model)
    return data


def fields(table):
    for name, value in vars(table).items():
        if isinstance(value, int | float | np.ndarray):
            yield table, name, value
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack") and not isinstance(child, schema.BufferT):
                yield from fields(child)


def attempt(data, runtime):
    """Whether the file runs."""
    with (
        suppress(bc.Error),
        bc.load(data, backends=["ref"], runtime=runtime, limits=LIMITS) as model,
    ):
        infos = {name: spec.sample() for name, spec in model.inputs.items()}
        if all(info.nbytes <= LIMITS.tensor_bytes for info in infos.values()):
            model.run({name: np.ones(info.shape, info.dtype) for name, info in infos.items()})
            return True
    return False


def mutant(groups, seed):
    chance = random.Random(seed)
    change = chance.choice([change_bytes, change_field, change_field])
    return change(chance.choice(chance.choice(groups)), chance)


def test_mutated_files(runtime):
    groups, ran = originals(), 0
    for seed in range(COUNT):
        try:
            with warnings.catch_warnings(action="error"):
                ran += attempt(mutant(groups, seed), runtime)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    assert COUNT // 5 < ran < COUNT
