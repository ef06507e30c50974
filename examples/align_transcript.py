"""Print when each word of a transcript starts and ends in a recording of English speech.

    pip install ".[align]"
    python examples/align_transcript.py speech.wav transcript.txt

The transcript may leave out speech between its sentences or lines, and may hold some that nobody said, whose
words get no times. Words that the model cannot spell, such as numbers, get the time between their neighbours
and no confidence. The first run downloads the model from Hugging Face.
"""

import argparse
import math
import re
import sys
import unicodedata
from pathlib import Path

import numpy as np

import numba_kernels as nk

MODEL = "facebook/wav2vec2-base-960h"
#: The model's samples a second, the samples from one frame to the next, and those that a frame sees.
RATE, HOP, FIELD = 16_000, 320, 400
#: Attention's cost is quadratic, so the model gets this many frames at once, and some context on each side.
CHUNK, CONTEXT = 1000, 100
#: The label that matches any speech. It must be no class.
WILDCARD = -2
#: Fewer labels than this between two wildcards can match almost anywhere.
ANCHOR = 6
#: A full stop after fewer words is likely that of "Mr." or "1.".
SHORTEST_SENTENCE = 3
#: Unicode counts these as punctuation, but they are read aloud.
SPOKEN_MARKS = "#%&@\N{SECTION SIGN}"
SENTENCE_END = re.compile(r"""[.!?\N{HORIZONTAL ELLIPSIS}]\W*$""")
#: A word ends at a space, or after a dash that is no hyphen.
WORD_END = re.compile(r"\s+|(?:(?<=\N{EM DASH})|(?<=\N{EN DASH})|(?<=--))(?=\w)")


def read_transcript(path):
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} must be saved as UTF-8: {error}") from None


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


def is_spoken(character):
    return unicodedata.category(character)[0] in "LNS" or character in SPOKEN_MARKS


def sentences_of(transcript):
    """The words of each sentence, which also ends with its line. Punctuation on its own is no word."""
    sentences = []
    for line in transcript.splitlines():
        sentences.append([])
        for word in WORD_END.split(line):
            if any(map(is_spoken, word)):
                sentences[-1].append(word)
            if SENTENCE_END.search(word) and len(sentences[-1]) >= SHORTEST_SENTENCE:
                sentences.append([])
    return [sentence for sentence in sentences if sentence]


def letters_of(text):
    """Capitals without accents, with a space for a hyphen or any other punctuation but an apostrophe."""
    text = unicodedata.normalize("NFKD", re.sub("[\N{RIGHT SINGLE QUOTATION MARK}`\xb4]", "'", text)).upper()
    kept = (c for c in text if unicodedata.category(c) not in ("Mn", "Cf"))
    return "".join(c if is_spoken(c) or c == "'" else " " for c in kept)


def spell_word(word, vocabulary, separator):
    parts = [part.strip("'") for part in letters_of(word).split()]
    if not any(parts) or any(vocabulary.get(letter, separator) == separator for letter in "".join(parts)):
        return [WILDCARD]
    return [vocabulary.get(letter, separator) for letter in " ".join(filter(None, parts))]


def spell_sentence(sentence, vocabulary, separator):
    """(the labels, and each word with its first and last label). Wildcards in a row share one label."""
    labels, words = [], []
    for word in sentence:
        own = spell_word(word, vocabulary, separator)
        if own != [WILDCARD] or labels[-1:] != own:
            labels += own
        words.append((word, len(labels) - len(own), len(labels) - 1))
        labels += [separator] * (own != [WILDCARD])
    return labels, words


def spell(transcript, vocabulary, separator):
    """(the labels, each one's group, and each word with its first and last label).

    A sentence is an optional group. A wildcard that starts each group, and one at the end, takes the speech
    that was left out, unless a word's own wildcard is near enough to do that.
    """
    if not any(letter.isalpha() and letter in vocabulary for letter in letters_of(transcript)):
        raise ValueError("the transcript has no letter that the model knows")
    labels, groups, words, before = [], [], [], []
    spelled = [spell_sentence(sentence, vocabulary, separator) for sentence in sentences_of(transcript)]
    for group, (own, own_words) in enumerate([*spelled, ([], [])], 1):
        labels += [WILDCARD] * (WILDCARD not in before[-ANCHOR:] + own[:ANCHOR])
        words += [(word, len(labels) + first, len(labels) + last) for word, first, last in own_words]
        labels += own
        groups += [group if own else 0] * (len(labels) - len(groups))
        before = own
    return labels, groups, words


def align(logits, labels, groups, blank):
    """A skip takes a frame, so many in a row crowd their neighbours. Those are joined for a second try."""
    batch = logits[None], [labels], [len(logits)], [len(labels)]
    alignment = nk.ctc_align(*batch, blank=blank, wildcard=WILDCARD, optional=[groups])
    skipped = set(np.compress(alignment.spans[0, :, 0] < 0, groups).tolist())
    joined = list(range(max(groups) + 1))
    for group in sorted(skipped):
        # The two at each end of a run may have been crowded out, so they stay apart.
        if skipped.issuperset(range(group - 3, group + 3)):
            joined[group] = joined[group - 1]
    if len(set(joined)) == len(joined):
        return alignment
    return nk.ctc_align(*batch, blank=blank, wildcard=WILDCARD, optional=[np.take(joined, groups)])


def time_words(logits, labels, groups, words, blank):
    """(word, start, end, confidence) for each word, in seconds and from 0 to 1. NaN stands for none."""
    alignment = align(logits, labels, groups, blank)
    if (alignment.spans[0, [first for _, first, _ in words]] < 0).all():
        raise ValueError("the transcript does not fit the recording")
    seconds = np.where(alignment.spans[0] < 0, np.nan, alignment.spans[0] * HOP / RATE)
    scores = np.where(np.equal(labels, WILDCARD), np.nan, alignment.scores[0])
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
        transcript, samples = read_transcript(options.transcript), read_audio(options.audio)
        model, vocabulary, blank, separator = load_model(options.model)
        spelling = spell(transcript, vocabulary, separator)
        timed = time_words(logits_of(samples, model), *spelling, blank)
    except ImportError as error:
        parser.error(f'{error}: run pip install ".[align]"')
    except (OSError, RuntimeError, ValueError) as error:
        parser.error(str(error))
    print("   start      end  confidence  word")
    for word, *numbers in timed:
        start, end, confidence = ("-" if math.isnan(number) else f"{number:.2f}" for number in numbers)
        print(f"{start:>8} {end:>8} {confidence:>11}  {word}")


if __name__ == "__main__":
    sys.stdout.reconfigure(encoding="utf-8")  # a pipe may default to one that lacks some of the words
    main()
