"""Which weights a training keeps within its budget, and what it says when that cost the pick."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from neural_coherence._errors import CoherenceError
from neural_coherence._results.entries import Entry, Header
from neural_coherence._results.notes import Kind, Note
from neural_coherence._settings import AnyPath
from neural_coherence._training.folder import RecordingFolder
from neural_coherence._training.history import History, Record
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
        self._recording: RecordingFolder | None = None
        self._kept: dict[int, str] = {}  # paths, by step
        self._said: str | None = None
        if "://" in str(folder):
            raise CoherenceError(f"Cannot write to {folder}. Pass a local folder=.")
        if folder is not None:
            suffix = "" if self._weights and self._weights.is_adapter else ".safetensors"
            self._recording = ranks.share(RecordingFolder(Path(folder), suffix))
            ranks.lead(self._recording.check)

    def update(self, history: History, ranking: Sequence[int], header: Callable[[], Header]) -> None:
        """After a step was recorded. `ranking` lists the steps, best first."""
        if self._recording is None:
            return
        state = self._weights.gather() if self._weights else {}
        write = partial(self._write, self._recording, history, ranking, header, state)
        self._recording, self._kept = self._ranks.lead(write)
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
        recording = self._recording
        place = recording and {"folder": str(recording.folder), "training": recording.training}
        return {"place": place, **history.state(recording.stored if recording else ())}

    def resume(self, state: Mapping[str, Any]) -> History:
        """Deletes nothing: what came after the saved step goes only once a step is recorded again."""
        history, self._recording, self._kept = self._ranks.lead(partial(self._find, state))
        if lost := len(state["records"]) - len(history.records):
            where = state["place"]["folder"]
            self._ranks.warn(f"Resuming without {lost} recorded steps: they are no longer in {where}.")
        return history

    def _write(
        self,
        recording: RecordingFolder,
        history: History,
        ranking: Sequence[int],
        header: Callable[[], Header],
        state: Mapping[str, Tensor],
    ) -> tuple[RecordingFolder, dict[int, str]]:
        """In an order in which a kill leaves whole weights at every path that the result names."""
        records, newest = history.records, history.records[-1]

        def wanted(*coming: int) -> list[Record]:
            return _by_priority(records, ranking, {*recording.kept(records), *coming})[: self._capacity]

        with self._ranks.forgiving(f"The weights of step {newest.step} are not kept"):
            if self._weights and newest in wanted(newest.step):
                recording.add(newest, partial(self._weights.write, state))
        aside = None
        with self._ranks.forgiving(f"Step {newest.step} is not stored yet"):
            self._kept = recording.kept(wanted() if self._weights else records)
            aside = None if recording.stored else recording.claim()
            recording.store(*self.result(history, header()))
        with self._ranks.forgiving("Old weights are not deleted"):
            if self._weights:
                recording.prune(self._kept.values())
        if aside:
            self._ranks.warn(
                f"Another training used {recording.folder}. Its result is now {aside}, and its weights stay."
            )
        return recording, self._kept

    def _find(self, state: Mapping[str, Any]) -> tuple[History, RecordingFolder | None, dict[int, str]]:
        place, recording = state["place"], self._recording
        if place is None:
            return History.from_state(state, lambda keys: {}), recording, {}
        before = Path(place["folder"])
        if recording is None:
            raise CoherenceError(f"The saved state was recorded into {before}. Resume with folder= too.")
        recording.resume(place["training"], [record["key"] for record in state["records"]])
        history = History.from_state(state, partial(recording.readings, before=before))
        with self._ranks.forgiving(f"Some weights from {before} are not taken over"):
            recording.inherit(history.records, before)
        return history, recording, recording.kept(history.records)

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


def _by_priority(records: Sequence[Record], ranking: Sequence[int], available: set[int]) -> list[Record]:
    """Of the `available` steps, the best and the newest in turns, then the rest by rank."""
    by_step = {record.step: record for record in records if record.step in available}
    best = [step for step in ranking if step in available]
    newest = [record.step for record in records[::-1][:RECENT]]
    turns = chain.from_iterable(zip_longest(best, newest))
    return [by_step[step] for step in dict.fromkeys(turns) if step in by_step]
