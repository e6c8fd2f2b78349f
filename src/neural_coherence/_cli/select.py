"""ncoh select"""

import sys
from contextlib import redirect_stdout

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import AsJson, Measuring, Place, name_and_place
from neural_coherence._cli.report import Reporting, run_name
from neural_coherence._cli.results import Method, choices_of, is_stored
from neural_coherence._errors import CoherenceError
from neural_coherence._files import check_writable
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.rule import Head, rule_named


def select(
    *runs: str,
    method: Method = "auto",
    head: Head = "reuse",
    average: Place | None = None,
    top: int | None = None,
    store: Place | None = None,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Measuring = Measuring(),
) -> None:
    """Say which checkpoint to ship, of one run or of several.

    Args:
        runs: A run's folder, hf://org/name, or a result that `ncoh measure` stored. To choose among runs,
            pass several, or a folder of them; single checkpoints and hub models count as runs.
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
    reporting.check(any(is_stored(run, options) for run in runs))
    # A report shows the source's moments and every rule's pick.
    choices = choices_of(runs, options, store, method, head, for_every_rule=bool(reporting.report))
    if average is not None and len(choices) > 1:
        raise CoherenceError("--average writes one checkpoint, so it needs one target.")
    answer = Answer(choices)
    if average is not None:
        from neural_coherence._export.average import average as write_average

        with redirect_stdout(sys.stderr):  # a model's file may print
            (choice,) = choices.values()
            model = options.model_of(run_name(choice))
            steps = write_average(choice, average, model=model, top=top, trust_pickle=options.trust_pickle)
        text = f"{average}  (steps {', '.join(map(str, steps))})"
        answer.add("average", text, {"path": str(average), "steps": steps})
    reporting.write(answer, options, checkpoints=name_and_place(runs[0])[1])
    answer.print(as_json)
