"""The example that times a transcript's words, with a model that spells out what was said."""

import string
import sys

import numpy as np
import pytest

from examples import align_transcript

from .support.numerics import assert_same_bits

VOCABULARY = {token: number for number, token in enumerate(["<pad>", "|", "'", *string.ascii_uppercase])}
SAID = (
    "welcome to the show. the old tower stood there. in nineteen ninety nine and more it fell. "
    "well then we went to woodge by train. mister brown's cafe didn't open"
)
WRITTEN = [
    "Welcome to the show.",
    "The old tower stood there.",
    "In 1999, $25 & more it fell.",
    "Well\N{EM DASH}then we went to Łódź by train.",
    "Mr. Brown\N{RIGHT SINGLE QUOTATION MARK}s café didn't open",
]
UNSPOKEN = "Purple elephants rarely discuss copper. A committee was formed!"


def logits_for(said):
    """Each letter takes three frames, and there is a pause around each sentence."""
    frames = "".join(f"{c}.." for c in f"..{said}. ".upper().replace(". ", "|..").replace(" ", "|"))
    return 9 * np.eye(len(VOCABULARY))[[VOCABULARY.get(token, 0) for token in frames]]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """From the transcript's bytes to a (start, end, confidence, word) for each printed row."""
    path = tmp_path / "transcript.txt"
    monkeypatch.setattr(align_transcript, "read_audio", lambda path: None)
    monkeypatch.setattr(align_transcript, "load_model", lambda name: (None, VOCABULARY, 0, 1))
    monkeypatch.setattr(align_transcript, "logits_of", lambda samples, model: logits_for(SAID))
    monkeypatch.setattr(sys, "argv", ["align_transcript.py", "speech.wav", str(path)])

    def rows(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        align_transcript.main()
        return [tuple(line.split()) for line in capsys.readouterr().out.splitlines()[1:]]

    return rows


def test_it_times_words():
    vocabulary = {token: number for number, token in enumerate(["<pad>", "|", *"ACEFLT'"])}
    spelling = align_transcript.spell("All -- caf\N{LATIN SMALL LETTER E WITH ACUTE}!", vocabulary, 1)
    logits = 9 * np.eye(9)[[vocabulary.get(token, 0) for token in "..AAL.L..|...CAFEE|."]]
    timed = align_transcript.time_words(logits, *spelling, 0)
    assert [(word[:3], start, end) for word, start, end, _ in timed] == [
        ("All", 0.04, 0.14),
        ("caf", 0.26, 0.36),
    ]
    assert all(0.99 < confidence < 1 for *_, confidence in timed)
    with pytest.raises(ValueError, match="does not fit"):
        align_transcript.time_words(logits[:8], *spelling, 0)


def test_words_that_the_model_cannot_spell_keep_their_place(run):
    rows, spoken = run(" ".join(WRITTEN)), {row[3]: row for row in run(SAID)}
    assert [row[3] for row in rows] == " ".join(WRITTEN).replace("\N{EM DASH}", "\N{EM DASH} ").split()
    written = {row[3]: row for row in rows}
    for word, said in {"In": "in", "more": "more", "then": "then", "by": "by", "café": "cafe"}.items():
        assert written[word][:3] == spoken[said][:3]
    for word in ("1999,", "$25", "&"):
        assert written[word][:3] == (spoken["nineteen"][0], f"{float(spoken['and'][1]) + 0.06:.2f}", "-")
    assert (written["Łódź"][0], written["Łódź"][2]) == (spoken["woodge"][0], "-")
    assert written["Mr."][1] == spoken["mister"][1]
    assert run(" ".join(WRITTEN).replace("Łódź", "Лодзь"))[-8][:3] == written["Łódź"][:3]


@pytest.mark.parametrize("kept", [[1, 2, 3, 4], [0, 1, 3], [0, 4], [3]], ids=str)
def test_speech_that_is_left_out_moves_nothing(run, kept):
    rows = run(" ".join(WRITTEN[i] for i in kept))
    assert set(rows) < set(run(" ".join(WRITTEN)))


@pytest.mark.parametrize("place", range(len(WRITTEN) + 1))
@pytest.mark.parametrize("times", [1, 12])
def test_sentences_that_nobody_said_move_nothing(run, place, times):
    rows = run("\n".join([*WRITTEN[:place], *[UNSPOKEN] * times, *WRITTEN[place:]]))
    assert [row[3] for row in rows if row[:3] == ("-",) * 3] == UNSPOKEN.split() * times
    assert [row for row in rows if row[0] != "-"] == run("\n".join(WRITTEN))


def test_a_byte_order_mark_and_windows_lines_change_nothing(run):
    assert run("\r\n".join(WRITTEN).encode("utf-8-sig")) == run("\n".join(WRITTEN))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Это Москва", "no letter that the model knows"),
        ("1999 '25", "no letter that the model knows"),
        ("", "no letter that the model knows"),
        (UNSPOKEN, "does not fit"),
        ("café".encode("utf-16"), "must be saved as UTF-8"),
        ("café".encode("cp1252"), "must be saved as UTF-8"),
    ],
    ids=["Cyrillic", "digits", "empty", "unspoken", "UTF-16", "Windows"],
)
def test_errors_name_their_cause(run, text, message, capsys):
    with pytest.raises(SystemExit):
        run(text)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("frames", [1, 1000, 1001, 2345])
def test_it_joins_its_chunks(frames):
    hop, field = align_transcript.HOP, align_transcript.FIELD

    def model(samples):
        return np.lib.stride_tricks.sliding_window_view(samples, field)[::hop, :1]

    logits = align_transcript.logits_of(np.arange((frames - 1) * hop + field + 7), model)
    assert_same_bits(logits[:, 0], np.arange(frames) * hop)
