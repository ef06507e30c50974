"""Print when each word of a transcript starts and ends in a recording of English speech.

    pip install ".[align]"
    python examples/align_transcript.py speech.wav transcript.txt

The first run downloads the model from Hugging Face. It knows letters only, so spell out numbers.
"""

import argparse
import math
import unicodedata
from pathlib import Path

import numpy as np

import numba_kernels as nk

MODEL = "facebook/wav2vec2-base-960h"
#: The model's samples a second, the samples from one frame to the next, and those that a frame sees.
RATE, HOP, FIELD = 16_000, 320, 400
#: Attention's cost is quadratic, so the model gets this many frames at once, and some context on each side.
CHUNK, CONTEXT = 1000, 100


def read_audio(path):
    """Mono samples at the model's rate, with mean 0 and variance 1."""
    import soundfile
    from scipy.signal import resample_poly

    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    common = math.gcd(RATE, rate)
    samples = resample_poly(samples.mean(1), RATE // common, rate // common)
    return (samples - samples.mean()) / (samples.std() + 1e-7)


def load_model(name):
    """(the function from samples to logits, each token's class, the blank, the class between words)"""
    import torch
    from transformers import Wav2Vec2CTCTokenizer, Wav2Vec2ForCTC

    model, tokenizer = Wav2Vec2ForCTC.from_pretrained(name).eval(), Wav2Vec2CTCTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def run(samples):
        return model(torch.from_numpy(samples)[None]).logits[0].numpy()

    vocabulary = tokenizer.get_vocab()
    return run, vocabulary, tokenizer.pad_token_id, vocabulary[tokenizer.word_delimiter_token]


def logits_of(samples, model):
    """The logits of every frame, from a chunk at a time."""
    frames, parts = (len(samples) - FIELD) // HOP + 1, []
    if frames < 1:
        raise ValueError("the recording is too short")
    for first in range(0, frames, CHUNK):
        start, stop = max(first - CONTEXT, 0), min(first + CHUNK + CONTEXT, frames)
        parts.append(model(samples[start * HOP : (stop - 1) * HOP + FIELD])[first - start :][:CHUNK])
    return np.concatenate(parts)


def spell(transcript, vocabulary, separator):
    """(the labels, and each word with its first and last label). Words with no known letter are left out."""
    labels, words = [], []
    for word in transcript.split():
        letters = unicodedata.normalize("NFKD", word.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")).upper()
        if own := [
            vocabulary[letter] for letter in letters if vocabulary.get(letter, separator) != separator
        ]:
            labels += [separator] * bool(labels)
            words.append((word, len(labels), len(labels) + len(own) - 1))
            labels += own
    return labels, words


def time_words(logits, labels, words, blank):
    """(word, start, end, confidence) for each word, in seconds and from 0 to 1."""
    alignment = nk.ctc_align(logits[None], [labels], [len(logits)], [len(labels)], blank=blank)
    if not np.isfinite(alignment.log_prob[0]):
        raise ValueError("the transcript does not fit the recording")
    seconds, scores = alignment.spans[0] * HOP / RATE, alignment.scores[0]
    return [
        (word, seconds[first, 0], seconds[last, 1], np.exp(scores[first : last + 1].mean()))
        for word, first, last in words
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("audio", type=Path, help="a WAV, FLAC, Ogg or MP3 file")
    parser.add_argument("transcript", type=Path, help="a text file")
    parser.add_argument("--model", default=MODEL, help="the name or folder of a wav2vec 2.0 CTC model")
    options = parser.parse_args()
    try:
        transcript, samples = options.transcript.read_text("utf-8"), read_audio(options.audio)
        model, vocabulary, blank, separator = load_model(options.model)
        timed = time_words(logits_of(samples, model), *spell(transcript, vocabulary, separator), blank)
    except ImportError as error:
        parser.error(f'{error}: run pip install ".[align]"')
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))
    print("   start      end  confidence  word")
    for word, start, end, confidence in timed:
        print(f"{start:8.2f} {end:8.2f} {confidence:11.2f}  {word}")


if __name__ == "__main__":
    main()
