"""Chapters to HTML. Everything is inside the file, and nothing in it can run."""

import base64
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL.Image import Image

from neural_coherence._display.text import counted, one_line
from neural_coherence._report import canvas
from neural_coherence._report.content import Chapter, Plot
from neural_coherence._report.destination import opening
from neural_coherence._results.trajectories import TARGET

if TYPE_CHECKING:
    from neural_coherence._report.preview import Gallery

DRAWN_TARGETS = 4  # any further one gets its first screen only, which bounds the page's size
FONTS = "-apple-system, BlinkMacSystemFont, Segoe UI, Roboto, Arial, sans-serif"  # of text and plots alike
LOSSLESS_SIDE = 64  # pixels


@dataclass(frozen=True)
class Picture:
    address: str
    description: str
    width: int
    height: int


def render(chapters: Sequence[Chapter], galleries: Mapping[str, "Gallery"], run: str | None) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: (
            one_line(value) if isinstance(value, str) and not isinstance(value, Markup) else value
        ),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(drawn=_drawn, thumbnail=_thumbnail, counted=counted)
    environment.tests["plot"] = lambda part: isinstance(part, Plot)
    with canvas.styled():
        return environment.get_template("page.html").render(
            opening=Markup(opening(run)),
            fonts=FONTS,
            chapters=chapters,
            galleries=galleries,
            drawn_targets=DRAWN_TARGETS,
            unnamed=TARGET,
            version=version("neural-coherence"),
        )


def _drawn(plot: Plot) -> Picture:
    """As an image, in which a browser runs and fetches nothing whatever the labels say."""
    figure = plot.draw()
    svg = canvas.as_svg(figure)
    svg = re.sub(r"\s*\n\s*", " ", svg[svg.index("<svg") :])
    svg = re.sub(
        r'<path d="[^"]*"', lambda path: re.sub(r"(\.\d\d)\d+", r"\1", path[0]), svg
    )  # 0.01 pt will do
    svg = svg.replace("</style>", f"text{{font-family:{FONTS}!important}}</style>", 1)
    width, height = (round(100 * inches) for inches in figure.get_size_inches())
    return Picture(
        _address("svg+xml", svg.encode()), figure.get_suptitle().replace(r"\$", "$"), width, height
    )


def _thumbnail(image: Image) -> str:
    file, kind = io.BytesIO(), "png" if max(image.size) <= LOSSLESS_SIDE else "jpeg"
    image.save(file, kind, quality=80)
    return _address(kind, file.getvalue())


def _address(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
