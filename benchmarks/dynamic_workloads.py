"""Work in which nearly every call has a new size, for `dynamic_shapes.py`.

Each workload is a generator: it yields the inputs of a call, and is sent that call's outputs.
"""

import itertools
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Arrays = Mapping[str, Any]
Calls = Generator[Arrays, Arrays, None]
Shapes = Mapping[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class DynamicWork:
    """A model, the calls to make on it, and the most of ONNX Runtime's time that they may take."""

    file: str
    """A pattern for its path inside the folder of models."""
    calls: Callable[[Shapes], Calls]
    target: float
    is_random: bool = False

    def path(self, folder: Path) -> Path | None:
        return next(folder.glob(self.file), None)


def sentences(declared: Shapes) -> Calls:
    rng = np.random.default_rng(0)
    for shape in rng.permutation(list(itertools.product(range(1, 4), range(5, 100)))):
        ids = rng.integers(1000, 30000, shape)
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def tokens(declared: Shapes, count: int = 200) -> Calls:
    """A prompt of 32 tokens, and then one at a time. Both engines are fed the same ones."""
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 32 + count))
    cache = _empty_cache(declared)
    for start, stop in itertools.pairwise([0, *range(32, 33 + count)]):
        feed = {"input_ids": ids[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
        outputs = yield {**feed, "position_ids": np.arange(start, stop)[None], **cache}
        cache = {name: outputs[_present(name)] for name in cache}


def transcript(declared: Shapes, count: int = 200) -> Calls:
    """The encoder's keys and values come from the first call, and then stay."""
    rng = np.random.default_rng(0)
    ids, audio = rng.integers(0, 50000, (1, 4 + count)), rng.normal(size=(1, 1500, 384))
    fixed, cache = {"encoder_hidden_states": audio.astype(np.float32)}, _empty_cache(declared)
    for start, stop in itertools.pairwise([0, *range(4, 5 + count)]):
        feed = {"input_ids": ids[:, start:stop], "use_cache_branch": np.array([start > 0])}
        outputs = yield {**feed, **fixed, **cache}
        cache |= {name: outputs[_present(name)] for name in cache if not start or "decoder" in name}


def speech(scales: list[float]) -> Callable[[Shapes], Calls]:
    def calls(declared: Shapes) -> Calls:
        rng = np.random.default_rng(0)
        for length in rng.permutation(np.arange(21, 141, 4)):
            ids = rng.integers(14, 60, (1, length))
            ids[:, 1::2] = 0  # Piper puts a blank after each phoneme.
            yield {"input": ids, "input_lengths": np.array([length]), "scales": np.float32(scales)}

    return calls


def pages(declared: Shapes) -> Calls:
    rng = np.random.default_rng(0)
    sizes = rng.permutation(list(itertools.product(range(736, 1100, 32), repeat=2)))
    for height, width in sizes[:32]:
        yield {"x": rng.random((1, 3, height, width), np.float32) * 2 - 1}


def text_lines(declared: Shapes) -> Calls:
    rng = np.random.default_rng(0)
    for width in rng.permutation(np.arange(320, 1000, 11)):
        yield {"x": rng.random((6, 3, 48, width), np.float32) * 2 - 1}


def _empty_cache(declared: Shapes) -> dict[str, Any]:
    return {
        name: np.zeros((1, shape[1], 0, shape[3]), np.float32)  # type: ignore[arg-type]
        for name, shape in declared.items()
        if name.startswith("past_key_values")
    }


def _present(name: str) -> str:
    return name.replace("past_key_values", "present")


_PIPER = "piper/**/en_US-ljspeech-medium.onnx"
WORK = {
    "minilm": DynamicWork("minilm/**/model.onnx", sentences, 1.3),
    "whisper": DynamicWork("whisper/decoder_model_merged.onnx", transcript, 1.3),
    "smollm2": DynamicWork("smollm2/model.onnx", tokens, 1.3),
    "piper": DynamicWork(_PIPER, speech([0, 1, 0]), 1.5),
    "piper-noise": DynamicWork(_PIPER, speech([0.667, 1, 0.8]), 1.5, is_random=True),
    "ocr-detection": DynamicWork("rapidocr/**/*_det_infer.onnx", pages, 1.0),
    "ocr-recognition": DynamicWork("rapidocr/**/*_rec_infer.onnx", text_lines, 1.0),
}
