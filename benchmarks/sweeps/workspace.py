"""What each checkpoint of a run answers, kept so that every draw and every rule can be replayed."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from neural_coherence._shift.diagnosing import TARGET_EXAMPLES, diagnosis_of

from ..checkpoints.plan import Target
from ..shipping import contestants, scoring, workspace
from ..shipping.library import examples_of, observed, reference_of
from ..shipping.rivals import Adapt
from .draws import draws

CHECKPOINTS = 6
POOL = 200


class Workspace(workspace.Workspace):
    @cached_property
    def indices(self) -> list[int]:
        """Of the checkpoints that take part: evenly spaced, up to the last."""
        every = len(self.checkpoints) // CHECKPOINTS
        return list(range(every - 1, len(self.checkpoints), every))

    @cached_property
    def _aligners(self) -> dict[int, Adapt]:
        return {}

    def answers(self, targets: Sequence[Target]) -> dict[str, np.ndarray]:
        """The logits [checkpoint, example, class] of each part, and its labels under `PART/labels`."""
        path = self.folder / "answers.safetensors"
        if not path.exists():
            parts = {"validation": self.splits.validation}
            parts |= {f"{one.name}/test": self.splits.test(one) for one in targets}
            parts |= {f"{one.name}/pool": self.splits.pool(one)[:POOL] for one in targets}
            models = (self.load([index]) for index in self.indices)
            rows = [{name: scoring.logits(model, part) for name, part in parts.items()} for model in models]
            logits = {name: np.stack([row[name] for row in rows]) for name in parts}
            save_file(logits | {f"{name}/labels": one.labels.numpy() for name, one in parts.items()}, path)
        return load_file(path)

    def diagnoses(self, targets: Sequence[Target]) -> dict[str, list[tuple]]:
        """By target, what the library makes of each draw at the run's best checkpoint."""

        def diagnose() -> Iterator[tuple[str, list[tuple]]]:
            answers = self.answers(targets)
            best = accuracies(answers, "validation").argmax()
            model = self.load([self.indices[best]])
            reference = reference_of(model, self.splits.validation)
            for target in targets:
                pool = self.splits.pool(target)[:POOL]
                with reference.probe.caller.evaluating():
                    seen = reference.read(examples_of(pool, model))
                some = (
                    observed(seen, rows[:TARGET_EXAMPLES])
                    for _, rows in draws(target.name, pool.labels.numpy())
                )
                found = (diagnosis_of(reference, one) for one in some)
                yield target.name, [(one.kind, one.evidence, one.score, one.source_score) for one in found]

        return self.kept("diagnoses", lambda: dict(diagnose()))

    def aligned(self, checkpoint: int, target: Target, rows: np.ndarray) -> float:
        """The checkpoint's accuracy on the target, once the library has aligned it to these examples."""

        def align() -> float:
            model = self.load([self.indices[checkpoint]])
            if checkpoint not in self._aligners:  # each reads the source once
                self._aligners[checkpoint] = contestants.align(model, self.splits.validation)
            self._aligners[checkpoint](self.splits.pool(target)[torch.from_numpy(rows)])
            return scoring.accuracy(model, self.splits.test(target), target.dataset)

        return self.kept(f"aligned.{checkpoint}.{target.name}.{zlib.crc32(rows.tobytes())}", align)


def accuracies(answers: dict[str, np.ndarray], part: str) -> np.ndarray:
    """[checkpoint], in per cent."""
    return 100 * (answers[part].argmax(-1) == answers[f"{part}/labels"]).mean(-1)
