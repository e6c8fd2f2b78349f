"""Audio files, to the mono samples that a feature extractor takes."""

import re
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from neural_coherence._errors import require
from neural_coherence._examples.listing import UnreadableError

MAX_SECONDS = 30  # of a clip: the cost of attention grows with the square of its length
MIN_SECONDS = 0.025  # one frame of a speech model

# libsndfile cannot decode the last row, but a phone's recordings must not be passed over in silence.
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph"),
    *(".m4a", ".aac", ".wma", ".amr"),
)
AUDIO_HEADER = re.compile(rb"(RIFF|RF64)....WAVE|fLaC|OggS|FORM|ID3|\xff[\xe0-\xfb]", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Audio:
    samples: np.ndarray  # mono float32, at most MAX_SECONDS of them
    rate: int
    seconds: float  # of the whole recording

    def resampled(self, rate: int) -> np.ndarray:
        samples: np.ndarray = require("soxr", "audio").resample(self.samples, self.rate, rate)
        return samples


def open_audio(file: str | IO[bytes]) -> Audio:
    """Only the part that is used is decoded."""
    soundfile = require("soundfile", "audio")
    try:
        with soundfile.SoundFile(file) as sound:
            rate = sound.samplerate
            frames = sound.read(MAX_SECONDS * rate + 1, dtype="float32", always_2d=True)
            # The length in the header of an MP3 may be an estimate, so it counts only past what was read.
            length = max(sound.frames, len(frames)) if len(frames) > MAX_SECONDS * rate else len(frames)
    except soundfile.SoundFileError as error:
        raise UnreadableError("it is damaged, or is not WAV, FLAC, Ogg or MP3 audio") from error
    return _clip(frames.mean(1), rate, length)


def audio_of(array: Any, rate: int) -> Audio:
    """From decoded samples, with any channels along the shorter axis."""
    samples = np.atleast_2d(array)
    if samples.dtype.kind != "f" or samples.ndim > 2 or rate < 1:
        raise UnreadableError("it needs float samples from -1 to 1, and a positive sampling rate")
    mono = samples.mean(int(np.argmin(samples.shape)), dtype=np.float32) if samples.size else samples[:0]
    return _clip(mono, int(rate), len(mono))


def _clip(samples: np.ndarray, rate: int, length: int) -> Audio:
    if length < MIN_SECONDS * rate:
        raise UnreadableError(f"it is shorter than {1000 * MIN_SECONDS:g} ms")
    return Audio(samples[: MAX_SECONDS * rate], rate, length / rate)
