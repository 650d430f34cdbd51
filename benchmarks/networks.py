"""The networks that the benchmarks run, with seeded random weights, and their export to ONNX.

Building one needs torch, torchvision, transformers and onnx. `example_inputs` needs only numpy.

    python benchmarks/networks.py FOLDER [NAME ...]
"""

from __future__ import annotations

import os
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

NAMES = ("resnet50", "mobilenet_v2", "minilm", "vit_b_16", "efficientnet_b0")
_TOKENS, _VOCABULARY = 128, 30522


def example_inputs(name: str, batch: int, seed: int = 0) -> dict[str, NDArray[Any]]:
    """By name, in the order that the torch module takes them."""
    random = np.random.default_rng(seed)
    if name != "minilm":
        return {"image": random.standard_normal((batch, 3, 224, 224), np.float32)}
    lengths = random.integers(_TOKENS * 3 // 4, _TOKENS, (batch, 1))
    return {
        "input_ids": random.integers(0, _VOCABULARY, (batch, _TOKENS)),
        "attention_mask": (np.arange(_TOKENS) < lengths).astype(np.int64),
    }


def build(name: str) -> torch.nn.Module:
    """The network in evaluation mode. It has one output, whose values spread."""
    import torch

    if name not in NAMES:
        raise ValueError(f"unknown network {name!r}; choose from {', '.join(NAMES)}")
    torch.manual_seed(0)
    return (_sentence_encoder() if name == "minilm" else _classifier(name)).eval()


def export(name: str, folder: Path | str) -> Path:
    """The network's ONNX file, with a symbolic batch. One already in `folder` is kept."""
    path = Path(folder) / f"{name}.onnx"
    if path.exists():
        return path
    import torch

    inputs = example_inputs(name, 2)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}.part")
    # Without gradients, torch would take a path through attention that it cannot export.
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            build(name),
            tuple(map(torch.from_numpy, inputs.values())),
            str(partial),
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes={key: {0: "batch"} for key in [*inputs, "output"]},
            opset_version=17,
            dynamo=False,
        )
    return partial.replace(path)


def _classifier(name: str) -> torch.nn.Module:
    import torch
    import torchvision

    network = torchvision.models.get_model(name)
    *_, head = (module for module in network.modules() if isinstance(module, torch.nn.Linear))
    torch.nn.init.normal_(head.weight, std=head.in_features**-0.5)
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
            network(torch.from_numpy(example_inputs(name, 4, seed=1)["image"]))
    return network


def _sentence_encoder() -> torch.nn.Module:
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        """The shape of all-MiniLM-L6-v2, giving its last hidden state."""

        def __init__(self) -> None:
            super().__init__()
            sizes = transformers.BertConfig(
                vocab_size=_VOCABULARY,
                hidden_size=384,
                num_hidden_layers=6,
                num_attention_heads=12,
                intermediate_size=1536,
                initializer_range=0.05,
            )
            self.bert = transformers.BertModel(sizes, add_pooling_layer=False)

        def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
            # Given a mask of four axes, transformers does not inspect its values on the host,
            # which neither an export nor a CUDA graph could capture.
            lowest = torch.finfo(self.bert.dtype).min
            mask = (1 - attention_mask[:, None, None, :].to(self.bert.dtype)) * lowest
            return self.bert(input_ids, attention_mask=mask).last_hidden_state

    return Encoder()


if __name__ == "__main__":
    for network_name in sys.argv[2:] or NAMES:
        print(export(network_name, sys.argv[1]))
