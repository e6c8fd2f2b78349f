"""The CSV files that TensorBoard and Weights & Biases export, as plain tables of scores."""

import re
from pathlib import Path

from neural_coherence._errors import CoherenceError

Rows = list[dict[str, str]]
# In place of "step", where that may count anything, and where it counts calls unless the script set it.
ANY_STEP, CALL_STEP = "any_step", "_step"


def plain_table(table: Rows, path: Path, metric: str | None) -> Rows:
    """Any other table comes back as it is."""
    if table[0].keys() >= {"wall time", "step", "value"}:
        # The file holds one curve, and at most its own name says which. A resumed run's later rows win.
        tag = re.search(r"-tag-(.+?)( ?\(\d+\))?$", path.stem)
        name = metric or (tag[1] if tag else "value")
        by_step = {row["step"]: row["value"] for row in table if row["step"].strip()}
        return [{ANY_STEP: step, name.lower(): value} for step, value in by_step.items()]
    curves = [name for name in table[0] if f"{name}__min" in table[0] and re.search(" - (?!_step$)", name)]
    if not curves:
        return table
    runs = {name.rpartition(" - ")[0] for name in curves}
    if len(runs) > 1 and (metric or "").lower() not in curves:
        raise CoherenceError(
            f"{path} holds {len(runs)} runs. Pass --metric with one of: {', '.join(curves[:20])}."
        )
    # A run's name, such as best-sweep-3, would be read as part of its metric's.
    names = {name: name if name == (metric or "").lower() else name.rpartition(" - ")[2] for name in curves}
    names |= {axis: CALL_STEP if axis == "step" else axis for axis in table[0] if " - " not in axis}
    return [{new: row[old] for old, new in names.items()} for row in table]
