import json

import numpy as np
import pytest
import torch
from PIL import Image
from report.pages import Page
from shifts.patterns import FIVE, SOURCE, UNSEEN, accuracy, hazy, images, network, saved_run, trained

import neural_coherence as nc
from neural_coherence._cli import main
from neural_coherence._shift.reference import Reference

CLEAN = images(5, 4)[0]


def diagnosed(target, source=SOURCE):
    return nc.diagnose(trained(), source=source, target=target)


@pytest.mark.parametrize("shift", [lambda x: x, hazy, lambda x: x + 1.5 * torch.randn_like(x)])
def test_the_interval_holds_the_accuracy_on_other_examples(shift):
    found = diagnosed(shift(images(20, 5)[0]))
    low, high = found.interval
    assert low <= accuracy(trained(), shift(UNSEEN[0]), UNSEEN[1]) <= high
    assert low <= found.score <= high
    assert found.source_score == pytest.approx(accuracy(trained(), *SOURCE))


def test_fewer_examples_give_a_wider_interval():
    few, many = (np.ptp(diagnosed(images(count, 5)[0]).interval) for count in (2, 50))
    assert few > many


def test_each_kind_of_target_is_called_what_it_is():
    targets = {
        "none": images(30, 5)[0],
        "class_mix": images(30, 5, torch.full((30,), 2))[0],
        "inputs": images(30, 5)[0] * 0.7 + 0.2,
        "foreign": torch.rand(30, 3, 12, 12),
    }
    found = {kind: diagnosed(target) for kind, target in targets.items()}
    assert [one.kind for one in found.values()] == list(targets)
    assert [one.shifted for one in found.values()] == [False, False, True, True]
    assert found["class_mix"].class_mix["2"] > 0.9
    assert found["inputs"].layers[0] == "0.0"
    assert not found["none"].layers


@pytest.mark.parametrize("source_count", [32, 64, 256])
def test_false_alarms_are_rare_with_any_source(source_count):
    model = trained()
    draws = [(images(source_count, 100 + seed)[0], images(5, 200 + seed)[0]) for seed in range(25)]
    assert sum(nc.diagnose(model, source=ours, target=theirs).shifted for ours, theirs in draws) <= 1


def test_without_source_labels_there_is_a_verdict_and_no_estimate():
    found = diagnosed(FIVE, source=SOURCE[0])
    assert (found.shifted, found.score, found.interval) == (True, None, None)
    assert "no_score" in [note.kind for note in found.notes]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return saved_run(tmp_path / "run")


def test_a_run_is_diagnosed_at_source_validations_pick_by_every_route(run):
    found = nc.diagnose(network(), run, source=SOURCE, target=FIVE)
    measured = nc.measure(network(), run, source=SOURCE, target=FIVE, store="run.ncoh")
    measured.save("saved.ncoh")
    recorder = nc.Recorder(model := network(), source=SOURCE, target=FIVE)
    for epoch in range(3, 9):
        model.load_state_dict(trained(epoch=epoch).state_dict())
        recorder.record(epoch, accuracy(model, *SOURCE))
    (resumed := nc.Recorder(model, source=SOURCE, target=FIVE)).load_state_dict(recorder.state_dict())
    assert measured.paths[measured.source_best] == found.checkpoint
    for result in (measured, nc.load("run.ncoh"), nc.load("saved.ncoh"), resumed.trajectories):
        choice = nc.select_checkpoint(result)
        assert choice.diagnosis.interval == pytest.approx(found.interval, abs=1e-3)
        assert f"about {found.score:.0%} accuracy" in str(choice)
    assert resumed.metrics["coherence/expected"] == pytest.approx(found.score, abs=1e-3)
    assert resumed.metrics["coherence/shifted"] == 1


def test_a_stored_diagnosis_is_used_again_only_for_the_same_source(run, monkeypatch):
    def measured(source):
        return nc.measure(network(), run, source=source, target=FIVE, store="run.ncoh", only_for="auto")

    first = measured(SOURCE).diagnosis
    with monkeypatch.context() as patched:
        patched.delattr(Reference, "read")
        assert measured(SOURCE).diagnosis == first
    assert measured(UNSEEN).diagnosis.evidence != first.evidence


