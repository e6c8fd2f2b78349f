"""ncoh report, and what --report does on the other commands."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import Measuring, Place
from neural_coherence._cli.results import Method, choices_of, is_stored
from neural_coherence._errors import CoherenceError
from neural_coherence._export.shipment import Shipment
from neural_coherence._report import destination
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import Selection
from neural_coherence._rules.rule import Head, rule_named
from neural_coherence._rules.runs.selection import RunSelection
from neural_coherence._urls import as_path

ShowExamples = Annotated[
    bool, Parameter(help="Put the target examples in the report, as the model saw them. They may be private.")
]


@Parameter(name="*", group="Report")
@dataclass(frozen=True, kw_only=True)
class Reporting:
    report: Place | None = None
    """Also write a page that explains the pick to this .html file."""
    show_examples: ShowExamples = False

    def check(self, is_stored: bool = False) -> None:
        """Before any long work."""
        if self.report is not None:
            destination.checked(self.report)
        elif self.show_examples:
            raise CoherenceError("--show-examples puts them in a report. Pass --report FILE.html too.")
        if self.show_examples and is_stored:
            raise CoherenceError(
                "A stored result holds no examples. To show them, pass the run's folder with --source and "
                "--target; with --store FILE, nothing in that result is measured again."
            )

    def write(self, answer: Answer, options: Measuring, **preparing: Any) -> None:
        if self.report is None:
            return

        from neural_coherence._report.entry import report

        name = run_name(next(iter(answer.picks.values())))
        if name:  # the answer knows the chosen run's checkpoints
            preparing.pop("checkpoints", None)
        shown = _examples(options, name) | preparing if self.show_examples else {}
        with redirect_stdout(sys.stderr):  # a model's file may print
            answer.add("report", str(report(answer.picks, self.report, **shown)))


def report(
    run: str,
    /,
    *,
    out: Annotated[Place | None, Parameter(alias="-o")] = None,
    method: Method = "auto",
    head: Head = "reuse",
    store: Place | None = None,
    show_examples: ShowExamples = False,
    options: Measuring = Measuring(),
) -> None:
    """Write one offline page that shows which checkpoint to ship, and why.

    Args:
        run: A result that `ncoh measure` stored, a run's folder, or hf://org/name.
        out: The page's file. By default the run's name with .html, in the current folder.
        head: Whether the model ships with its own head, or a new one is trained on its features.
        store: Keep the measurements in this file.
    """
    rule_named(method, RULES, head)
    default = Path(f"{as_path(run).resolve().name.removesuffix('.ncoh')}.html")
    reporting = Reporting(report=out or default, show_examples=show_examples)
    reporting.check(is_stored(run, options))
    answer = Answer(choices_of([run], options, store, method, head, for_every_rule=True))
    first = next(iter(answer.picks.values()))
    if out is None and isinstance(first, Selection):
        destination.checked(default, first.run.home)
    reporting.write(answer, options, checkpoints=run)
    answer.print(as_json=False)


def run_name(pick: object) -> str:
    """Of the run that was chosen, if there were several."""
    choice = pick.runs if isinstance(pick, Shipment) else pick
    return choice.name if isinstance(choice, RunSelection) else ""


def _examples(options: Measuring, run: str) -> dict[str, Any]:
    """The arguments of `nc.report` that show the examples as these options measure them."""
    names = ("trust_pickle", "image_size", "mean", "std", "text_column")
    return {
        "examples": options.targets(),
        "model": options.model_of(run),
        **{name: getattr(options, name) for name in names},
    }
