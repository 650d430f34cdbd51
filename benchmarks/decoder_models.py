"""Llama-shaped decoders with random weights, for ONNX, llama.cpp and PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

BLOCK = 32
POSITIONS = 2048


class DecoderShape(NamedTuple):
    """The sizes of a decoder whose output layer shares the embedding's weights."""

    layers: int
    hidden: int
    inner: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def depth(self) -> int:
        return self.hidden // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """The outputs and inputs of each matrix of a block."""
        keys = self.key_heads * self.depth
        return {
            "attn_q": (self.hidden, self.hidden),
            "attn_k": (keys, self.hidden),
            "attn_v": (keys, self.hidden),
            "attn_output": (self.hidden, self.hidden),
            "ffn_gate": (self.inner, self.hidden),
            "ffn_up": (self.inner, self.hidden),
            "ffn_down": (self.hidden, self.inner),
        }

    @property
    def weights(self) -> int:
        block = sum(rows * columns for rows, columns in self.matrices().values())
        return self.layers * block + self.vocabulary * self.hidden


SHAPES = {
    "smollm2-135m": DecoderShape(30, 576, 1536, 9, 3, 49152),
    "llama-3.2-1b": DecoderShape(16, 2048, 8192, 32, 8, 128256),
}


def write_onnx(path: Path, shape: DecoderShape, dtype: str, packed: bool) -> None:
    """With the operators, inputs and outputs that onnxruntime-genai's builder writes."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants: list[onnx.TensorProto] = []
    data = path.with_name(f"{path.name}.data")
    data.write_bytes(b"")

    def constant(value: Any) -> str:
        tensor = numpy_helper.from_array(np.asarray(value), f"constant{len(constants)}")
        if len(tensor.raw_data) > 1024:  # Written at once, so that 1B weights are never all held.
            onnx.external_data_helper.set_external_data(tensor, data.name)
            onnx.external_data_helper.save_external_data(tensor, str(path.parent))
            tensor.ClearField("raw_data")
        constants.append(tensor)
        return tensor.name

    def add(operator: str, *inputs: str, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        domain, _, kind = operator.rpartition(".")
        outputs = outputs or (f"value{len(nodes)}",)
        nodes.append(helper.make_node(kind, inputs, outputs, domain=domain, **attributes))
        return outputs[0]

    def matrix(rows: int, columns: int) -> list[str]:
        if not packed:
            values = (random.random((columns, rows), np.float32) - 0.5) * (3 / columns**0.5)
            return [constant(values.astype(dtype))]
        codes = random.integers(0, 256, (rows, columns // BLOCK, BLOCK // 2), np.uint8)
        scales = random.uniform(-0.3, 0.3, codes.shape[:2]) / columns**0.5
        return [constant(codes), constant(scales.astype(dtype))]

    def product(x: str, rows: int, columns: int, weights: list[str] | None = None) -> str:
        weights = weights or matrix(rows, columns)
        if not packed:
            return add("MatMul", x, *weights)
        return add("com.microsoft.MatMulNBits", x, *weights, K=columns, N=rows, **blocks)

    def normalized(x: str) -> str:
        gain = constant(random.uniform(0.5, 1.5, shape.hidden).astype(dtype))
        return add("SimplifiedLayerNormalization", x, gain, axis=-1, epsilon=1e-5)

    blocks, hidden = {"bits": 4, "block_size": BLOCK}, shape.hidden
    one = constant([1])
    seen = add("ReduceSum", "attention_mask", one, keepdims=0)
    lengths = add("Cast", add("Sub", seen, one), to=onnx.TensorProto.INT32)
    total = add("Gather", add("Shape", "attention_mask"), constant(1))
    total = add("Cast", total, to=onnx.TensorProto.INT32)
    angles = np.outer(np.arange(POSITIONS), 1e5 ** -np.linspace(0, 1, shape.depth // 2, False))
    tables = [constant(function(angles).astype(dtype)) for function in (np.cos, np.sin)]
    embedding = matrix(shape.vocabulary, hidden)
    if packed:
        table = add("Reshape", embedding[0], constant([shape.vocabulary, hidden // 2]))
        x = add("com.microsoft.GatherBlockQuantized", table, "input_ids", embedding[1], **blocks)
    else:
        x = add("Gather", add("Transpose", *embedding), "input_ids")
    caches = [[f"{layer}.key", f"{layer}.value"] for layer in range(shape.layers)]
    for names in caches:
        attended = add(
            "com.microsoft.GroupQueryAttention",
            product(normalized(x), hidden + 2 * shape.key_heads * shape.depth, hidden),
            *("", "", *(f"past_key_values.{name}" for name in names), lengths, total, *tables),
            outputs=(f"attended{names[0]}", *(f"present.{name}" for name in names)),
            num_heads=shape.heads,
            kv_num_heads=shape.key_heads,
            do_rotary=1,
        )
        x = add("Add", x, product(attended, hidden, hidden))
        normal = normalized(x)
        gate, up = (product(normal, shape.inner, hidden) for _ in range(2))
        gated = add("Mul", add("Mul", gate, add("Sigmoid", gate)), up)
        x = add("Add", x, product(gated, hidden, shape.inner))
    add(
        "Identity", product(normalized(x), shape.vocabulary, hidden, embedding), outputs=("logits",)
    )

    floats, value = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), helper.make_tensor_value_info

    def cache(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
        sizes = ["batch", shape.key_heads, length, shape.depth]
        return [value(f"{prefix}.{name}", floats, sizes) for names in caches for name in names]

    inputs = [
        value("input_ids", onnx.TensorProto.INT64, ["batch", "steps"]),
        value("attention_mask", onnx.TensorProto.INT64, ["batch", "total"]),
        *cache("past_key_values", "past"),
    ]
    logits = value("logits", floats, ["batch", "steps", shape.vocabulary])
    graph = helper.make_graph(
        nodes, "llama", inputs, [logits, *cache("present", "total")], constants
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def write_gguf(path: Path, shape: DecoderShape) -> None:
    """In Q4_0, llama.cpp's own 4 bits in blocks of 32. It has no tokenizer, and is only timed."""
    import gguf

    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(POSITIONS)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.inner)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_tokenizer_model("none")
    matrices, gains = {"token_embd": (shape.vocabulary, shape.hidden)}, ["output_norm"]
    for layer in range(shape.layers):
        matrices |= {f"blk.{layer}.{name}": sizes for name, sizes in shape.matrices().items()}
        gains += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    kind = gguf.GGMLQuantizationType.Q4_0
    for name, sizes in matrices.items():
        values = random.standard_normal(sizes, np.float32) / sizes[1] ** 0.5
        writer.add_tensor(f"{name}.weight", gguf.quants.quantize(values, kind), raw_dtype=kind)
    for name in gains:
        writer.add_tensor(f"{name}.weight", np.ones(shape.hidden, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def torch_step(shape: DecoderShape, length: int, device: str) -> Callable[[Any, Any], Any]:
    """From a token and its position to logits, in float16, with a static cache of that length."""
    import torch
    from torch.nn import functional

    def weights(*sizes: int) -> Any:
        return torch.randn(sizes, dtype=torch.float16, device=device) / sizes[-1] ** 0.5

    def normalized(x: Any, gain: Any) -> Any:
        return functional.rms_norm(x, gain.shape, gain, 1e-5)

    hidden, depth, heads = shape.hidden, shape.depth, (shape.heads, *[shape.key_heads] * 2)
    embedding, last_gain = weights(shape.vocabulary, hidden), weights(hidden)
    cos, sin = weights(length, depth), weights(length, depth)
    sizes = [(hidden,), (sum(heads) * depth, hidden), (hidden, hidden), (hidden,)]
    sizes += [(2 * shape.inner, hidden), (hidden, shape.inner)]
    sizes += [(1, shape.key_heads, length, depth)] * 2
    blocks = [[weights(*each) for each in sizes] for _ in range(shape.layers)]

    def step(token: Any, position: Any) -> Any:
        x = embedding[token]
        visible = (torch.arange(length, device=device) <= position).view(1, 1, 1, -1)
        for gain, qkv, output, inner_gain, gate_up, down, keys, values in blocks:
            *turning, v = (normalized(x, gain) @ qkv.T).view(1, -1, 1, depth).split(heads, 1)
            halves = [(y, *y.chunk(2, -1)) for y in turning]
            q, k = (
                y * cos[position] + torch.cat([-b, a], -1) * sin[position] for y, a, b in halves
            )
            keys[:, :, position], values[:, :, position] = k, v
            y = functional.scaled_dot_product_attention(q, keys, values, visible, enable_gqa=True)
            x = x + y.reshape(1, hidden) @ output.T
            gate, up = (normalized(x, inner_gain) @ gate_up.T).chunk(2, -1)
            x = x + (functional.silu(gate) * up) @ down.T
        return normalized(x, last_gain) @ embedding.T

    return step
