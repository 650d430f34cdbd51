"""Seeded mutations of small models. Every outcome must be a result or a `bc.Error`.

BACKEND_CORE_FUZZ sets how many files are tried.
"""

import os
import random

import numpy as np
import onnx

import backend_core as bc
from backend_core.formats.onnx.table import READERS
from tests.formats.onnx.cases import CASES, QUANTIZED_CASES
from tests.formats.onnx.graphs import GRAPHS

COUNT = int(os.environ.get("BACKEND_CORE_FUZZ", 1500))
LIMITS = bc.Limits(tensor_bytes=1 << 20, memory_bytes=1 << 24, layers=2000, loop_trips=30)
SINGLES = [*CASES.values(), *QUANTIZED_CASES.values()]
NESTED = [(model, feeds[0]) for model, feeds in GRAPHS.values()]
INTEGERS = [-(2**63), -(2**31), -7, -2, -1, 0, 0, 1, 1, 2, 3, 5, 64, 2**16, 2**31, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-30, 1e30, float("inf"), float("nan")]
OPERATORS = sorted(READERS)


def places(message):
    """Each field that is set, in the message and in all that it holds."""
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from places(child)


def mutate_field(model, rng):
    everything = list(places(model))
    message, field = rng.choice(everything)
    old = getattr(message, field.name)
    if field.name == "op_type":
        message.domain, _, message.op_type = rng.choice(OPERATORS).rpartition(".")
    elif field.name == "raw_data" and message.data_type in (1, 7) and len(old) % 8 == 0 < len(old):
        values = np.frombuffer(old, "f4" if message.data_type == 1 else "i8").copy()
        values[rng.randrange(values.size)] = rng.choice(
            FLOATS if values.itemsize == 4 else INTEGERS
        )
        message.raw_data = values.tobytes()
    elif field.is_repeated and (field.message_type or rng.random() < 0.3):
        index = rng.randrange(len(old))
        old.append(old[index]) if rng.random() < 0.5 else old.pop(index)
    elif field.message_type or rng.random() < 0.1:
        message.ClearField(field.name)
    else:
        sample = old[0] if field.is_repeated else old
        texts = [getattr(m, f.name) for m, f in everything if f.name == "name"]
        pool = {int: INTEGERS, float: FLOATS, str: ["", *texts], bytes: [b"", b"\xff"]}
        new = rng.choice(pool[type(sample)])
        if field.enum_type or field.type == field.TYPE_INT32:
            new = rng.randrange(2 if field.name == "data_location" else 14)
        if field.is_repeated:
            old[rng.randrange(len(old))] = new
        else:
            setattr(message, field.name, new)


def mutate_bytes(data, rng):
    data, at = bytearray(data), rng.randrange(len(data))
    match rng.randrange(4):
        case 0:
            data[at : at + rng.randrange(4)] = rng.randbytes(rng.randrange(4))
        case 1:
            data[at] = rng.randrange(256)
        case _:
            data[at] ^= 1 << rng.randrange(8)
    return bytes(data)


def mutant(seed):
    rng = random.Random(seed)
    original, feeds = rng.choice(NESTED if rng.random() < 0.2 else SINGLES)
    if rng.random() < 0.3:
        return mutate_bytes(original.SerializeToString(), rng), feeds
    model = onnx.ModelProto.FromString(original.SerializeToString())
    for _ in range(rng.choice((1, 1, 2, 3))):
        if model.ListFields():
            mutate_field(model, rng)
    return model.SerializeToString(), feeds


def fitted(feeds, model):
    """Inputs of the shapes and types that the mutant asks for, unless those are too large."""
    inputs = {}
    for name, spec in model.inputs.items():
        given = np.asarray(feeds.get(name, 1))
        info = (
            spec.sample(2).with_shape(given.shape) if spec.accepts(given.shape) else spec.sample()
        )
        if info.with_shape(size or 1 for size in info.shape).nbytes <= LIMITS.tensor_bytes:
            inputs[name] = np.resize(given, info.shape).astype(spec.dtype)
    return inputs


def test_a_mutated_file_gives_a_result_or_an_error(runtime):
    ran = 0
    for seed in range(COUNT):
        data, feeds = mutant(seed)
        try:
            with bc.load(data, ["ref"], runtime=runtime, limits=LIMITS) as model:
                model.run(fitted(feeds, model))
            ran += 1
        except bc.Error:
            pass
        except Exception as error:
            error.add_note(f"This came from mutant({seed}).")
            raise
    assert COUNT / 5 <= ran < COUNT
