"""The source score: which logged number it is, and the user's own table."""

import pytest
from runs.opening import open_run
from runs.small_runs import save_networks, scores

from neural_coherence._errors import CoherenceError
from neural_coherence._results.metric_names import direction, is_accuracy
from neural_coherence._results.notes import Kind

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
        (["val_acc_std", "val_acc_mean"], "val_acc_mean", True),
        (["val_acc_class_0", "val_acc"], "val_acc", True),
        (["val_acc_0", "val_acc_1", "val_f1"], "val_f1", True),
        (["val_iou_car", "val_iou_road", "val_mIoU"], "val_mIoU", True),
        (["val_acc_cat", "val_acc_dog", "val_loss"], "val_loss", False),
        (["val_acc_top5", "val_acc_top1"], "val_acc_top1", True),
        (["val_top5_error", "val_top1_error", "val_loss"], "val_top1_error", False),
        (["val_loss", "val_top5"], "val_top5", True),
        (["val_loss", "val_multiclassaccuracy"], "val_multiclassaccuracy", True),
        (["val_neg_log_loss", "val_f1"], "val_f1", True),
        (["val_acc_std", "val_step", "val_runtime"], None, True),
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
    (note,) = open_run(tmp_path).notes
    assert note.kind == Kind.SCORE
    assert "--metric" in note
    assert "test_acc, gap" in note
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


@pytest.mark.parametrize(
    ("higher", "names"),
    [
        (True, "val_neg_log_loss val_neg_mean_squared_error val_negmse val_score val_f1_negative val_mAP50"),
        (True, "val_binaryf1score val_explained_variance val_log_likelihood gloss_acc valacc val_r2_score"),
        (False, "val_lpips_score val_crps_score val_top1_errors val_dice_losses val_err_top1 val_celoss"),
        (False, "val_neg_log_likelihood val_meansquarederror val_brier_score val_false_positive_rate"),
        (True, "eval_drop_f1 val_sem_seg_mIoU"),
        (
            None,
            "val_acc_sem val_acc_std val_neg_acc val_anomaly_score val_1-acc val_acc_drop step",
        ),
    ],
)
def test_the_direction_of_a_name(higher, names):
    assert {name: direction(name) for name in names.split()} == dict.fromkeys(names.split(), higher)


def test_which_names_are_plain_accuracy():
    plain = ["val_acc", "eval_top1", "test_acc1_ema", "val/accuracy_epoch", "Acc@1", "val_top1_acc"]
    others = ["val_acc5", "val_balanced_acc", "val_acc_class_1", "val_top1_error", "val_MulticlassAccuracy"]
    assert list(filter(is_accuracy, plain + others)) == plain


@pytest.fixture(params=["table", "dictionary"])
def numbered(request, tmp_path):
    """The scores that files get from rows whose score is the row's own number."""

    def scores_of(unit, files, rows):
        save_networks(tmp_path, [f"{unit}_{number}.pt" for number in files])
        (tmp_path / "s.csv").write_text(f"{unit},val_acc\n" + "".join(f"{n},{n}\n" for n in rows))
        given = tmp_path / "s.csv" if request.param == "table" else {n: n for n in rows}
        return scores(open_run(tmp_path, scores=given))

    return scores_of


@pytest.mark.parametrize(
    ("unit", "files", "rows", "expected"),
    [
        ("epoch", range(3), range(1, 4), [1, 2, 3]),
        ("epoch", range(1, 4), range(3), [0, 1, 2]),
        ("epoch", [0, 3, 5], range(1, 7), [1, 4, 6]),
        ("epoch", range(3), range(1, 3), [None, 1, 2]),
        ("epoch", range(1, 4), range(4), [1, 2, 3]),
        ("epoch", [3, 4, 8], range(1, 10), [3, 4, 8]),
        ("epoch", range(3), range(9), [0, 1, 2]),
        ("step", [100, 200], [49, 99, 149, 199], [99, 199]),
        ("step", [30, 90, 120], range(20, 101, 20), [30, 90, None]),
    ],
)
def test_rows_find_their_checkpoints(numbered, unit, files, rows, expected):
    assert numbered(unit, files, rows) == expected


@pytest.mark.parametrize(
    ("unit", "files", "rows"),
    [
        ("epoch", range(3), range(1, 9)),
        ("epoch", range(5), range(1, 4)),
        ("epoch", [7, 8, 9], range(1, 11)),
        ("epoch", [8, 9, 10], range(10)),
        ("step", range(2, 25, 2), range(1, 13)),
        ("step", range(4, 49, 4), range(12)),
    ],
)
def test_an_open_numbering_is_refused(numbered, unit, files, rows):
    with pytest.raises(CoherenceError):
        numbered(unit, files, rows)


@pytest.mark.parametrize(("files", "column"), [("step", "epoch"), ("epoch", "step")])
def test_epochs_are_not_steps(tmp_path, files, column):
    save_networks(tmp_path, [f"{files}_{number}.pt" for number in (10, 20, 30)])
    (tmp_path / "s.csv").write_text(f"{column},acc\n" + "".join(f"{n},{n}\n" for n in range(1, 61)))
    with pytest.raises(CoherenceError, match="a column called checkpoint"):
        open_run(tmp_path, scores=tmp_path / "s.csv")


def test_a_list_of_scores_goes_by_position(tmp_path):
    save_networks(tmp_path, NAMES, val_loss=[1, 2, 3])
    run = open_run(tmp_path, scores=[0.5, None, 0.25])
    assert (scores(run), run.metric, run.higher_is_better) == ([0.5, None, 0.25], None, True)
    assert scores(open_run(tmp_path, scores={"1000": 1, 3000.0: 2})) == [1, None, 2]
    for wrong in ([1, 2], ["a", "b", "c"], 3, {"best": 1}):
        with pytest.raises(CoherenceError, match="source_score"):
            open_run(tmp_path, scores=wrong)
