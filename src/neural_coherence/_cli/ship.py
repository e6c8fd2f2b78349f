"""ncoh ship"""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import AsJson, Measuring, Place, progress_bar, retrying
from neural_coherence._cli.report import Reporting
from neural_coherence._cli.results import Method, store_for


def ship(
    run: str,
    /,
    *,
    out: Annotated[Place, Parameter(alias="-o")],
    method: Method | None = None,
    top: int | None = None,
    store: Place | None = None,
    as_json: AsJson = False,
    reporting: Reporting = Reporting(),
    options: Measuring = Measuring(),
) -> None:
    """Write a better model for the target: pick a checkpoint, and align or average it.

    Args:
        run: A run's folder, one checkpoint, or a model on the hub.
        out: The new model, in the run's own format. It must not exist yet.
        method: The rule that picks. By default source-val within one run of a classifier, and otherwise auto.
        top: How many checkpoints to average. By default the best few, where that is safe and nothing is
            aligned.
        store: Measure for every rule, and keep the result in this file.
    """
    reporting.check()
    options.check_examples(run)
    from neural_coherence._export.ship import check_order, ship_run

    check_order(out, method, top)
    kept = store_for(run, store)
    with progress_bar("Measuring checkpoints") as progress:
        sweep = options.sweep(run, may_be_one_model=True)
        shipment = retrying(kept, partial(ship_run, sweep, out, method, top, kept, progress))
    answer = Answer(dict.fromkeys(sweep.targets, shipment))
    reporting.write(answer, options, checkpoints=[str(out)])
    answer.print(as_json)
