"""A recording's folder loses nothing to another training, a kill or a full disk."""

import errno
import sqlite3
import warnings
from pathlib import Path

import pytest
from safetensors.torch import load_file
from training.recordings import record, recorder_of, weight_files, without_the_trainings_name
from training.trainings import assert_same_run, assert_same_weights, kept_steps, network, weights_of

import neural_coherence as nc
from neural_coherence._results.store import Store
from neural_coherence._training import live_weights

pytestmark = pytest.mark.filterwarnings("error:neural-coherence")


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
