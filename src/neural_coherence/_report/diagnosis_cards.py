"""The verdict and the estimate, with which a page opens."""

from neural_coherence._report.content import Card
from neural_coherence._results.diagnosis import HEADLINES, Diagnosis


def diagnosis_cards(found: Diagnosis) -> list[Card]:
    verdict = found.verdict[0].upper() + found.verdict[1:]
    shift = Card(
        "Shift", HEADLINES[found.kind].capitalize(), verdict, tone="doubt" if found.shifted else "plain"
    )
    if found.score is None or found.interval is None:
        return [
            shift,
            Card(
                "Expect", "No estimate", "That takes a single-label classifier, and labelled source examples."
            ),
        ]
    low, high = found.interval
    detail = f"90% interval {low:.0%} to {high:.0%}. On the source, the accuracy is {found.source_score:.0%}."
    return [shift, Card("Expect", f"About {found.score:.0%}", detail)]
