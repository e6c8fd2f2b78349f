"""How sure a pick is, in words."""

from neural_coherence._report.content import Card

LABEL = "How sure"
STEADY = 0.9  # of the halves


def from_halves(stability: float, halves: int, weak: float) -> Card:
    """`weak` is the stability under which the pick warns, so that the card and the warning agree."""
    held = f"It holds on {round(stability * halves)} of {halves} halves of the target examples."
    if stability < weak:
        return Card(LABEL, "Unsteady", f"{held} Other examples may well give another pick.", tone="doubt")
    word = "Steady" if stability >= STEADY else "Fairly steady"
    return Card(LABEL, word, f"{held} That shows it repeats, not that it is right.")


def unchecked(reason: str) -> Card:
    return Card(LABEL, "Not cross-checked", reason, tone="doubt")


def why_no_halves(count: int | None, groups: int) -> str:
    if not groups:
        return "Bare moments cannot be resampled. nc.measure and nc.Recorder keep what that takes."
    if (count or 0) < 3:
        return "Resampling needs at least 3 target examples. Five or more are better."
    if groups < 3:
        return "The target examples were kept in fewer than 3 groups. Measure again without groups=."
    return "The rule is undefined on every half of the target examples. Pass more of them."
