"""The networks that the benchmarks run, with seeded random weights, and their export to ONNX.

Building one needs torch, torchvision, transformers, onnx and onnxscript. `example_inputs` needs
only numpy.

    python benchmarks/networks.py FOLDER [NAME ...]
"""

from __future__ import annotations

import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

_VOCABULARY = 30522


@dataclass(frozen=True)
class BenchmarkNetwork:
    """What the benchmarks need to know of a network without building it."""

    title: str
    shape: tuple[int, ...] = (3, 224, 224)
    """Of one sample."""
    takes_tokens: bool = False
    large_batch: int = 32


CLASSIC = {
    "resnet50": BenchmarkNetwork("ResNet-50"),
    "mobilenet_v2": BenchmarkNetwork("MobileNetV2"),
    "minilm": BenchmarkNetwork("MiniLM-L6", (128,), takes_tokens=True),
}
"""The networks of the twelve cases."""
VARIED = {
    "densenet121": BenchmarkNetwork("DenseNet-121"),
    "swin_t": BenchmarkNetwork("Swin-T"),
    "convnext_tiny": BenchmarkNetwork("ConvNeXt-T"),
    "regnet_y_800mf": BenchmarkNetwork("RegNetY-800MF"),
    "efficientnet_b0": BenchmarkNetwork("EfficientNet-B0"),
    "vit_b_16": BenchmarkNetwork("ViT-B/16"),
    "bert_base": BenchmarkNetwork("BERT-base", (384,), takes_tokens=True, large_batch=16),
    "whisper_encoder": BenchmarkNetwork("Whisper-tiny encoder", (80, 3000), large_batch=8),
}
HELD_OUT = {
    "inception_v3": BenchmarkNetwork("Inception-v3", (3, 299, 299)),
    "shufflenet_v2_x1_0": BenchmarkNetwork("ShuffleNetV2"),
    "gpt2": BenchmarkNetwork("GPT-2", (256,), takes_tokens=True, large_batch=16),
    "wav2vec2": BenchmarkNetwork("wav2vec 2.0 base", (80000,), large_batch=8),
}
"""Of other families. No rule or cost may be fitted to them."""
FURTHER = {
    "resnext50_32x4d": BenchmarkNetwork("ResNeXt-50"),
    "mobilenet_v3_large": BenchmarkNetwork("MobileNetV3"),
    "vgg16_bn": BenchmarkNetwork("VGG-16"),
    "dinov2": BenchmarkNetwork("DINOv2-small"),
    "deberta": BenchmarkNetwork("DeBERTa-v3, 6 layers", (256,), takes_tokens=True, large_batch=16),
    "llama": BenchmarkNetwork("Llama, 6 layers", (256,), takes_tokens=True, large_batch=8),
}
"""Families with parts that the others lack, such as narrow groups or relative positions."""
NETWORKS = CLASSIC | VARIED | HELD_OUT | FURTHER
NAMES = tuple(NETWORKS)


def example_inputs(name: str, batch: int, seed: int = 0) -> dict[str, NDArray[Any]]:
    """By name, in the order that the torch module takes them."""
    random, network = np.random.default_rng(seed), NETWORKS[name]
    if not network.takes_tokens:
        return {"input": random.standard_normal((batch, *network.shape), np.float32)}
    (tokens,) = network.shape
    lengths = random.integers(tokens * 3 // 4, tokens, (batch, 1))
    return {
        "input_ids": random.integers(0, _VOCABULARY, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths).astype(np.int64),
    }


def build(name: str) -> torch.nn.Module:
    """The network in evaluation mode. It has one output, whose values spread."""
    import torch

    if name not in NAMES:
        raise ValueError(f"unknown network {name!r}; choose from {', '.join(NAMES)}")
    torch.manual_seed(0)
    return (_transformer(name) if name in _TRANSFORMERS else _classifier(name)).eval()


def export(
    name: str, folder: Path | str, batch: int = 1, network: torch.nn.Module | None = None
) -> Path:
    """The network's ONNX file, from PyTorch's default exporter. One already there is kept."""
    path = model_file(name, folder, batch)
    if path.exists():
        return path
    import torch

    inputs = example_inputs(name, batch)
    path.parent.mkdir(parents=True, exist_ok=True)
    # Without gradients, torch would take a path through attention that it cannot export.
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network or build(name),
            tuple(map(torch.from_numpy, inputs.values())),
            input_names=list(inputs),
            output_names=["output"],
            verbose=False,
        )
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        program.save(Path(staging, path.name), external_data=False)
        return Path(staging, path.name).replace(path)


