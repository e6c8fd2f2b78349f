"""Follow a training as it runs: measure, pick, and keep the weights that the pick may need."""

import json
import operator
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Literal, SupportsFloat

from torch import nn

from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._examples.sets import named_targets
from neural_coherence._models.by_name import BuiltModel
from neural_coherence._models.calling import unwrapped
from neural_coherence._probe.measurement import Measurement, too_few_to_compare
from neural_coherence._probe.setup_check import check_setup
from neural_coherence._results.diagnosis import as_arrays
from neural_coherence._results.entries import Arrays, Entry, Header
from neural_coherence._results.metric_names import is_accuracy
from neural_coherence._results.stamps import digest
from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.rule import Head, rule_named
from neural_coherence._rules.select import select_checkpoint
from neural_coherence._settings import AnyPath, ProbeSettings
from neural_coherence._shift.alignment import Alignment, align_measured
from neural_coherence._shift.diagnosing import diagnose_measured
from neural_coherence._shift.reference import UntestableError
from neural_coherence._training.history import History, waited
from neural_coherence._training.kept_weights import KeptWeights
from neural_coherence._training.ranks import Ranks
from neural_coherence._training.source_score import SourceScore, as_numbers

DEFAULT_PATIENCE = 6  # what "auto" means; benchmarks/checkpoints/stopping.py measures the trade


