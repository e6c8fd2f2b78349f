"""What a recorder measures, what it refuses, and when it stops a training."""

import copy
from pathlib import Path

import pytest
import torch
from training.recordings import record, recorder_of
from training.trainings import INPUTS, LABELS, assert_same_run, assert_same_weights, plain, weights_of

import neural_coherence as nc
from neural_coherence._results.notes import Kind
from neural_coherence._training.history import waited
from neural_coherence._training.recorder import DEFAULT_PATIENCE

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")


def test_gradients_and_flags_survive_a_record_under_autocast(model, tmp_path):
    model[3].eval()
    twin, recorder = copy.deepcopy(model), recorder_of(model, folder=tmp_path)
    for one in (model, twin):
        with torch.autocast("cpu", torch.bfloat16):
            one(INPUTS).sum().backward()
            if one is model:
                recorder.record(1, 0.5)
            one(INPUTS).square().sum().backward()
    assert_same_weights([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_same_weights(weights_of(model), weights_of(twin))
    assert [part.training for part in model] == [part.training for part in twin]


def test_a_compiled_model_gives_the_same_run_and_is_compiled_once(tmp_path):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compiled = plain(tmp_path / "compiled", {}, wrap=lambda model: torch.compile(model, backend=backend))
    assert_same_run(compiled.recorder.trajectories, plain(tmp_path / "eager", {}).recorder.trajectories)
    assert len(graphs) == 1


def test_nan_is_left_out_and_training_goes_on(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path)
    seen = record(recorder, model, [0.5])
    model[0].bias.data[0] = torch.nan
    with pytest.warns(RuntimeWarning, match="Step 2 is not recorded: NaN"):
        recorder.record(2, 0.9)
    model.load_state_dict(seen[1])
    record(recorder, model, [0.4], start=3)
    assert recorder.trajectories.steps.tolist() == [1, 3]
    (left_out,) = (note for note in recorder.choice.warnings if note.kind == Kind.LEFT_OUT)
    assert "step 2" in left_out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "lots"}, "number of checkpoints or a size"),
        ({"keep": -1}, "number of checkpoints or a size"),
        ({"keep": "1kB"}, "too small"),
        ({"patience": 0}, "patience must be"),
        ({"method": "best"}, "no method 'best'"),
        ({"method": "parc"}, "undefined here"),
        ({"folder": "s3://bucket/run"}, "local folder"),
        ({"folder": "taken"}, "Cannot write"),
        ({"folder": "."}, "no stored result"),
    ],
)
def test_a_wrong_setup_fails_at_once(model, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("taken", "trajectories.ncoh"):
        Path(name).write_text("mine")
    with pytest.raises(nc.CoherenceError, match=message):
        recorder_of(model, **{"folder": "new"} | options)
    assert Path("trajectories.ncoh").read_text() == "mine"


def test_the_source_score_is_found_among_metrics_or_computed(model):
    metrics = {"train_acc": 1.0, "val_loss": 2.0, "val_acc": torch.tensor(0.5), "confusion": torch.eye(3)}
    for metric, expected in ((None, (0.5, True)), ("val_loss", (2.0, False))):
        (recorder := recorder_of(model, metric=metric)).record(1, metrics)
        assert (recorder.trajectories.source_score[0], recorder.trajectories.higher_is_better) == expected
    with pytest.raises(nc.CoherenceError, match="Is a higher margin better"):
        recorder_of(model, metric="margin").record(1, {"margin": 1.0})
    (recorder := recorder_of(model, source=(INPUTS, LABELS))).record(1)
    assert recorder.trajectories.source_score[0] == (model.eval()(INPUTS).argmax(1) == LABELS).double().mean()


def test_patience_counts_from_the_latest_pick_so_far(model):
    assert [waited(picks) for picks in ([], [1], [1, 2, 2, 2], [1, 3, 1, 3, 1], [1, 1, 1, 4])] == [
        0,
        0,
        2,
        3,
        0,
    ]
    recorder = recorder_of(model, patience="auto")
    record(recorder, model, [0.9] + [0.5] * (DEFAULT_PATIENCE - 1))
    assert not recorder.should_stop
    recorder.record(100, 0.5)
    assert recorder.should_stop
