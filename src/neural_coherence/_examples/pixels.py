"""Image files of every kind, to the upright 8-bit picture that a viewer would show."""

import warnings
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from neural_coherence._examples.listing import NoteLog, UnreadableError

MAX_PIXELS = 150_000_000
MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # by the number of channels

# HEIC is listed though Pillow needs a plugin for it: a phone's photos must not be passed over in silence.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif", ".heic", ".heif"),
)


def open_image(file: str | IO[bytes]) -> Image.Image:
    too_large = UnreadableError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:  # known from the header, before any decoding
                raise too_large
            image.load()
            return image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise UnreadableError("it is damaged, or in a format that Pillow cannot open") from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # each is some decoder's "damaged"
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error


class PixelScale:
    """Black and white for float and 32-bit images, which do not state them: one pair for all images."""

    def __init__(self) -> None:
        self._low = self._high = 0.0
        self._used: set[tuple[float, float]] = set()
        self._is_fixed = False

    def fix(self) -> bool:
        """Keep the scale that holds all images so far. False if some of them were read at another."""
        self._is_fixed = True
        return len(self._used) < 2

    def including(self, low: float, high: float) -> tuple[float, float]:
        if not (self._is_fixed and self._used):
            self._low, self._high = min(self._low, low), max(self._high, high)
        low, high = self._low, self._high
        # Resampling overshoots a little. A usual white that leaves only a few grey levels is not theirs.
        usual = (top for top in (1, 255, 65535) if low >= -high / 10 and top / 64 < high <= top * 1.1)
        ends = next(((0.0, float(top)) for top in usual), (low, high if high > low else low + 1))
        self._used.add(ends)
        return ends


def to_eight_bits(image: Image.Image, mode: str | None, scale: PixelScale, notes: NoteLog) -> Image.Image:
    """An upright copy in `mode`; with no mode, grey stays grey and all else becomes RGB."""
    image = ImageOps.exif_transpose(image)
    mode = mode or ("L" if Image.getmodebase(image.mode) == "L" else "RGB")
    if image.mode.startswith(("I", "F")):
        image = _rescaled(image, scale, notes)
    if image.has_transparency_data and mode != "RGBA":
        # Dropping the alpha would bare what lies under it: black, for a drawing in black ink.
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema() != (255, 255):
            notes.count("Transparency was laid on white")
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode)


def _rescaled(image: Image.Image, scale: PixelScale, notes: NoteLog) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns 16-bit images white and float ones black."""
    values = np.asarray(image, dtype=np.float32)
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise UnreadableError("it holds NaN or infinite values")
    black, white = (0, 65535) if image.mode.startswith("I;16") else scale.including(low, high)
    notes.count(f"Pixels were scaled from {black:g}..{white:g} to 8 bits")
    return Image.fromarray((((values - black) / (white - black)).clip(0, 1) * 255).round().astype(np.uint8))
