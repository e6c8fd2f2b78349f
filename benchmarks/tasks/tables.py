"""The tables of docs/results/tasks.md. Every scenario counts the same."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ..checkpoints.replay import interval
from . import shifts
from .plan import NO_SHIFT, TRIED, Run
from .trials import Scenario

COUNTS = (5, 20, 100)


Outcomes = Mapping[Run, Sequence[dict]]


def all_tables(scenarios: Sequence[Scenario], outcomes: Outcomes) -> dict[str, str]:
    tables = {"language": _language(scenarios), "gains": _gains(scenarios)}
    return tables | {"shifts": _shifts(outcomes), "binary": _binary(outcomes)}


def _shifts(outcomes: Outcomes) -> str:
    rows = []
    for task in dict.fromkeys(run.task for run in outcomes):
        cases = ((is_shifted, count) for is_shifted in (True, False) for count in shifts.COUNTS)
        rates = (np.mean([one["shifted"] for one in _drawn(outcomes, task, *case)]) for case in cases)
        rows.append([task, *map("{:.0%}".format, rates)])
    header = (f"{name}, n = {count}" for name in ("seen", "false alarms") for count in shifts.COUNTS)
    return _table(["task", *header], rows)


def _binary(outcomes: Outcomes) -> str:
    rows = []
    for is_shifted, count in itertools.product((True, False), shifts.COUNTS):
        if some := _drawn(outcomes, "binary", is_shifted, count):
            keys = ("gain", "truth", "score", "source", "interval")
            gains, truth, score, source, bounds = (100 * np.array([one[key] for one in some]) for key in keys)
            errors = (f"{abs(guess - truth).mean():.1f}" for guess in (score, source))
            held = ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).mean()
            name = f"{'shift' if is_shifted else 'no shift'}, n = {count}"
            rows.append([name, f"{gains.mean():+.1f}", f"{(gains < -2).mean():.0%}", *errors, f"{held:.0%}"])
    header = [
        "aligning gains",
        "draws that lose over 2",
        "the estimate's error",
        "the source accuracy's error",
    ]
    return _table(["target", *header, "within the 90% interval"], rows)


def _drawn(outcomes: Outcomes, task: str, is_shifted: bool, count: int) -> list[dict]:
    some = (one for run, found in outcomes.items() if run.task == task for one in found)
    return [one for one in some if (one["target"] != NO_SHIFT, one["count"]) == (is_shifted, count)]


def _language(scenarios: Sequence[Scenario]) -> str:
    groups = {
        "causal, all shifts": ("causal-lm", ("full", "lora"), True),
        "causal, full": ("causal-lm", ("full",), True),
        "causal, LoRA": ("causal-lm", ("lora",), True),
        "causal, no shift": ("causal-lm", ("full", "lora"), False),
        "masked, all shifts": ("masked-lm", ("full",), True),
        "masked, no shift": ("masked-lm", ("full",), False),
    }
    rows = []
    for name, (task, variants, is_shifted) in groups.items():
        if some := [one for one in _of(scenarios, task, is_shifted) if one.run.variant in variants]:
            usual = np.mean([one.regret for one in some])
            ours = usual - np.mean([one.gain("unlabeled", 5) for one in some])
            last = np.mean([one.truth.max() - one.truth[-1] for one in some])
            rows.append([name, str(len(some)), *(f"{regret:.4f}" for regret in (last, usual, ours))])
    return _table(["model", "scenarios", "last checkpoint", "source validation", "`auto`, 5 texts"], rows)


def _gains(scenarios: Sequence[Scenario]) -> str:
    rows = []
    for task in (*TRIED, "embedding"):
        shifted, unshifted = (_of(scenarios, task, is_shifted) for is_shifted in (True, False))
        for rule in dict.fromkeys(rule for one in shifted for rule, _ in one.picks):
            gains, others = (
                100 * np.array([[one.gain(rule, count) for count in COUNTS] for one in some])
                for some in (shifted, unshifted)
            )
            runs = np.array([one.run.name for one in shifted])
            low, high = interval(np.array([gains[runs == name].mean() for name in np.unique(runs)]))
            mean = f"{gains.mean():+.1f} ({low:+.1f} to {high:+.1f})"
            regret = f"{100 * np.mean([one.regret for one in shifted]):.1f}"
            rows.append(
                [task, regret, rule, *map("{:+.1f}".format, gains.mean(0)), mean, f"{others.mean():+.1f}"]
            )
    counts = (f"n = {count}" for count in COUNTS)
    return _table(["task", "to gain", "rule", *counts, "mean (95%)", "no shift"], rows)


def _of(scenarios: Sequence[Scenario], task: str, is_shifted: bool) -> list[Scenario]:
    return [one for one in scenarios if one.run.task == task and (one.target != NO_SHIFT) == is_shifted]


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
