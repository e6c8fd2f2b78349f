"""ncoh diagnose"""

import sys
from contextlib import redirect_stdout

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import AsJson, Measuring
from neural_coherence._cli.report import Reporting


def diagnose(
    run: str,
    /,
    *,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Measuring = Measuring(),
) -> None:
    """Say whether the target differs from the source, and what accuracy to expect on it.

    Args:
        run: One checkpoint, a hub model, or a run's folder, of which source validation's pick is taken.
    """
    reporting.check()
    options.check_examples(run)
    from neural_coherence._sweep.diagnose import diagnose_saved

    with redirect_stdout(sys.stderr):  # a model's file may print
        found = diagnose_saved(sweep := options.sweep(run, may_be_one_model=True))
    answer = Answer(found, names_targets=True)
    checkpoint = str(next(iter(found.values())).checkpoint)
    reporting.write(answer, options, checkpoints=sweep.saved.address or [checkpoint])
    answer.print(as_json)