class Recorder:
    """Follows a training, and knows after each recorded step which one to ship.

    Training goes exactly as it would without it. A wrong set-up raises here; what fails later warns.

    Args:
        model: The network whose weights will ship: with an EMA, the averaged copy. It may be compiled,
            or under DDP or FSDP2.
        folder: Where to store the result and the weights that may be picked. None keeps nothing on disk.
        keep: The budget for those weights: a number of checkpoints, or a size such as "20GB".
        patience: `should_stop` turns true once the pick has not moved later for this many records.
            "auto" takes the benchmark's default, and None never stops.
        method: The rule, as for `select_checkpoint`; so is `head`. Of several targets, the first decides.
        metric: Which one is the source score, where `record` is given several.
        higher_is_better: By default told from the metric's name, and true for a bare number.
        distributed: With a folder or a patience, every rank makes the same calls and rank 0 writes.
            Pass False to record on one rank alone.
        **options: `source` and `target`, and the fields of `ProbeSettings`.

    Raises:
        CoherenceError: The examples, the rule, the folder or the budget cannot be used.

    Example:
        >>> recorder = nc.Recorder(model, source=validation, target=five_images, folder="runs/exp2/coherence")
        >>> recorder.record(epoch, source_score=accuracy)  # after each validation
        >>> recorder.restore()
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        folder: AnyPath | None = None,
        keep: int | str = 8,
        patience: int | Literal["auto"] | None = None,
        method: str = "auto",
        head: Head = "reuse",
        metric: str | None = None,
        higher_is_better: bool | None = None,
        distributed: bool = True,
        **options: Any,
    ) -> None:
        rule_named(method, RULES, head)
        source = options.pop("source", None)
        targets = named_targets(options.pop("target", None), options.pop("targets", None))
        settings, model = ProbeSettings.of(options), unwrapped(model)
        if patience not in (None, "auto") and (type(patience) is not int or patience < 1):
            raise CoherenceError(
                f"patience must be an integer of at least 1, 'auto' or None, not {patience!r}."
            )
        self._patience = DEFAULT_PATIENCE if patience == "auto" else patience
        self._method, self._head = method, head
        self._score, self._history = SourceScore(metric, higher_is_better), History()
        steers = folder is not None or patience is not None  # else the ranks have nothing to agree on
        self._ranks = ranks = Ranks(model, together=steers and distributed)
        with ranks.resharding():
            self._measurement = measurement = Measurement(
                BuiltModel(model), source, targets, settings, metric
            )
        probe, examples = measurement.probe, (measurement.source, *measurement.targets.values())
        probe.halves_batches &= not ranks.sharded  # a rank that did would fall out of step with the others
        measured = self.layers, settings.groups, list(targets), [one.digest for one in examples]
        # What is recorded holds in either direction, so a resume may correct that.
        self._resumable = [
            digest(*measured, SourceScore(metric, direction), probe.caller.autocast)
            for direction in (higher_is_better, None, True, False)
        ]
        self._setup, self._just_resumed = self._resumable[0], False
        if ranks.sharded and not ranks.agree((self._setup, probe.batch_size)):
            raise CoherenceError("Under FSDP, every rank needs the same source and target examples.")
        self._is_checked = not (settings.check_setup and head == "reuse")
        self._diagnoses = settings.diagnose and not ranks.sharded and measurement.can_compare
        self._rehearse()
        self._kept_weights = KeptWeights(model, folder, keep, ranks)

    def record(
        self, step: int, source_score: SupportsFloat | Mapping[str, Any] | None = None, path: object = None
    ) -> None:
        """Measure the model as it is now.

        Args:
            step: Counted over the whole training. Repeating the last step replaces it. Only the first
                record after `load_state_dict` may go further back, which drops what came from there on.
            source_score: The validation score, or all validation metrics by name. Without it, the
                task's own score on `source` is computed, such as the accuracy if that is labelled.
            path: Where you saved this step's weights yourself, if anywhere.
        """
        try:
            given = operator.index(step), as_numbers(source_score)
        except (TypeError, ValueError, RuntimeError) as error:
            raise CoherenceError(f"step must be an integer and source_score a number: {error}.") from error
        step, numbers = self._ranks.share(given)
        if (last := self._history.last_step) is not None and step < last and not self._just_resumed:
            raise CoherenceError(
                f"Step {step} comes after step {last}. Count steps over the whole training. To go back, "
                "call load_state_dict first; for a new training, make a new Recorder."
            )
        score = self._score.among(numbers)
        if not self._history.records:
            self._settle_task(self._score.metric)
        self._check_setup(step, score)
        reading = self._ranks.evaluate(lambda: self._try_to_read(with_accuracy=score is None))
        self._history.rewind(step)
        self._just_resumed = False
        if isinstance(reading, str):
            self._history.left_out[step] = reading
            self._ranks.warn(f"Step {step} is not recorded: {reading}")
            return
        add = partial(self._history.add, step, score, None if path is None else str(path))
        record = add(reading)
        if self._diagnoses and (found := self._ranks.evaluate(self._diagnose_if_best)):
            self._history.rewind(step)
            record = add(reading | found)
        ranking, record.rating = self._ranks.lead(self._rank_steps)
        record.pick = ranking[0]
        self._kept_weights.update(self._history, ranking, self._header())

    def check_score(self, metrics: Mapping[str, Any]) -> None:
        """Raise now if `record` would not find the source score among these metrics."""
        replace(self._score).among(as_numbers(metrics))

    @property
    def layers(self) -> tuple[str, ...]:
        """The measured layers, in execution order."""
        return self._measurement.layers

    @property
    def trajectories(self) -> Trajectories:
        """All that has been recorded so far."""
        if not self._history.records:
            raise CoherenceError("Nothing is recorded yet. Call recorder.record(step) during training.")
        return Trajectories.from_entries(*self._kept_weights.result(self._history, self._header()))

    @property
    def choice(self) -> Selection:
        """The pick among the steps so far, which must be at least two. A later step may revise it."""
        return self._select(self.trajectories)

    @property
    def should_stop(self) -> bool:
        """The same on every rank."""
        return self._patience is not None and waited(self._history.picks) >= self._patience

    @property
    def metrics(self) -> dict[str, float]:
        """For a logger: the picked step, the records since it moved, the newest score, the diagnosis."""
        if not self._history.records:
            return {}
        newest = self._history.records[-1]
        values = {"pick": newest.pick, "waited": waited(self._history.picks), "score": newest.rating}
        if found := self._history.newest_diagnosis(next(iter(self._measurement.targets))):
            values |= {"shifted": int(found.shifted), "expected": found.score}
            values |= dict(zip(("expected_low", "expected_high"), found.interval or (), strict=False))
        return {f"coherence/{name}": value for name, value in values.items() if value is not None}

    def restore(self) -> int:
        """Load the pick's weights into the model, or else the best that were kept. Returns their step."""
        return self._kept_weights.restore(self._ranks.lead(self._rank_steps)[0])

    def align(self) -> Alignment:
        """Align the model as it is now to the first target, in place. Call it when training has ended."""
        self.check_alignable()
        alignment = self._ranks.lead(lambda: align_measured(self._measurement))
        alignment.apply(self._measurement.model)
        return alignment

    def check_alignable(self) -> None:
        """Raise now if `align` would."""
        if self._ranks.sharded:
            raise CoherenceError(
                "A sharded model cannot be aligned in place. Run ncoh ship on the saved checkpoints."
            )
        if not self._measurement.can_compare:
            raise CoherenceError(too_few_to_compare(len(self._measurement.compared_source)))

    def state_dict(self) -> dict[str, str]:
        """Save this in your checkpoint. It is plain text, and small if there is a folder."""
        state = {"setup": self._setup, "task": self._measurement.task.name, "score": asdict(self._score)}
        return {"json": json.dumps(state | self._kept_weights.state(self._history))}

    def load_state_dict(self, state_dict: Mapping[str, str]) -> None:
        """Go on from there, whatever was recorded since."""
        state = json.loads(state_dict["json"])
        if state["setup"] not in self._resumable:
            raise CoherenceError(
                "The saved state was recorded with other examples, layers or metric. Resume with the same."
            )
        self._settle_task(state["score"]["metric"])
        if state.get("task") not in (None, self._measurement.task.name):
            raise CoherenceError(f"The saved state is of another task. Resume with task={state['task']!r}.")
        if self._score.higher_is_better is not None:
            state["score"]["higher_is_better"] = self._score.higher_is_better
        self._score, self._history = SourceScore(**state["score"]), self._kept_weights.resume(state)
        self._just_resumed = True
        # Format 1 kept the outputs of a large target's first examples, not of a sample. Go on with the same.
        if self._history.records:
            for name, domain in self.trajectories.target_domains.items():
                if len(domain.kept_rows):
                    self._measurement.kept[name] = domain.kept_rows

    def _header(self) -> Header:
        left_out = tuple(f"step {step}: {reason}" for step, reason in self._history.left_out.items())
        higher = self._score.higher_is_better is not False
        return replace(
            self._measurement.header(), metric=self._score.metric, higher_is_better=higher, left_out=left_out
        )

    def _select(self, run: Trajectories) -> Selection:
        return select_checkpoint(run, self._method, target=run.targets[0], head=self._head)

    def _settle_task(self, metric: str | None) -> None:
        """As in a sweep, the source score's name is a clue to the task. It may come only with the score."""
        if metric is not None:
            with self._ranks.resharding():
                self._measurement.settle_task(metric)

    def _rehearse(self) -> None:
        """Examples that the model refuses, and a rule that lacks its inputs, show before the first step."""
        with suppress(CheckpointError), self._ranks.resharding():  # untrained weights may well give NaN
            reading = self._measurement.read(with_accuracy=False)
            twice = [Entry(step, None, 1.0, reading) for step in (0, 1)]
            self._select(Trajectories.from_entries(self._header(), twice))

    def _check_setup(self, step: int, score: float | None) -> None:
        """At the first record, while a new start costs little. Only a logged accuracy can tell so early."""
        if self._is_checked or score is None or not is_accuracy(self._score.metric or ""):
            return
        self._is_checked = True
        if self._measurement.has_labelled_source:
            predictions = self._measurement.source_predictions()  # made only when they are asked for
            self._ranks.evaluate(lambda: check_setup(predictions, score, f"At step {step} the model"))

    def _try_to_read(self, with_accuracy: bool) -> Arrays | str:
        """The reading, or why there is none."""
        try:
            return self._measurement.read(with_accuracy)
        except Exception as error:
            # Every rank meets a NaN at the same point. After anything else, the others would wait forever.
            if self._ranks.sharded and not isinstance(error, CheckpointError):
                raise
            return str(error)

    def _diagnose_if_best(self) -> Arrays:
        """As a sweep does, at source validation's pick."""
        run = self.trajectories
        with self._ranks.forgiving(f"Step {run.steps[-1]} is not diagnosed"), suppress(UntestableError):
            if run.source_best == len(run) - 1:
                return as_arrays(diagnose_measured(self._measurement))
        return {}

    def _rank_steps(self) -> tuple[list[int], float | None]:
        """The steps, best first, and the rule's score of the newest."""
        if len(run := self.trajectories) > 1:
            with self._ranks.forgiving(f"There is no new pick at step {run.steps[-1]}"):
                choice = self._select(run)
                return run.steps[list(choice.ranking)].tolist(), float(choice.scores[-1])
        return list(dict.fromkeys([self._history.picks[-1], *run.steps[::-1].tolist()])), None
