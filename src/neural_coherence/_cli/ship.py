"""ncoh ship"""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import AsJson, Measuring, Place, progress_bar
from neural_coherence._cli.report import Reporting
from neural_coherence._cli.results import Method, measure_kept, named, sweeps_of, with_store


def ship(
    *runs: str,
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
        runs: A run's folder, one checkpoint, or a model on the hub. To choose among runs, pass several, or a
            folder of them.
        out: The new model, in the run's own format. It must not exist yet.
        top: How many checkpoints to average. By default the best few, where that is safe and nothing is
            aligned.
        store: Measure for every rule, and keep the result in this file.
    """
    reporting.check()
    for run in runs:
        options.check_examples(run)
    from neural_coherence._export.ship import check_order, ship_best, ship_run
    from neural_coherence._sweep.several import check_no_store

    check_order(out, method, top)
    with progress_bar("Measuring checkpoints") as progress:
        sweeps = sweeps_of(named(runs), options, may_be_one_model=True)
        sweep, *others = sweeps.values()
        if others:
            check_no_store(store)
            rule = method or "auto"
            shipment = ship_best(sweeps, out, rule, top, partial(measure_kept, rule, "reuse"), progress)
        else:
            shipment = with_store(
                sweep, store, lambda kept: ship_run(sweep, out, method, top, kept, progress)
            )
    answer = Answer(dict.fromkeys(sweep.targets, shipment))
    reporting.write(answer, options, checkpoints=[str(out)])
    answer.print(as_json)