@pytest.mark.parametrize("labels", [None, torch.full((200,), 2)], ids=["even", "one class"])
def test_with_no_shift_the_pick_is_source_validations_and_says_so(run, labels):
    scores = [0.9, 0.89, 0.89, 0.89, 0.89, 0.89]  # the target alone would speak for a later one
    result = nc.measure(network(), run, source=SOURCE, target=images(200, 5, labels)[0], source_score=scores)
    choice = nc.select_checkpoint(result)
    assert (choice.index, choice.stability) == (0, None)
    assert "no shift" in choice.evidence


def test_a_target_that_adds_nothing_is_not_called_evidence(run):
    with torch.no_grad():  # checkpoints that differ in their weights, and not in their predictions
        for epoch, path in enumerate(sorted(run.iterdir())):
            (model := trained())[6].bias += epoch / 8
            torch.save(model.state_dict(), path)
    result = nc.measure(
        network(), run, source=SOURCE, target=FIVE, source_score=[0.5, 0.9, 0.7, 0.6, 0.6, 0.6]
    )
    choice = nc.select_checkpoint(result)
    assert (choice.index, choice.stability) == (1, None)
    assert "adds nothing" in choice.evidence


def test_a_model_with_one_output_gets_source_validations_pick(tmp_path):
    model = torch.nn.Sequential(network(), torch.nn.Linear(6, 1))
    for epoch in range(3, 9):
        model[0].load_state_dict(trained(epoch=epoch).state_dict())
        torch.save(model.state_dict(), tmp_path / f"epoch-{epoch}.pt")
    result = nc.measure(model, tmp_path, source=SOURCE[0], target=FIVE, source_score=[0.9] + [0.899] * 5)
    choice = nc.select_checkpoint(result)
    assert (choice.index, choice.stability, choice.diagnosis.shifted) == (0, None, True)
    assert "task is not known" in choice.evidence


def test_a_model_that_cannot_be_tested_still_gets_its_pick(tmp_path):
    model = torch.nn.Sequential(network(), torch.nn.BatchNorm1d(6, track_running_stats=False))
    for epoch in (3, 8):
        model[0].load_state_dict(trained(epoch=epoch).state_dict())
        torch.save(model.state_dict(), tmp_path / f"epoch-{epoch}.pt")
    result = nc.measure(model, tmp_path, source=SOURCE[0], target=FIVE, source_score=[0.5, 0.9])
    choice = nc.select_checkpoint(result)
    assert (choice.step, choice.diagnosis) == (8, None)
    assert "not_diagnosed" in [note.kind for note in choice.notes]


def test_it_can_be_turned_off(run):
    assert nc.measure(network(), run, source=SOURCE, target=FIVE, diagnose=False).diagnosis is None


NAMES = ["<b>across", "=down", "left", "quick across", "quick down", "quick left"]


@pytest.fixture
def arguments(run):
    def save(folder, inputs):
        (run.parent / folder).mkdir(parents=True)
        for index, one in enumerate((inputs * 32 + 128).clip(0, 255).byte()):
            Image.fromarray(one.permute(1, 2, 0).numpy()).save(f"{folder}/{index:03}.png")

    for label, name in enumerate(NAMES):
        save(f"val/{name}", SOURCE[0][SOURCE[1] == label])
    save("hazy", FIVE)
    save("clean", CLEAN)
    recipe = ["--image-size", "12", "--mean", "0.502", "--std", "0.1255"]
    return ["run", "--source", "val", "--model", f"{network.__code__.co_filename}:network", *recipe]


def test_the_command_names_the_classes_for_each_target(arguments, capsys):
    assert main(["diagnose", *arguments, "--target", "a=hazy", "b=clean", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["targets"]
    assert [one["shifted"] for one in found.values()] == [True, False]
    assert found["b"]["predicted"] == [NAMES[label] for label in images(5, 4)[1]]
    assert main(["diagnose", *arguments, "--target", "a=hazy", "b=clean"]) == 0
    labels = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line]
    assert labels[:5] == ["Target", "Checkpoint", "Shift", "Expect", "Classes"]


@pytest.mark.parametrize(
    "command", [["diagnose"], ["select"], ["ship", "--out", "out.pt"]], ids=lambda c: c[0]
)
def test_a_report_leads_with_the_verdict_and_shows_each_examples_class(arguments, command):
    assert main([*command, *arguments, "--target", "hazy", "--report", "why.html", "--show-examples"]) == 0
    page = Page("why.html")
    assert page.text.index("Shift") < page.text.index("90% interval") < page.text.index("#1")
    assert page.text.split("#1 ")[1].startswith(tuple(NAMES))
    assert ("Before and after" in page.text) == (command[0] == "ship")
    assert page.tags.count("b") == len(page.thumbnails) == 5
