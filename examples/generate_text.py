"""Answer a question with SmolLM2, a token at a time.

pip install 'tokenizers>=1.0' 'optimum-onnx[onnxruntime]'
optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct smollm2
python examples/generate_text.py smollm2 "What is the capital of France?"

A folder from onnxruntime-genai's model builder, in 4 bits, works too.
"""

import argparse
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import backend_core as bc

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CARRY = {"present.*": "past_key_values.*"}
"""The key-value cache stays on the device, as the model's state."""


def generate(model, prompt, limit, end, state=None):
    """Yield the likeliest next token, until that is `end`."""
    new, total = prompt, 0
    for _ in range(limit):
        total += len(new)
        inputs = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
        if "position_ids" in model.inputs:
            inputs["position_ids"] = np.arange(total - len(new), total)[None]
        new = [int(model.run(inputs, state=state)["logits"][0, -1].argmax())]
        if new == [end]:
            return
        yield new[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds model.onnx and tokenizer.json")
    parser.add_argument("question")
    parser.add_argument("-n", "--tokens", type=int, default=200, help="the most to generate")
    parser.add_argument("-b", "--backend", action="append", help="may be given several times")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json")).compile()
    prompt = tokenizer.encode(CHAT.format(arguments.question)).ids
    (end,), text = tokenizer.encode("<|im_end|>").ids, DecodeStream(tokenizer)
    with bc.load(arguments.folder / "model.onnx", arguments.backend, carry=CARRY) as model:
        for token in generate(model, prompt, arguments.tokens, end):
            print(text.step(token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
