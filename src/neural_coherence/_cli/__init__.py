"""The `ncoh` command. Each subcommand imports torch only when it has to run a model."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App, CycloptsError, Parameter

from neural_coherence._cli import demo, diagnose, inspect, measure, report, select, select_data, ship
from neural_coherence._display.text import printable
from neural_coherence._errors import CoherenceError

app = App(
    name="ncoh",
    help="How a model will fare, and a better one, from a few unlabeled examples of its real data.",
    version=lambda: import_module("importlib.metadata").version("neural-coherence"),  # slow to import
    default_parameter=Parameter(
        negative=(), consume_multiple=True, show_default=lambda value: str(value) if value else None
    ),
    result_action="return_value",
)
app.command(ship.ship)
app.command(diagnose.diagnose)
app.command(select.select)
app.command(select_data.select_data)
app.command(report.report)
app.command(measure.measure)
app.command(inspect.inspect)
app.command(demo.demo)


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        app(arguments, exit_on_error=False)
    except CycloptsError:  # already printed
        return 2
    except CoherenceError as error:
        print(f"ncoh: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("ncoh: interrupted. Run the same command again to go on from what was stored.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as in `ncoh inspect RUN | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 141
    return 0
