"""ncoh demo"""

from pathlib import Path

from neural_coherence._cli.answer import Answer
from neural_coherence._cli.options import Measuring, progress_bar
from neural_coherence._cli.report import Reporting
from neural_coherence._errors import UndefinedRuleError
from neural_coherence._rules.checkpoints import RULES
from neural_coherence._rules.checkpoints.selection import select_checkpoint


def demo(*, seed: int = 0, epochs: int = 20, report: Path | None = None) -> None:
    """Train on MNIST digits, and pick a checkpoint for other people's digits from 5 unlabeled ones.

    Args:
        seed: Of the training, and of the choice of the 5 images.
        epochs: How long to train. Each epoch is a checkpoint.
        report: Also write a page that explains the pick to this .html file.
    """
    reporting = Reporting(report=report)
    reporting.check()
    from neural_coherence._cli.digits import train_and_record

    print("Training on MNIST. The target is 5 unlabeled images of the UCI handwritten digits.\n")
    with progress_bar("Training") as progress:
        run, truth = train_and_record(seed, epochs, progress)
    answer = Answer({run.targets[0]: select_checkpoint(run)})
    reporting.write(answer, Measuring())
    answer.print(as_json=False)
    print(f"\n{'rule':<18}{'epoch':>6}{'true target accuracy':>23}")
    for method in RULES:
        try:
            index = select_checkpoint(run, method).index
        except UndefinedRuleError:  # it needs target labels
            continue
        print(f"{method:<18}{run.steps[index]:>6}{truth[index]:>23.1%}")
    print(f"{'(best possible)':<18}{run.steps[truth.argmax()]:>6}{truth.max():>23.1%}")
    print("\nThis is one run, and any rule can win one. The manual's results page has the means over many.")
