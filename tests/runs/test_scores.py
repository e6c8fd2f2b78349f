"""The source score: which logged number it is, and the user's own table."""

import pytest
from runs.small_runs import save_networks, scores

from neural_coherence._errors import CoherenceError
from neural_coherence._readers.runs import open_run

NAMES = ["net_1000.pt", "net_2000.pt", "net_3000.pt"]


@pytest.fixture
def with_table(tmp_path):
    save_networks(tmp_path, NAMES, step=[1000, 2000, 3000], epoch=[1, 2, 3])

    def open_with(text, **options):
        (tmp_path / "scores.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return open_run(tmp_path, scores=tmp_path / "scores.csv", **options)

    return open_with


@pytest.mark.parametrize(
    ("logged", "metric", "higher"),
    [
        (["train_acc", "val_loss", "val_acc5", "val_acc1"], "val_acc1", True),
        (["loss", "val_loss", "test_acc"], "val_loss", False),
        (["valid/wer"], "valid/wer", False),
        (["val_loss", "valF1"], "valF1", True),
        (["loss", "train_loss", "test_acc", "best_val_acc", "lr"], None, True),
    ],
)
def test_the_default_is_a_validation_metric(tmp_path, logged, metric, higher):
    save_networks(tmp_path, NAMES, **{name: [0.1, 0.2, float("nan")] for name in logged})
    run = open_run(tmp_path)
    assert (run.metric, run.higher_is_better) == (metric, higher)
    assert scores(run) == ([0.1, 0.2, None] if metric else [None] * 3)


def test_any_metric_can_be_named(tmp_path):
    save_networks(tmp_path, NAMES, test_acc=[1, 2, 3], gap=[3, 2, 1])
    assert "--metric can name one of: test_acc, gap" in open_run(tmp_path).notes[0]
    assert scores(open_run(tmp_path, metric="Test Acc")) == [1, 2, 3]
    assert not open_run(tmp_path, metric="gap", higher_is_better=False).higher_is_better
    with pytest.raises(CoherenceError, match="Is a higher gap better"):
        open_run(tmp_path, metric="gap")
    with pytest.raises(CoherenceError, match=r"No metric 'f1'.*It has: test_acc, gap"):
        open_run(tmp_path, metric="f1")
    with pytest.raises(CoherenceError, match="no EMA weights"):
        open_run(tmp_path, weights="ema")


@pytest.mark.parametrize(
    "text",
    [
        "step,accuracy\n1000,71.5\n3000,80\n",
        "\ufeffValidation results;;\r\n;;\r\n Step ;Val Acc;\r\n1.000;71,5;\r\n2.000;#N/A;\r\n3.000;80;\r\n",
        'Global Step,score\n"3,000",80%\n"1,000",71.5 %\nMean,75.75%\n',
        "epoch\ttrain_loss\tval_acc\tremark\n1.0\t2\t71.5\tfine\n2.0\t1\n3.0\t0.5\t80\t\n",
        "checkpoint,acc\nC:\\runs\\net_1000.pt,71.5\nnet_3000,80\nother.pt,99\n",
        "step,train_loss,val_acc\n1000,#DIV/0!,71.5\n3000,0.5,80\n",
        "sep=;\nstep;acc\n1000;71.5\n3000;80\n",
    ],
)
def test_tables_as_people_save_them(with_table, text):
    run = with_table(text)
    assert (scores(run), run.higher_is_better) == ([71.5, None, 80], True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("1000,0.5\n2000,0.6\n", "no header row"),
        ("step,acc\n", "no rows"),
        ("step,acc\n5,0.5\n", "No row.*first step is '5'.*net_1000.pt at step 1000"),
        ("step,acc,f1\n1000,0.5,0.6\n", "Which column.*acc, f1"),
        ("step,test_acc\n1000,0.5\n", "Which column.*test_acc"),
        ("step,acc\n1000,0.5\n1000,0.6\n", "two values of acc for step 1000"),
        ("step,acc\n1000,0.5\n2000,0.6\n3000,0.7x\n", "'0.7x' in the column acc is not a number"),
        ("step;acc\n1000;0.5\n2000;1,234\n", "has 1,234 and 0.5"),
        ("step,acc\n1000,71%\n2000,0.7\n", "has 71% and 0.7"),
        ("step,acc\n1000,0,5\n", "line 2: 3 cells under 2 columns"),
        ("step,acc,acc\n1000,1,2\n", "two columns named 'acc'"),
        ("step,acc\n1000,0.5\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(with_table, text, message):
    with pytest.raises(CoherenceError, match=message):
        with_table(text)
