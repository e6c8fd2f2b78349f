import copy
import errno
import sqlite3
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from training.trainings import (
    INPUTS,
    LABELS,
    TARGET,
    assert_same_run,
    assert_same_weights,
    kept_steps,
    network,
    plain,
    weights_of,
)

import neural_coherence as nc
from neural_coherence._probe import measurement
from neural_coherence._results.notes import Kind
from neural_coherence._results.store import Store, opened
from neural_coherence._training import live_weights
from neural_coherence._training.history import waited
from neural_coherence._training.recorder import DEFAULT_PATIENCE

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")


def recorder_of(model, **options):
    return nc.Recorder(model, **{"source": INPUTS, "target": TARGET, "method": "source-val"} | options)


def record(recorder, model, scores, start=1):
    """Moves the weights before each step, and returns them by step."""
    seen = {}
    for step, score in enumerate(scores, start):
        for parameter in model.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        recorder.record(step, score)
        seen[step] = weights_of(model)
    return seen


def weight_files(folder):
    return sorted(folder.glob(".weights-*/*"))


def without_the_trainings_name(result):
    """As version 0.1 wrote it."""
    with opened(result) as (header, stream, _):
        entries = list(stream)
    result.unlink()
    with closing(Store(result)) as store:
        store.write(header, [replace(one, key=one.key.partition("@")[0]) for one in entries])


@pytest.fixture
def model():
    return network()


