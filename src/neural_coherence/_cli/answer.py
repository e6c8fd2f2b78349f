"""What a command prints."""

import json
from collections.abc import Mapping
from typing import Any

from neural_coherence._display.text import as_text


class Answer:
    """The results by target, then the files that were written for them."""

    def __init__(self, picks: Mapping[str, Any], names_targets: bool = False) -> None:
        """With `names_targets`, for results that do not name their own."""
        self.picks, self._names_targets = picks, names_targets and len(picks) > 1
        self._lines: list[tuple[str, str]] = []
        self._values: dict[str, object] = {}

    def add(self, key: str, text: str, value: object = None) -> None:
        """`value` stands for `text` in JSON."""
        self._lines.append((key.capitalize(), text))
        self._values[key] = value or text

    def print(self, as_json: bool) -> None:
        if as_json:
            results = {name: pick.to_dict() for name, pick in self.picks.items()}
            found = results.popitem()[1] if len(results) == 1 else {"targets": results}
            print(json.dumps(found | self._values))
        else:
            named = (([("Target", name * self._names_targets)], one) for name, one in self.picks.items())
            print(*(as_text([*name, *one.facts()]) for name, one in named), sep="\n\n")
            if self._lines:
                print(as_text(self._lines))
