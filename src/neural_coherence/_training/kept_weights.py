"""Which weights a training keeps within its budget, and what it says when that cost the pick."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._files import drafted
from neural_coherence._results.entries import Entry, Header
from neural_coherence._results.notes import Kind, Note
from neural_coherence._settings import AnyPath
from neural_coherence._training.folder import RecordingFolder
from neural_coherence._training.history import History
from neural_coherence._training.live_weights import LiveWeights
from neural_coherence._training.ranks import Ranks

RECENT = 3  # a rule that smooths may still turn to one of the newest steps
UNITS = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}


class KeptWeights:
    """Every rank makes the same calls and knows what is kept; only the leader touches the disk."""

    def __init__(self, model: nn.Module, folder: AnyPath | None, keep: int | str, ranks: Ranks) -> None:
        self._ranks, self._budget = ranks, keep
        self._weights = None if folder is None or keep == 0 else LiveWeights(model, ranks)
        self._capacity = _capacity(keep, self._weights.size) if self._weights else 0
        self._folder: RecordingFolder | None = None
        self._kept: dict[int, str] = {}  # paths, by step
        self._said: str | None = None
        if "://" in str(folder):
            raise CoherenceError(f"Cannot write to {folder}. Pass a local folder=.")
        if folder is not None:
            suffix = "" if self._weights and self._weights.is_adapter else ".safetensors"
            self._folder = ranks.share(RecordingFolder(Path(folder), suffix))
            ranks.lead(self._folder.check)

    def update(self, history: History, ranking: Sequence[int], header: Header) -> None:
        """After a step was recorded. `ranking` lists the steps, best first."""
        if (folder := self._folder) is None:
            return
        state = self._weights.gather() if self._weights else {}
        self._folder, self._kept = self._ranks.lead(
            lambda: self._write(folder, history, ranking, header, state)
        )
        if (missed := self._missed(ranking[0])) and missed != self._said:
            self._ranks.warn(missed)
        self._said = missed

    def result(self, history: History, header: Header) -> tuple[Header, list[Entry]]:
        """With the paths of the kept weights, and a note if the pick's are not among them."""
        if missed := self._missed(history.picks[-1]):
            header = replace(header, notes=(*header.notes, Note(Kind.NOT_KEPT, missed)))
        return header, history.entries(self._kept)

    def restore(self, ranking: Sequence[int]) -> int:
        step = next((step for step in ranking if step in self._kept), None)
        if self._weights is None or step is None:
            raise CoherenceError("No weights were kept. Record with folder=, and a keep above 0.")
        if missed := self._missed(ranking[0]):
            self._ranks.warn(f"{missed} Restoring step {step}, the best that was kept.")
        self._weights.load(self._kept[step])
        return step

    def state(self, history: History) -> dict[str, Any]:
        folder = self._folder
        place = folder and {"folder": str(folder.path), "training": folder.training}
        return {"place": place, **history.state(folder.stored if folder else ())}

    def resume(self, state: Mapping[str, Any]) -> History:
        """Deletes nothing: what came after the saved step goes only once a step is recorded again."""
        history, self._folder, self._kept = self._ranks.lead(lambda: self._find(state))
        return history

    def _write(
        self,
        folder: RecordingFolder,
        history: History,
        ranking: Sequence[int],
        header: Header,
        state: Mapping[str, Tensor],
    ) -> tuple[RecordingFolder, dict[int, str]]:
        """In an order in which a kill leaves whole weights at every path that the result names."""
        records, newest = history.records, history.records[-1]

        def wanted(available: Collection[int]) -> list[int]:
            """The best and the newest in turns, then the rest by rank."""
            best = [step for step in ranking if step in available]
            turns = chain.from_iterable(zip_longest(best, (one.step for one in records[::-1][:RECENT])))
            return [step for step in dict.fromkeys(turns) if step in available][: self._capacity]

        with self._ranks.forgiving(f"The weights of step {newest.step} are not kept"):
            if self._weights and newest.step in wanted({*folder.kept(records), newest.step}):
                # The same reading need not mean the same weights, so these are always written afresh.
                with drafted(folder.weights_of(newest), replace=True) as draft:
                    self._weights.write(state, draft)
        aside = None
        with self._ranks.forgiving(f"Step {newest.step} is not stored yet"):
            present = folder.kept(records)
            self._kept = {step: present[step] for step in wanted(present)} if self._weights else present
            aside = None if folder.stored else folder.claim()
            folder.store(*self.result(history, header))
        with self._ranks.forgiving("Old weights are not deleted"):
            if self._weights:
                folder.prune(self._kept.values())
        if aside:
            self._ranks.warn(
                f"Another training used {folder.path}. Its result is now {aside}, and its weights stay."
            )
        return folder, self._kept

    def _find(self, state: Mapping[str, Any]) -> tuple[History, RecordingFolder | None, dict[int, str]]:
        place, folder = state["place"], self._folder
        if place is None:
            return History.from_state(state, {}), folder, {}
        before, keys = Path(place["folder"]), {record["key"] for record in state["records"]}
        if folder is None:
            raise CoherenceError(f"The saved state was recorded into {before}. Resume with folder= too.")
        folder.resume(place["training"], keys)
        history = History.from_state(state, folder.readings(keys - state["readings"].keys(), before))
        with self._ranks.forgiving(f"Some weights from {before} are not taken over"):
            folder.inherit(history.records, before)
        if lost := len(state["records"]) - len(history.records):
            self._ranks.warn(f"Resuming without {lost} recorded steps: they are no longer in {before}.")
        return history, folder, folder.kept(history.records)

    def _missed(self, pick: int) -> str | None:
        if self._weights is None or pick in self._kept:
            return None
        return f"The pick is step {pick}, but its weights were not kept. The budget is keep={self._budget!r}."


def _capacity(keep: int | str, size: int) -> int:
    """How many checkpoints of `size` bytes to keep."""
    if type(keep) is int and keep > 0:
        return keep
    budget = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]b)", str(keep).lower())
    if budget is None:
        raise CoherenceError(f"keep must be a number of checkpoints or a size such as '20GB', not {keep!r}.")
    if count := int(float(budget[1]) * UNITS[budget[2]] // size):
        return max(count - 1, 1)  # with room for the one being written
    raise CoherenceError(f"keep={keep!r} is too small: one checkpoint takes {size:,} bytes.")
