"""A model's task, and the reading of its outputs and of the examples' labels as that task's."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Examples, Preprocessing
from neural_coherence._examples.batches import real_tokens, token_ids, with_ids
from neural_coherence._examples.labels import as_indices, label_notes, numbered, output_indices
from neural_coherence._examples.model_hints import transformers_config
from neural_coherence._examples.sets import ExampleSets
from neural_coherence._probe import task_clues
from neural_coherence._probe.collectors import KEPT_WIDTH, Features, Rows
from neural_coherence._probe.output_shape import FirstLook, embedding_of, output_of
from neural_coherence._probe.probe import Probe
from neural_coherence._results.entries import Arrays, ExampleInfo
from neural_coherence._results.notes import Kind, Note
from neural_coherence._tasks import TASKS
from neural_coherence._tasks.response import IGNORED, Response, Text


class Readout:
    """Settles the task: the one that is `given`, or else the one that all the clues allow.

    Args:
        metric: The name of the run's source score.
        places: The folders that may hold the run's config and class names.
    """

    def __init__(
        self, probe: Probe, sets: ExampleSets, given: str | None, metric: str | None, places: Sequence[str]
    ) -> None:
        self._probe = probe
        with probe.caller.evaluating():
            look = FirstLook(probe, sets.source)
            self.shape, self.is_squashed, allowed = look.shape, look.is_squashed, look.allowed()
            width = self.shape[len(self.shape) == 2] if self.shape else 0  # a sequence has its classes last
            labelled, named = sets.first_labelled, output_indices(probe.model, sets.source, width, places)
            name, self.origin = given or "", "as given"
            if given is None:
                clues = [
                    *task_clues.from_files(probe.model, places, width),
                    *task_clues.from_labels(labelled, numbered(labelled, named), self.shape, allowed.tasks),
                    *task_clues.from_metric(metric, self.shape),
                ]
                name, self.origin = task_clues.decide(allowed, clues)
            elif TASKS[given].metric and given not in allowed.tasks:
                returns = f"outputs of shape {list(self.shape)}" if self.shape else "no logits or numbers"
                raise CoherenceError(
                    f"The task {given} does not fit the model, which returns {returns} for an example. "
                    "Choose another --task, or pass a forward that returns this task's outputs."
                )
            if name == "causal-lm" and "architecture" not in self.origin and look.sees_ahead():
                if given:
                    raise CoherenceError(
                        "The model sees later tokens, so it is not causal. Try --task masked-lm."
                    )
                name, self.origin = "masked-lm", "from the output's shape, and since it sees later tokens"
        padding = getattr(transformers_config(probe.model), "pad_token_id", None)
        self._mask_id, self._skipped_ids = None, [padding] if isinstance(padding, int) else []
        if name == "masked-lm":
            name = self._find_mask(sets.preprocessing, bool(given))
        self.task = TASKS[name]
        self.classes = max(2, self.shape[0]) if self.task.has_classes else None
        self.indices = named if self.task.metric and not self.task.labels_itself else {}
        if self.classes and width == 1:
            self.indices = output_indices(probe.model, sets.source, self.classes, places)

    @property
    def described(self) -> str:
        return f"{self.task.name} ({self.origin})"

    @property
    def keeps_outputs(self) -> bool:
        return bool(self.task.metric) and (len(self.shape) > 1 or self.shape[0] <= KEPT_WIDTH)

    def outputs(self, examples: Examples, role: str, kept: np.ndarray | None = None) -> list["Outputs"]:
        """The collector for a pass over these examples, if the task has outputs to keep."""
        kept = np.arange(len(examples)) if kept is None else kept
        return [Outputs(self, examples, role, kept)] if self.keeps_outputs else []

    def features(self, kept: np.ndarray) -> list[Rows]:
        """The collector of what a new head would be given, if the model shows that."""
        if self.task.name == "embedding":
            return [Embeddings(kept)]
        return [Features(kept, head)] if (head := self._probe.layer_map.head) else []

    def predict(self, examples: Examples, role: str) -> np.ndarray:
        with self._probe.caller.evaluating():
            found = self._probe.run(examples, role, Answers(self, examples, role, np.arange(len(examples))))
        if not found:
            raise CoherenceError(
                "The model's outputs are too large to score, or change their shape. Pass the source score."
            )
        return found[Answers.name]

    def labels(self, examples: Examples) -> np.ndarray | None:
        """[example, ...] in the form of the predictions, if they are this task's."""
        numbers, are_outputs = as_indices(examples, self.indices)
        if are_outputs and self.task.has_classes:
            return np.array(numbers)
        return self.task.labels(numbered(examples, self.indices), self.shape, examples.lengths)

    def info(self, examples: Examples) -> ExampleInfo:
        if (labels := self.labels(examples)) is not None:
            return ExampleInfo(len(examples), labels.tolist(), True)
        return ExampleInfo(len(examples), *as_indices(examples, {}))

    def label_notes(self, examples: Examples, role: str) -> list[Note]:
        """Why these labels give no score, if they do not."""
        if self.task.labels_itself or self.labels(examples) is not None:
            return []
        if examples.labels and (self.task.has_classes or not self.task.metric):
            return label_notes(examples, self.indices, role)
        if examples.labels is None and examples.annotations is None:
            return []
        why = f"they do not fit the task {self.task.name}"
        return [Note(Kind.LABELS, f"The {role} labels are not used: {why}.")]

    def has_usual_shape(self, output: Tensor) -> bool:
        """At the first look, an axis may have had the size of another by chance."""
        return output.ndim == 1 + len(self.shape) and (output.ndim != 3 or output.shape[2] == self.shape[1])

    def extract(self, output: Tensor, mask: Tensor | None, some: Examples, role: str, count: int) -> Tensor:
        """The task's outputs of `some` examples among `count`."""
        text = self._text(some, role, count) if self.task.labels_itself else None
        return self.task.extract(Response(output, mask, self.is_squashed, text))

    def _text(self, some: Examples, role: str, count: int) -> Text:
        caller = self._probe.caller
        batch = caller.place(some.batch(slice(None)))
        ids, mask, labels = token_ids(batch), real_tokens(batch), None
        assert ids is not None and mask is not None
        given = numbered(some, {})
        if [one.size for one in given] == some.lengths:
            labels = pad_sequence([ids.new_tensor(one.ravel()) for one in given], True, IGNORED)

        def logits_of(others: Tensor) -> Tensor:
            logits = output_of(caller(with_ids(batch, others), role), len(others))
            assert logits is not None
            return logits

        is_content = mask & ~torch.isin(ids, ids.new_tensor(self._skipped_ids))
        return Text(ids, is_content, labels, self._mask_id, logits_of, count)

    def _find_mask(self, preprocessing: Preprocessing, is_given: bool) -> str:
        """The task that is left: without a mask token, a masked model's loss cannot be measured."""
        with suppress(CoherenceError):
            tokenizer, _ = preprocessing.tokenizer()
            self._mask_id = tokenizer.mask_token_id
            self._skipped_ids += set(tokenizer.all_special_ids) - {self._mask_id}
        if self._mask_id is not None:
            return "masked-lm"
        self.origin = "its loss needs a mask token: save its tokenizer in the run, or give that as preprocess"
        if is_given:
            raise CoherenceError(f"The model is a masked one, and {self.origin}.")
        return "unknown"