def test_without_a_folder_nothing_is_written_and_the_state_holds_it_all(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorder, resumed = recorder_of(model), recorder_of(model)
    record(recorder, model, [0.9] + [0.5] * 2 * DEFAULT_PATIENCE)
    resumed.load_state_dict(recorder.state_dict())
    assert_same_run(resumed.trajectories, recorder.trajectories)
    assert not recorder.should_stop
    assert not list(tmp_path.iterdir())
    with pytest.raises(nc.CoherenceError, match="No weights were kept"):
        recorder.restore()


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


def test_the_average_of_an_ema_is_what_is_kept(model, tmp_path):
    ema = torch.optim.swa_utils.AveragedModel(model, avg_fn=torch.optim.swa_utils.get_ema_avg_fn(0.5))
    recorder = recorder_of(ema.module, folder=tmp_path)
    for step in (1, 2):
        model[0].weight.data.fill_(step)
        ema.update_parameters(model)
        recorder.record(step, step)
    assert load_file(recorder.choice.path)["0.weight"].unique().tolist() == [1.5]


def test_keeps_the_best_and_the_newest_and_they_can_be_averaged(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path, keep=5)
    seen = record(recorder, model, [0.1, 0.9, 0.2, 0.8, 0.7, 0.6, 0.3, 0.2, 0.1])
    stored = nc.load(tmp_path / "trajectories.ncoh")
    assert kept_steps(stored) == [2, 4, 5, 8, 9]
    assert len(weight_files(tmp_path)) == 5
    choice = nc.select_checkpoint(stored, "source-val")
    assert nc.average(choice, tmp_path / "mean.safetensors", model=model, top=3) == (2, 4, 5)
    mean = sum(seen[step]["0.weight"] for step in (2, 4, 5)) / 3
    torch.testing.assert_close(load_file(tmp_path / "mean.safetensors")["0.weight"], mean)


def test_a_budget_in_bytes_holds_even_while_writing(tmp_path, monkeypatch):
    model, used, save = nn.Sequential(nn.Linear(6, 4000), nn.Linear(4000, 3)), [], live_weights.save_file

    def save_and_weigh(*arguments):
        save(*arguments)
        used.append(sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")))

    monkeypatch.setattr(live_weights, "save_file", save_and_weigh)
    record(recorder_of(model, folder=tmp_path, keep="0.6 MB"), model, range(6))
    assert 600_000 - used[0] < max(used) <= 600_000


def test_says_when_the_budget_cost_the_pick(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path, keep=1)
    record(recorder, model, [0.5, 0.6, 0.7])
    lost = r"pick is step 2, but its weights were not kept\. The budget is keep=1"
    with pytest.warns(RuntimeWarning, match=lost):
        seen = record(recorder, model, [0.1], start=3)
    record(recorder, model, [0.0], start=4)  # said once
    assert recorder.choice.path is None
    stored = nc.select_checkpoint(nc.load(tmp_path / "trajectories.ncoh"))
    assert Kind.NOT_KEPT in [note.kind for note in stored.run.header.notes]
    assert "were not kept" in str(stored)
    with pytest.warns(RuntimeWarning, match="Restoring step 3"):
        assert recorder.restore() == 3
    assert_same_weights(weights_of(model), seen[3])


def test_tied_and_strided_weights_come_back(tmp_path):
    model = nn.Sequential(nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 3))
    model[1].weight = model[0].weight
    model[2].weight.data = model[2].weight.data.T.contiguous().T
    recorder = recorder_of(model, folder=tmp_path)
    seen = record(recorder, model, [0.9, 0.1])
    assert recorder.restore() == 1
    assert_same_weights(weights_of(model), seen[1])
    assert len(load_file(recorder.choice.path)) == 5


def test_files_of_others_are_left_alone(model, tmp_path):
    record(recorder_of(model, folder=tmp_path), model, [0.1, 0.2])
    recorder = recorder_of(model, folder=tmp_path, keep=1)
    others = weight_files(tmp_path)
    with pytest.warns(RuntimeWarning, match="Another training used"):
        recorder.record(1, 0.1)
    others += [Path(recorder.trajectories.paths[0]).with_name("step-1.safetensors"), tmp_path / "mine.pt"]
    for path in others[-2:]:
        path.write_text("mine")
    recorder.record(2, 0.2, path=others[-1])
    record(recorder, model, [0.3, 0.4], start=3)
    assert all(path.exists() for path in others)
    assert recorder.trajectories.paths[1] == str(others[-1])


@pytest.mark.parametrize("keep", [0, 2])
@pytest.mark.parametrize("named", [True, False])
def test_an_earlier_training_is_set_aside_whole_and_resumes(keep, named, tmp_path):
    result = tmp_path / "trajectories.ncoh"
    first = recorder_of(model := network(), folder=tmp_path, keep=keep)
    seen = record(first, model, [0.1, 0.9, 0.2])
    if not named:
        without_the_trainings_name(result)
    # The same seed gives the same readings, and still it is another training.
    second = recorder_of(model := network(), folder=tmp_path, keep=keep)
    with pytest.warns(RuntimeWarning, match="Another training used") as said:
        record(second, model, [0.3, 0.4])
    (aside,) = tmp_path.glob("trajectories-*")
    assert str(aside) in str(said[0].message)
    assert_same_run(nc.load(aside), first.trajectories)
    assert kept_steps(nc.load(aside)) == [2, 3][:keep]
    assert_same_run(nc.load(result), second.trajectories)

    resumed = recorder_of(model, folder=tmp_path, keep=keep)
    resumed.load_state_dict(first.state_dict())
    with pytest.warns(RuntimeWarning, match="Another training used"):
        record(resumed, model, [0.5], start=4)
    assert nc.load(result).source_score.tolist() == [0.1, 0.9, 0.2, 0.5]
    others = [nc.load(path) for path in tmp_path.glob("trajectories-*")]
    assert [kept_steps(run) for run in others if len(run) == 2] == [[1, 2][:keep]]
    assert all(kept_steps(run) is not None for run in others)
    if keep:
        resumed.restore()
        assert_same_weights(weights_of(model), seen[2])


@pytest.mark.parametrize("keep", [0, 2])
def test_a_result_without_the_trainings_name_resumes_in_place(model, keep, tmp_path):
    first, resumed = (recorder_of(model, folder=tmp_path, keep=keep) for _ in range(2))
    record(first, model, [0.1, 0.9])
    without_the_trainings_name(tmp_path / "trajectories.ncoh")
    resumed.load_state_dict(first.state_dict())
    record(resumed, model, [0.5], start=3)
    assert [len(nc.load(path)) for path in tmp_path.glob("*.ncoh")] == [3]


@pytest.mark.parametrize("has_folder", [True, False])
def test_a_recording_of_a_large_targets_first_examples_goes_on_with_those(
    model, has_folder, tmp_path, monkeypatch
):
    target = torch.randn(700, 6, generator=torch.Generator().manual_seed(0))
    options = {"target": target, "folder": tmp_path if has_folder else None}
    with monkeypatch.context() as format_1:
        format_1.setattr(measurement, "spread", lambda count, most: range(min(count, most)))
        first = recorder_of(model, **options)
    seen = record(first, model, [0.1, 0.2])
    assert first.trajectories.target_domain.kept is None

    resumed = recorder_of(model, **options)
    resumed.load_state_dict(first.state_dict())
    seen |= record(resumed, model, [0.3], start=3)

    run = nc.load(tmp_path / "trajectories.ncoh") if has_folder else resumed.trajectories
    assert run.target_domain.kept_rows.tolist() == list(range(512))
    for logits, weights in zip(run.target_domain.logits, seen.values(), strict=True):
        model.load_state_dict(weights)
        torch.testing.assert_close(torch.from_numpy(logits), model.eval()(target[:512]))


def test_two_trainings_at_once_keep_a_result_each(model, tmp_path):
    older, newer = recorder_of(model, folder=tmp_path), recorder_of(model, folder=tmp_path)
    record(older, model, [1])
    with pytest.warns(RuntimeWarning, match="Another training used"):
        record(newer, model, [-1])
    for step in (2, 3):
        record(older, model, [step], start=step)
        record(newer, model, [-step], start=step)
    results = [nc.load(path).source_score.tolist() for path in sorted(tmp_path.glob("*.ncoh"))]
    assert results == [[1, 2, 3], [-1, -2, -3]]


def test_whenever_a_kill_comes_the_result_names_whole_weights(model, tmp_path, monkeypatch):
    recorder, moments = recorder_of(model, folder=tmp_path, keep=1), []
    record(recorder, model, [0.1])

    def watched(action):
        def act(*arguments, **options):
            for path in filter(None, nc.load(tmp_path / "trajectories.ncoh").paths):
                moments.append(load_file(path).keys() == model.state_dict().keys())
            return action(*arguments, **options)

        return act

    for owner, name in ((live_weights, "save_file"), (Path, "replace"), (Path, "unlink"), (Store, "write")):
        monkeypatch.setattr(owner, name, watched(getattr(owner, name)))
    record(recorder, model, [0.2, 0.3], start=2)
    recorder.record(3, 0.3)
    assert len(moments) >= 9 and all(moments)
    assert len(weight_files(tmp_path)) == 1


def test_steps_go_back_only_on_a_resume(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path)
    record(recorder, model, [0.1, 0.2, 0.3, 0.4])
    for step in (1, 3):
        with pytest.raises(nc.CoherenceError, match="load_state_dict"):
            recorder.record(step, 0.5)
    assert (
        kept_steps(recorder.trajectories)
        == kept_steps(nc.load(tmp_path / "trajectories.ncoh"))
        == [1, 2, 3, 4]
    )
    recorder.load_state_dict(recorder.state_dict())
    recorder.record(3, 0.5)
    assert recorder.trajectories.source_score.tolist() == [0.1, 0.2, 0.5]
    with pytest.raises(nc.CoherenceError, match="load_state_dict"):
        recorder.record(1, 0.5)


def test_a_resume_may_correct_the_direction(model):
    wrong, right = (recorder_of(model, metric="wer", higher_is_better=higher) for higher in (True, False))
    record(wrong, model, [{"wer": 0.1}, {"wer": 0.9}])
    right.load_state_dict(wrong.state_dict())
    assert (wrong.choice.step, right.choice.step) == (2, 1)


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


def test_a_full_disk_warns_and_loses_no_numbers(model, tmp_path, monkeypatch):
    def save_half(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    def refuse(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    recorder, resumed = recorder_of(model, folder=tmp_path), recorder_of(model, folder=tmp_path)
    record(recorder, model, [0.9])
    with monkeypatch.context() as full, warnings.catch_warnings(record=True, action="always") as said:
        full.setattr(live_weights, "save_file", save_half)
        full.setattr(sqlite3, "connect", refuse)
        record(recorder, model, [0.5], start=2)
    assert ["No space left" in str(one.message) for one in said] == [True, True]
    resumed.load_state_dict(recorder.state_dict())
    record(resumed, model, [0.6], start=3)
    stored = nc.load(tmp_path / "trajectories.ncoh")
    assert (stored.steps.tolist(), kept_steps(stored), len(weight_files(tmp_path))) == ([1, 2, 3], [1, 3], 2)


def test_each_reading_is_written_once_and_stays_out_of_the_state(model, tmp_path, monkeypatch):
    written, keep = [], Store._keep
    monkeypatch.setattr(Store, "_keep", lambda store, entry: written.append(entry.step) or keep(store, entry))
    recorder = recorder_of(model, folder=tmp_path, keep=2)
    record(recorder, model, range(20))
    assert written == list(range(1, 21))
    assert len(recorder.state_dict()["json"]) < 20 * 200


def test_resuming_elsewhere_leaves_the_first_folder_as_it_was(model, tmp_path):
    first = recorder_of(model, folder=tmp_path / "first", keep=3)
    seen, state = record(first, model, [0.9, 0.5]), first.state_dict()
    record(first, model, [0.4], start=3)
    second = recorder_of(model, folder=tmp_path / "second", keep=2)
    second.load_state_dict(state)
    record(second, model, [0.1, 0.2], start=3)
    assert kept_steps(nc.load(tmp_path / "first" / "trajectories.ncoh")) == [1, 2, 3]
    assert Path(second.choice.path).is_relative_to(tmp_path / "second")
    second.restore()
    assert_same_weights(weights_of(model), seen[1])


def test_a_resume_names_what_has_changed_or_gone(model, tmp_path):
    recorder = recorder_of(model, folder=tmp_path)
    record(recorder, model, [0.1, 0.2])
    with pytest.raises(nc.CoherenceError, match="other examples"):
        recorder_of(model, folder=tmp_path, target=TARGET + 1).load_state_dict(recorder.state_dict())
    with pytest.raises(nc.CoherenceError, match="Resume with folder="):
        recorder_of(model).load_state_dict(recorder.state_dict())
    (tmp_path / "trajectories.ncoh").unlink()
    with pytest.warns(RuntimeWarning, match="Resuming without 2 recorded steps"):
        recorder_of(model, folder=tmp_path).load_state_dict(recorder.state_dict())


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
