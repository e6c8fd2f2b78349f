"""Train one split's runs, adapt each to its targets, and print the gains. Stop it at any time: it resumes.

python -m benchmarks.shipping DATA [--split test] [--contestants ship] [--examples 5]
"""

from functools import partial

from . import tables
from .command import parser_of, show, trials_of
from .contestants import CONTESTANTS, SIZES
from .trials import examine


def main() -> None:
    parser = parser_of(__doc__)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument(
        "--examples", nargs="+", type=int, choices=SIZES, default=SIZES, help="the values of n"
    )
    arguments = parser.parse_args()
    work = partial(examine, names=arguments.contestants, sizes=arguments.examples)
    show(tables.all_tables(trials_of(work, arguments)))


if __name__ == "__main__":
    main()