class Outputs(Rows):
    name = "logits"

    def __init__(self, readout: Readout, examples: Examples, role: str, kept: np.ndarray) -> None:
        super().__init__(kept)
        self._readout, self._examples, self._role = readout, examples, role

    def end(self, returned: object) -> None:
        output, rows = output_of(returned, len(self.rows)), self.kept_rows
        if output is None or not len(rows) or not self._readout.has_usual_shape(output):
            return
        mask = self.mask
        if len(rows) < len(output):
            output, mask = output[rows], None if mask is None else mask[rows]
        some = self._examples.at((rows + self.rows.start).tolist())
        if self._readout.task.labels_itself and mask is not None:  # less the padding of the other rows
            output = output[:, : output.shape[1] - mask.shape[1] + max(some.lengths)]
        outputs = self._reduced(self._readout.extract(output, mask, some, self._role, len(self.kept)))
        if outputs[0].numel() <= KEPT_WIDTH:
            self.batches.append(outputs)

    def result(self) -> Arrays:
        standardised = self._readout.task.standardised
        return {k: standardised(v) if k == Outputs.name else v for k, v in super().result().items()}

    def _reduced(self, outputs: Tensor) -> Tensor:
        return outputs.clone()


class Answers(Outputs):
    """The task's predictions, which are far smaller than its outputs."""

    name = "predicted"

    def _reduced(self, outputs: Tensor) -> Tensor:
        return torch.from_numpy(self._readout.task.predict(outputs.cpu().numpy()))


class Embeddings(Rows):
    name = Features.name

    def end(self, returned: object) -> None:
        values = embedding_of(returned, len(self.rows), self.mask)
        if values is not None and values.shape[1] <= KEPT_WIDTH:
            self.batches.append(values[self.kept_rows].float())
