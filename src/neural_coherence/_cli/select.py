"""ncoh select"""

import sys
from contextlib import redirect_stdout

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import AsJson, Measuring, Place
from neural_coherence._cli.report import Reporting
from neural_coherence._cli.results import Method, is_stored, result_of
from neural_coherence._errors import CoherenceError
from neural_coherence._files import check_writable
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import select_checkpoint
from neural_coherence._rules.rule import Head, rule_named


def select(
    run: str,
    /,
    *,
    method: Method = "auto",
    head: Head = "reuse",
    average: Place | None = None,
    top: int | None = None,
    store: Place | None = None,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Measuring = Measuring(),
) -> None:
    """Say which checkpoint to ship.

    Args:
        run: A run's folder, hf://org/name, or a result that `ncoh measure` stored.
        head: Whether the model ships with its own head, or a new one is trained on its features.
        average: Also write the mean of the best checkpoints here, in the run's own format.
        top: How many checkpoints to average.
        store: Measure for every rule, and keep the result in this file.
    """
    rule_named(method, RULES, head)
    if average is not None:
        check_writable(average, replace=False)
    if top is not None and (average is None or top < 1):
        raise CoherenceError("--top counts the checkpoints for --average FILE. Pass both, and at least 1.")
    reporting.check(is_stored(run, options))
    # A report shows the source's moments and every rule's pick.
    measured, names = result_of(run, options, store, None if reporting.report else method, head)
    if average is not None and len(names) > 1:
        raise CoherenceError("--average writes one checkpoint, so it needs one target.")
    choices = {name: select_checkpoint(measured, method, target=name, head=head) for name in names}
    answer = Answer(choices)
    if average is not None:
        from neural_coherence._export.average import average as write_average

        with redirect_stdout(sys.stderr):  # a model's file may print
            steps = write_average(
                choices[names[0]], average, model=options.model, top=top, trust_pickle=options.trust_pickle
            )
        text = f"{average}  (steps {', '.join(map(str, steps))})"
        answer.add("average", text, {"path": str(average), "steps": steps})
    reporting.write(answer, options, checkpoints=run)
    answer.print(as_json)
