"""What a target says of several runs' classifiers.

Within a run, checkpoints err alike. Runs do not: a shift may ruin one and spare another. So the runs that
seem to bear it best vote on the labels, and every checkpoint is scored by that vote.
"""

import numpy as np

from neural_coherence._results.trajectories import Trajectories
from neural_coherence._rules.checkpoints.outputs import nuclear_norm
from neural_coherence._rules.runs.comparison import Comparison
from neural_coherence._tasks.arrays import centred_rows, in_parts, softmax
from neural_coherence._tasks.classification import SOFTENING
from neural_coherence._tasks.task import VOTE, trust, voted

# Weights against the log source accuracy, given many examples:
AGREEMENT = 5
KEPT = 0.5  # of the log share of its accuracy that a run is expected to keep
SPREAD = 1.5  # of the log nuclear norm of its predictions, in its vote
LABELS, LABELS_COUNT = 20, 200  # of the probability of the true class; so many labels earn half of it
SHARPNESS, CONSENSUS_SHARPNESS = 2, 3  # of a checkpoint's logits and of their mean, in units of their size


def by_agreement(runs: Comparison, logits: np.ndarray) -> np.ndarray:
    """[N], from logits [N, n, class]."""
    weight, scaled = trust(logits.shape[1] - 1), _of_unit_size(logits)
    # A run's vote does not grow with the number of checkpoints that it saved.
    prior = runs.source.prior - np.log(np.bincount(runs.owners))[runs.owners] / VOTE
    kept = np.log([_share_kept(run) for run in runs.runs.values()])[runs.owners]
    spread = np.log(nuclear_norm(SHARPNESS * scaled[runs.source_bests]))[runs.owners]
    mean = voted(scaled, prior + weight * (KEPT * kept + SPREAD * spread))
    consensus = softmax(CONSENSUS_SHARPNESS * (mean - mean.mean(0)))
    scaled *= SHARPNESS * SOFTENING
    agreement = runs.task.agreement(scaled, consensus).mean(1)
    return np.asarray(runs.task.variety(logits, prior) ** 2 * weight * (AGREEMENT * agreement + KEPT * kept))


def by_labels(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """[N]. A probability varies less between draws than a count of right answers."""
    count, sharpness = len(labels), SHARPNESS * SOFTENING
    shares = in_parts(
        lambda part: softmax(sharpness * _of_unit_size(part))[:, np.arange(count), labels], logits
    )
    return np.asarray(LABELS * count / (count + LABELS_COUNT) * shares.mean(1))


def _of_unit_size(logits: np.ndarray) -> np.ndarray:
    """One run's logits may be ten times another's, which says nothing of its accuracy."""
    scaled = centred_rows(logits)
    scaled /= np.sqrt(np.einsum("tnc,tnc->t", scaled, scaled) / scaled[0].size)[:, None, None] + 1e-30
    return scaled


def _share_kept(run: Trajectories) -> float:
    found = run.diagnosis
    return found.score / found.source_score if found and found.score and found.source_score else 1