def model_file(name: str, folder: Path | str, batch: int) -> Path:
    return Path(folder) / f"{name}_{batch}.onnx"


def _classifier(name: str) -> torch.nn.Module:
    import torch
    import torchvision

    settings = {"aux_logits": False, "init_weights": False} if name == "inception_v3" else {}
    network = torchvision.models.get_model(name, **settings)
    *_, head = network.children()
    for linear in (module for module in head.modules() if isinstance(module, torch.nn.Linear)):
        torch.nn.init.normal_(linear.weight, std=linear.in_features**-0.5)
    for key, parameter in network.named_parameters():
        if key.endswith("layer_scale"):  # It starts at 1e-6, which would hide each block's errors.
            torch.nn.init.uniform_(parameter, 0.4, 0.8)
    # With the initial statistics, the signal dies away or explodes and logits prove nothing.
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    network.eval()
    for norm in norms:
        norm.train().momentum = 1.0
        # A network centred on its kinks is chaotic: it multiplies rounding errors as no trained
        # one does.
        torch.nn.init.uniform_(norm.weight, 0.4, 0.8)
        torch.nn.init.uniform_(norm.bias, 0.2, 0.8)
    if norms:
        with torch.no_grad():
            network(torch.from_numpy(example_inputs(name, 4, seed=1)["input"]))
    return network


def _bert(library: Any, **sizes: Any) -> Any:
    return library.BertModel(library.BertConfig(**sizes), add_pooling_layer=False)


_MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
_DEBERTA = {
    "vocab_size": _VOCABULARY, "num_hidden_layers": 6, "hidden_size": 768,
    "num_attention_heads": 12, "intermediate_size": 3072, "relative_attention": True,
    "position_buckets": 256, "pos_att_type": ["p2c", "c2p"], "share_att_key": True,
    "norm_rel_ebd": "layer_norm", "position_biased_input": False,
}  # fmt: skip
_LLAMA = {
    "num_hidden_layers": 6, "hidden_size": 1024, "intermediate_size": 2816,
    "num_attention_heads": 8, "num_key_value_heads": 2, "use_cache": False,
}  # fmt: skip
_DINOV2 = {"hidden_size": 384, "num_attention_heads": 6}
_TRANSFORMERS: dict[str, Callable[[Any], Any]] = {
    "minilm": lambda library: _bert(library, initializer_range=0.05, **_MINILM),
    "bert_base": _bert,
    "whisper_encoder": lambda library: library.WhisperModel(library.WhisperConfig()).encoder,
    "gpt2": lambda library: library.GPT2Model(library.GPT2Config(use_cache=False)),
    "wav2vec2": lambda library: library.Wav2Vec2Model(library.Wav2Vec2Config()),
    "dinov2": lambda library: library.Dinov2Model(library.Dinov2Config(**_DINOV2)),
    "deberta": lambda library: library.DebertaV2Model(library.DebertaV2Config(**_DEBERTA)),
    "llama": lambda library: library.LlamaModel(library.LlamaConfig(**_LLAMA)),
}


def _transformer(name: str) -> torch.nn.Module:
    import torch
    import transformers

    class HiddenState(torch.nn.Module):
        """Gives a model's last hidden state."""

        def __init__(self) -> None:
            super().__init__()
            self.model = _TRANSFORMERS[name](transformers)
            # Linear layers start with biases of zero, which an exporter would leave out.
            for key, parameter in self.model.named_parameters():
                if key.endswith("bias"):
                    torch.nn.init.normal_(parameter, std=0.02)

        def forward(self, data: torch.Tensor, present: torch.Tensor | None = None) -> torch.Tensor:
            if present is None:
                return self.model(data).last_hidden_state
            if name == "deberta":
                return self.model(data, attention_mask=present).last_hidden_state
            # Given a mask of four axes, transformers does not inspect its values on the host,
            # which neither an export nor a CUDA graph could capture.
            visible, dtype = present[:, None, None, :], self.model.dtype
            if name in ("gpt2", "llama"):
                visible = visible.expand(-1, -1, data.shape[1], -1).tril()
            mask = (1 - visible.to(dtype)) * torch.finfo(dtype).min
            return self.model(data, attention_mask=mask).last_hidden_state

    return HiddenState()


if __name__ == "__main__":
    for network_name in sys.argv[2:] or CLASSIC:
        print(export(network_name, sys.argv[1]))
