"""Runs to report on, and a reader for the page."""

import base64
import io
import re
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
from core.small import network, rows
from PIL import Image

import neural_coherence as nc
from neural_coherence._report import page

AWKWARD = [
    "\"'></p><script>window.ran = 1</script><img src=x onerror=window.ran=1>",
    r"_first $a_b$ \frac{",
    "卷积层",
    "W" * 300,
    "one\nPick       two\x1b[2J\udc80",
    "=1+1",
]


def moments_run(count=8, width=3, seed=0, **options) -> nc.Trajectories:
    generator = np.random.default_rng(seed)
    source, target = generator.normal(size=(2, count, width, 4))
    for values in (source, target):
        values[..., 2] = np.exp(values[..., 2])
        values[..., 1] = values[..., 2] * generator.random((count, width))
    scores = 0.8 + 0.02 * generator.random(count)
    given = {
        "steps": 10 * np.arange(1, count + 1),
        "source": source,
        "target": target,
        "source_score": scores,
    }
    return nc.Trajectories.from_moments(**given | options)


def awkward_run() -> nc.Trajectories:
    run = moments_run(6, 6, layers=AWKWARD, paths=[f"{AWKWARD[0]}{AWKWARD[3]}{name}" for name in AWKWARD])
    header = replace(run.header, metric=AWKWARD[1], notes=AWKWARD, skipped=AWKWARD, left_out=AWKWARD)
    return replace(run, header=header, target_domains={AWKWARD[0]: run.target_domain})


def classifier_run(examples=5, **options) -> nc.Trajectories:
    """Six states of a real network."""
    model = network()
    targets = {} if "targets" in options else {"target": rows(examples, seed=1) + 1}
    recorder = nc.Recorder(model, source=rows(12), **targets, **options)
    for step in range(6):
        model.load_state_dict(network(step).state_dict())
        recorder.record(step, 0.8 + 0.001 * step, path=f"epoch-{step}.pt")
    return recorder.trajectories


class Page(HTMLParser):
    def __init__(self, path: Path | str) -> None:
        super().__init__()
        self.tags, self.figures, self.thumbnails, self._words = [], {}, [], []
        self.feed(Path(path).read_text())
        self.text = re.sub(r"\s+", " ", " ".join(self._words))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        attributes = dict(attributes)
        if tag == "figure":
            self._figure = attributes["data-name"]
        if tag == "img":
            kind, _, content = attributes["src"].partition(";base64,")
            if kind == "data:image/svg+xml":
                self.figures[self._figure] = base64.b64decode(content)
            else:
                self.thumbnails.append(np.array(Image.open(io.BytesIO(base64.b64decode(content)))))

    def handle_data(self, text):
        if self.tags[-1:] != ["style"]:
            self._words.append(text)

    def labels(self, figure: str) -> list[str]:
        return [one.text for one in ElementTree.fromstring(self.figures[figure]).findall(".//{*}text")]


def drawn(result, **options) -> Page:
    return Page(nc.report(result, "report.html", **options))


def undrawn():
    """For tests of a page's words, since drawing is most of its cost."""
    return patch.object(page, "_drawn", lambda plot: page.Picture("data:image/svg+xml;base64,", "", 1, 1))


def worded(result, **options) -> Page:
    with undrawn():
        return drawn(result, **options)
