"""Transcribe speech with Whisper, 30 seconds at a time.

pip install 'tokenizers>=1.0' 'optimum-onnx[onnxruntime]' librosa
optimum-cli export onnx -m openai/whisper-tiny whisper
python examples/transcribe.py whisper speech.wav
"""

import argparse
import json
from pathlib import Path

import librosa
import numpy as np
from tokenizers import Tokenizer

import backend_core as bc

RATE, WINDOW = 16000, 30 * 16000
CACHE = {"present.*": "past_key_values.*"}


def features(audio, bands):
    """Whisper's log-mel spectrogram of one window, as [1, bands, 3000]."""
    padded = np.pad(audio, (0, WINDOW - len(audio)))
    power = librosa.feature.melspectrogram(
        y=padded, sr=RATE, n_fft=400, hop_length=160, n_mels=bands, pad_mode="reflect"
    )
    levels = np.log10(np.maximum(power[None, :, :-1], 1e-10))
    return (np.maximum(levels, levels.max() - 8) + 4) / 4


def decode(decoder, encoded, prompt, config):
    """Yield the likeliest tokens. The first run also makes the keys and values of the audio."""
    decoder.state.reset()
    new = prompt
    for step in range(config["max_length"] - len(prompt)):
        inputs = {"input_ids": np.array([new]), "use_cache_branch": np.array([step > 0])}
        scores = decoder.run(inputs | {"encoder_hidden_states": encoded})["logits"][0, -1]
        scores[config["suppress_tokens"]] = -np.inf
        new = [int(scores.argmax())]
        if new == [config["eos_token_id"]]:
            return
        yield new[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="optimum's export of a multilingual Whisper")
    parser.add_argument("audio", type=Path)
    parser.add_argument("-l", "--language", default="en")
    parser.add_argument("-b", "--backend", action="append", help="may be given several times")
    arguments = parser.parse_args()

    folder = arguments.folder
    config = json.loads((folder / "generation_config.json").read_text())
    if (language := config["lang_to_id"].get(f"<|{arguments.language}|>")) is None:
        parser.error(f"the model does not know the language {arguments.language!r}")
    prompt = [config["decoder_start_token_id"], language, config["task_to_id"]["transcribe"]]
    prompt.append(config["no_timestamps_token_id"])
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    audio, _ = librosa.load(arguments.audio, sr=RATE)
    with (
        bc.load(folder / "encoder_model.onnx", arguments.backend) as encoder,
        bc.load(folder / "decoder_model_merged.onnx", arguments.backend, carry=CACHE) as decoder,
    ):
        bands = encoder.inputs["input_features"].shape[1]
        for start in range(0, len(audio), WINDOW):
            heard = encoder.run({"input_features": features(audio[start : start + WINDOW], bands)})
            tokens = decode(decoder, heard["last_hidden_state"], prompt, config)
            print(tokenizer.decode(list(tokens)).strip())


if __name__ == "__main__":
    main()
