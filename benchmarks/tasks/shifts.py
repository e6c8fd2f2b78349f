"""The shift test on each image task and, for one logit, the estimate and the alignment."""

import copy

import numpy as np
from safetensors.torch import load_file

from neural_coherence._shift.alignment import alignment_of
from neural_coherence._shift.diagnosing import measurement_of
from neural_coherence._shift.reference import Reference

from .images import EXAM, POOL, STEPS_BETWEEN, VALIDATION
from .plan import NO_SHIFT
from .workspace import Workspace

COUNTS, DRAWS = (5, 20), 4


def outcomes(workspace: Workspace) -> list[dict]:
    """One for each target, count and draw, at source validation's pick."""
    problem, truth, found = workspace.problem, workspace.truth, []
    usual, model = int(np.argmax(truth["source"])), problem.model
    model.load_state_dict(load_file(workspace.folder / f"step-{(usual + 1) * STEPS_BETWEEN}.safetensors"))
    source, task = problem.posed(*problem.examples(NO_SHIFT, VALIDATION)), workspace.run.task
    measurement = measurement_of(model, source, source[0][:2], {"task": task})
    with measurement.probe.caller.evaluating():
        reference = Reference(measurement)
        for target in workspace.run.targets:
            pool, exam = (problem.posed(*problem.examples(target, rows)) for rows in (POOL, EXAM))
            examples = measurement_of(model, source[0][:2], pool[0], {"task": task}).targets["target"]
            for count, draw in ((count, draw) for count in COUNTS for draw in range(DRAWS)):
                alignment = alignment_of(reference, examples.at(range(20 * draw, 20 * draw + count)))
                before, seen = truth[target][usual], alignment.diagnosis
                alignment.apply(aligned := copy.deepcopy(model))
                outcome = {"target": target, "count": count, "shifted": seen.shifted, "truth": before}
                outcome["gain"] = problem.score(aligned, *exam) - before if alignment.weights else 0
                found.append(
                    outcome | {"source": seen.source_score, "score": seen.score, "interval": seen.interval}
                )
    return found
