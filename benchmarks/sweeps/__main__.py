"""Train the sweeps of one split, and judge the choice among their runs. Stop it at any time: it resumes.

python -m benchmarks.sweeps DATA [--split test]
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import torch

from ..data import Catalog
from ..shipping.command import parser_of, show
from . import plan, tables
from .trials import examine, examine_backbones


def main() -> None:
    arguments = parser_of(__doc__).parse_args()
    places = {"catalog": Catalog(arguments.data), "folder": arguments.cache}
    with ProcessPoolExecutor(arguments.workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        found = pool.map(partial(examine, **places), plan.sweeps(arguments.split))
        backbones = pool.submit(examine_backbones, arguments.split, **places)
        trials = [trial for some in found for trial in some]
    show(
        {
            "Among runs, under a shift": tables.contestants(trials),
            "`auto` by sweep and by setting": tables.settings(trials),
            "Among backbones, under a new head": tables.contestants(backbones.result()),
        }
    )


if __name__ == "__main__":
    main()
