import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from several_runs.sweeps import MODELS, TARGET, TWENTY, measured, on_the_target, robust, saved_sweep
from shifts.patterns import SOURCE, accuracy, images, network
from torch import nn

import neural_coherence as nc


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return saved_sweep(tmp_path_factory.mktemp("sweep"))


@pytest.fixture(scope="module")
def runs(folders):
    return measured(folders)


def with_target(run, **changes):
    return replace(run, target_domains={"target": replace(run.target_domain, **changes)})


def test_the_run_that_bears_the_shift_beats_the_best_on_the_source(runs):
    choice = nc.select_checkpoint(runs)
    usual = choice.source_val
    assert (choice.ranking, usual.name) == (("robust", "frail"), "frail")
    assert on_the_target(choice.name, choice.path) > on_the_target(usual.name, usual.path) + 0.3
    first, second = choice.to_dict()["ranking"]
    assert (first["wins"], first["behind"], second["wins"]) == (1, 0, 0)
    assert second["behind"] > 2 * second["error"] > 0
    assert json.loads(json.dumps(choice.to_dict(), allow_nan=False))["name"] == "robust"
    assert choice.to_table()["name"] == ["robust", "frail"]


def test_with_no_shift_it_is_source_validations_pick(folders):
    choice = nc.select_checkpoint(measured(folders, target=images(20, 4)[0]))
    assert (choice.name, choice.path, choice.stability) == ("frail", choice.source_val.path, None)


@pytest.mark.parametrize("method", ["auto", "target-val"])
def test_labels_count(folders, method):
    choice = nc.select_checkpoint(measured(folders, target=TWENTY), method)
    assert (choice.name, choice.verdict.used_labels) == ("robust", True)


def test_the_order_of_the_runs_and_the_size_of_their_logits_do_not_matter(runs):
    wanted = nc.select_checkpoint(runs)
    turned = nc.select_checkpoint(dict(reversed(runs.items())))
    assert turned.to_table()["score"] == pytest.approx(wanted.to_table()["score"])
    loud = with_target(runs["frail"], logits=30 * runs["frail"].target_domain.logits)
    assert nc.select_checkpoint(runs | {"frail": loud}).path == wanted.path


def test_classes_are_lined_up_by_name(folders):
    runs, order = measured(folders, target=TWENTY), np.array([3, 0, 5, 1, 2, 4])
    names = np.array([*"abcdef"])
    runs = {name: replace(run, header=replace(run.header, classes=[*names])) for name, run in runs.items()}
    target = runs["frail"].target_domain
    other = with_target(
        runs["frail"], logits=target.logits[..., order], labels=order.argsort()[target.labels]
    )
    other = replace(other, header=replace(other.header, classes=[*np.char.upper(names[order])]))
    for method in ("auto", "target-val"):
        scores = [
            nc.select_checkpoint(runs | {"frail": one}, method).verdict.scores
            for one in (runs["frail"], other)
        ]
        np.testing.assert_allclose(*scores, rtol=1e-5)
    other = replace(other, header=replace(other.header, classes=[*"bacdez"]))
    with pytest.raises(nc.CoherenceError, match="different classes"):
        nc.select_checkpoint(runs | {"frail": other})


def test_names_that_repeat_or_are_spelt_otherwise_move_no_class(runs):
    spellings = {"robust": [*"aabcde"], "frail": ["a, first", "a", *"bcd", "other"]}
    named = {
        name: replace(run, header=replace(run.header, classes=spellings[name])) for name, run in runs.items()
    }
    assert nc.select_checkpoint(named).to_dict() == nc.select_checkpoint(runs).to_dict()


def test_an_accuracy_is_one_in_any_name_and_unit(runs, tmp_path):
    folders = saved_sweep(tmp_path, metric="eval_top1", scored=lambda share: 100 * min(share, 0.97) - 1)
    choice = nc.select_checkpoint(measured(folders, source=SOURCE[0]), "source-val")
    np.testing.assert_allclose(choice.verdict.scores, nc.select_checkpoint(runs, "source-val").verdict.scores)


@pytest.mark.parametrize(
    ("metric", "scored"), [("val_loss", lambda x: 1.01 - x), ("val_acc", lambda x: 100 * x)]
)
def test_unlike_scores_give_way_to_the_labelled_source_or_are_refused(tmp_path, metric, scored):
    folders = saved_sweep(tmp_path, metric=metric, scored=scored)
    runs = measured(folders)
    scores = nc.select_checkpoint(runs, "source-val").to_table()
    accuracies = np.array([runs[name].diagnosis.source_score for name in scores["name"]])
    np.testing.assert_allclose(scores["score"], np.log(accuracies / accuracies.max()))
    with pytest.raises(nc.CoherenceError, match=r"cannot be compared.*labelled source"):
        nc.select_checkpoint(measured(folders, source=SOURCE[0]))


