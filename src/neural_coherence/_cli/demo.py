"""ncoh demo"""

from pathlib import Path
from tempfile import TemporaryDirectory

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import Measuring, progress_bar
from neural_coherence._cli.report import Reporting
from neural_coherence._errors import CoherenceError
from neural_coherence._results.trajectories import TARGET


def demo(*, seed: int = 0, epochs: int = 20, report: Path | None = None) -> None:
    """Train on MNIST digits, and ship a model for each of two targets from 5 unlabeled images of it.

    Args:
        seed: Of the training, and of the choice of the 5 images.
        epochs: How long to train. Each epoch is a checkpoint.
        report: Also write a page that shows before and after to this .html file.
    """
    reporting = Reporting(report=report)
    reporting.check()
    if epochs < 1:
        raise CoherenceError(f"--epochs must be at least 1, not {epochs}.")
    from neural_coherence._cli.digits import Digits
    from neural_coherence._export.ship import ship

    print("Training on MNIST. The first target is faded, noisy scans, of which ncoh gets 5 without labels.\n")
    digits, rows = Digits(seed), [("target", "source validation", "best checkpoint", "shipped")]
    with TemporaryDirectory() as folder:
        with progress_bar("Training") as progress:
            files = digits.train(Path(folder), epochs, progress)
        shipments = []
        for number, (name, target) in enumerate(digits.targets.items(), 1):
            out = Path(folder, f"model-{number}.pt")
            shipments.append(
                shipped := ship(digits.model, files, out, source=digits.source, target=target.shown)
            )
            truth = {file: digits.true_accuracy(file, target) for file in (*files, out)}
            accuracies = truth[Path(shipped.checkpoint)], max(map(truth.__getitem__, files)), truth[out]
            rows.append((name, f"{accuracies[0]:.1%}", f"{accuracies[1]:.1%}", f"{accuracies[2]:.1%}"))
        answer = Answer({TARGET: shipments[0]})
        reporting.write(answer, Measuring())
    answer.print(as_json=False)
    print(
        "\nTrue accuracy on images that ncoh never saw. Other writers are a natural shift, which is harder:\n"
    )
    print(*(f"{name:<16}{usual:>18}{best:>18}{ours:>10}" for name, usual, best, ours in rows), sep="\n")
    print("\nAligning is this project's own step beyond the Neural Coherence paper, which only picks.")
    print("This is one run. The manual's results page has the means over many.")
