"""How sure a pick is, in words."""

from neural_coherence._report.content import Card
from neural_coherence._rules.choice import FEWEST_TO_HALVE, Choice

LABEL = "How sure"
STEADY = 0.9  # of the halves


def confidence_card(choice: Choice) -> Card:
    if choice.stability is None:
        return Card(LABEL, "Not cross-checked", why_no_halves(choice), tone="doubt")
    halves = len(choice.halves)
    held = f"It holds on {round(choice.stability * halves)} of {halves} halves of the target examples."
    if choice.stability < choice.WEAK:
        return Card(LABEL, "Unsteady", f"{held} Other examples may well give another pick.", tone="doubt")
    word = "Steady" if choice.stability >= STEADY else "Fairly steady"
    return Card(LABEL, word, f"{held} That shows it repeats, not that it is right.")


def why_no_halves(choice: Choice) -> str:
    if choice.verdict.examples == 0:
        return "The target examples had no say in this pick." + " Pass 5 or more that differ." * bool(
            choice.verdict.warnings
        )
    if (choice.examples.count or FEWEST_TO_HALVE) < FEWEST_TO_HALVE:
        return "Resampling needs at least 3 target examples. Five or more are better."
    if not choice.examples.groups:
        return "Bare moments cannot be resampled. nc.measure and nc.Recorder keep what that takes."
    if choice.examples.groups < FEWEST_TO_HALVE:
        return "The target examples were kept in fewer than 3 groups. Measure again without groups=."
    return "The rule is undefined on every half of the target examples. Pass more of them."