def test_single_checkpoints_without_scores_go_by_the_target(folders, tmp_path):
    files = {name: tmp_path / f"{name}.pt" for name in folders}
    for name, folder in folders.items():
        torch.save(torch.load(max(folder.iterdir()))["state_dict"], files[name])
    runs = measured(files, source=SOURCE[0])
    choice = nc.select_checkpoint(dict(reversed(runs.items())))
    assert (choice.path, choice.source_val) == (str(files["robust"]), None)
    assert "no_score" in [one.kind for one in choice.warnings]
    with pytest.raises(nc.CoherenceError, match="Too few"):
        nc.select_checkpoint(runs["frail"])


def test_backbones_need_not_have_the_same_outputs(folders, tmp_path):
    torch.save((narrow := nn.Sequential(*network()[:-1], nn.Linear(16, 3))).state_dict(), tmp_path / "new.pt")
    runs = measured({"robust": folders["robust"]}, target=TWENTY)
    runs = {"untrained": nc.measure(narrow, tmp_path / "new.pt", source=SOURCE[0], target=TWENTY)} | runs
    with pytest.raises(nc.CoherenceError, match=r"different outputs.*head"):
        nc.select_checkpoint(runs)
    assert nc.select_checkpoint(runs, head="new").ranking == ("robust", "untrained")


def test_many_labels_overrule_the_source_among_backbones_and_none_do_not(runs, folders):
    noise = np.random.default_rng(0).normal(size=(len(runs["frail"]), 100, 16))
    labelled = measured(folders, target=(TARGET[0][:100], TARGET[1][:100]))
    labelled["frail"] = with_target(labelled["frail"], features=noise)
    assert nc.select_checkpoint(labelled, head="new").name == "robust"
    choice = nc.select_checkpoint(runs, head="new")
    assert (choice.name, choice.path) == ("frail", choice.source_val.path)


def test_what_cannot_be_compared_is_refused(runs, folders):
    with pytest.raises(nc.CoherenceError, match="different target examples"):
        nc.select_checkpoint(runs | measured({"frail": folders["frail"]}, target=TWENTY[0][:7]))
    turned = measured({"frail": folders["frail"]}, target=(TWENTY[0].flip(0), TWENTY[1].flip(0)))
    with pytest.raises(nc.CoherenceError, match="same order"):
        nc.select_checkpoint(measured({"robust": folders["robust"]}, target=TWENTY) | turned)
    with pytest.raises(nc.UndefinedRuleError, match="one run"):
        nc.select_checkpoint(runs, "paper")
    with pytest.raises(nc.CoherenceError, match=r"nc\.measure"):
        nc.select_checkpoint(folders)


def test_a_deleted_checkpoint_is_not_picked_but_a_run_from_elsewhere_is(tmp_path):
    folders = saved_sweep(tmp_path)
    runs = measured(folders)
    best = nc.select_checkpoint(runs).path
    (folders["robust"] / best).unlink()
    choice = nc.select_checkpoint(runs)
    assert (choice.name, choice.path != best) == ("robust", True)
    folders["robust"].rename(tmp_path / "away")
    assert nc.select_checkpoint(runs).path == best


def test_only_the_chosen_run_is_averaged(runs, tmp_path):
    choice = nc.select_checkpoint(runs)
    assert nc.average(choice, tmp_path / "mean.pt", model=robust(), top=2)[0] == choice.step
    assert on_the_target("robust", tmp_path / "mean.pt") > 0.8


def test_ship_writes_the_chosen_run(folders, tmp_path):
    models = {name: build() for name, build in MODELS.items()}
    shipment = nc.ship(models, folders, tmp_path / "out.pt", source=SOURCE, target=TWENTY[0])
    assert (shipment.runs.name, shipment.checkpoint) == ("robust", shipment.runs.path)
    (model := robust()).load_state_dict(torch.load(shipment.path)["state_dict"])
    assert accuracy(model, *TARGET) > 0.8
    assert "frail" in nc.report(shipment, tmp_path / "why.html").read_text()
    for given, cause in [
        ({"model": {"other": None}}, "none of the runs"),
        ({"target": iter(TWENTY[0])}, "iterator"),
    ]:
        arguments = {"model": models, "source": SOURCE, "target": TWENTY[0]} | given
        with pytest.raises(nc.CoherenceError, match=cause):
            nc.ship(checkpoints=folders, out=tmp_path / "other.pt", **arguments)
