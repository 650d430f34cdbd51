"""Find the sentence that is nearest in meaning to a query, with MiniLM from the Hugging Face Hub.

pip install 'backend-core[hub]' 'tokenizers>=1.0'
python examples/sentence_search.py "What should I cook tonight?"
"""

import argparse
from collections import Counter

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import backend_core as bc

REPO = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The train to the coast leaves from the second platform.",
    "Fry the onions slowly, then add the rice and the stock.",
    "A kitten is asleep on the windowsill.",
    "Shares fell after the bank raised interest rates.",
    "Heavy rain and strong wind are expected tomorrow.",
    "The goalkeeper saved a penalty in the last minute.",
]


def embed(model, tokenizer, sentences):
    """A unit vector for each sentence: the mean over its tokens."""
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(sentences, padding=None)]
    longest = max(map(len, tokens))
    ids = np.array([row + [0] * (longest - len(row)) for row in tokens], np.int64)
    mask = (ids != 0).astype(np.int64)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    totals = (model.run(inputs)["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("query", nargs="?", default="What should I cook tonight?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("-b", "--backend", action="append", help="may be given several times")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json")).compile()
    with bc.load(f"hf://{REPO}/onnx/model.onnx", arguments.backend) as model:
        # The two calls differ in batch size and length. Each gets a plan; they share the weights.
        candidates = embed(model, tokenizer, arguments.sentences)
        (query,) = embed(model, tokenizer, [arguments.query])
        layers = Counter(row.backend for row in model.placement)

    for score, sentence in sorted(zip(candidates @ query, arguments.sentences, strict=True))[::-1]:
        print(f"{score:6.3f}  {sentence}")
    print("Layers:", ", ".join(f"{count} on {backend}" for backend, count in layers.items()))


if __name__ == "__main__":
    main()
