"""A sweep's faster ways give the same numbers, or say that they do not."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from core.small import FACTORY, assert_moments, batch_sizes, counting, network, record, rows, save_run
from torch import nn

import neural_coherence as nc
from neural_coherence._models import acceleration
from neural_coherence._results.notes import Kind
from neural_coherence._sweep import measure, reader
from neural_coherence._sweep.staging import Staging

pytestmark = pytest.mark.filterwarnings("ignore:This hardware is not built")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Convolutional(nn.Module):
    def __init__(self, flatten):
        super().__init__()
        self.convolution, self.head, self.flatten = nn.Conv2d(3, 4, 1), nn.Linear(16, 3), flatten
        self.layouts = []

    def forward(self, images):
        self.layouts.append("usual" if images.is_contiguous() else "channels-last")
        return self.head(self.flatten(self.convolution(images)))


@pytest.fixture
def fast_hardware(monkeypatch):
    """As if every model were large, on a machine that is built for bfloat16."""
    monkeypatch.setattr(acceleration, "has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr(acceleration, "LARGE_MODEL", 0)


@pytest.mark.parametrize(
    ("flatten", "layout"),
    [
        (lambda x: x.flatten(1), "channels-last"),
        (lambda x: x.view(len(x), -1), "usual"),  # fails on channels-last
        (lambda x: x.as_strided((len(x), 16), (16, 1)), "usual"),  # silently gives other values
    ],
)
def test_channels_last_is_used_only_where_it_changes_nothing(flatten, layout, tmp_path, monkeypatch):
    monkeypatch.setattr(acceleration, "MANY_CONVOLUTIONS", 1)
    folder = save_run(tmp_path / "run", range(2), lambda _: Convolutional(flatten))
    model, images = Convolutional(flatten), {"source": rows(6, 3, 2, 2), "target": rows(5, 3, 2, 2, seed=1)}
    run = nc.measure(model, folder, **images)
    assert model.layouts[-1] == layout
    model.load_state_dict(torch.load(folder / "epoch-1.pt"))
    assert_moments(run.target[1:], record(model, **images).target)


@pytest.mark.usefixtures("fast_hardware")
def test_bfloat16_is_recorded_printed_and_close(folder, examples):
    exact = nc.measure(network(), folder, **examples, precision="float32")
    nc.measure(network(), folder, **examples).save("run.ncoh")
    rounded = nc.load("run.ncoh")
    assert (exact.header.precision, rounded.header.precision) == ("float32", "bfloat16")
    assert Kind.PRECISION not in [note.kind for note in nc.select_checkpoint(exact).notes]
    choice = nc.select_checkpoint(rounded)
    (note,) = (note for note in choice.notes if note.kind == Kind.PRECISION)
    assert "bfloat16" in note and note in " ".join(str(choice).split())
    assert_moments(rounded.target, exact.target, 0.03)
    assert not np.array_equal(rounded.target, exact.target)


@pytest.mark.parametrize("lacks", ["hardware", "size"])
def test_bfloat16_is_no_default_where_it_gains_nothing(lacks, folder, examples, monkeypatch):
    monkeypatch.setattr(acceleration, "has_fast_bfloat16", lambda device: lacks != "hardware")
    if lacks != "size":
        monkeypatch.setattr(acceleration, "LARGE_MODEL", 0)
    assert nc.measure(network(), folder, **examples).header.precision == "float32"


@pytest.mark.usefixtures("fast_hardware")
@pytest.mark.parametrize(
    "forward",
    [
        lambda model, batch: torch.from_numpy(model(batch).numpy()),  # NumPy has no bfloat16
        lambda model, batch: model(batch) + 1000 - 1000,  # rounding takes all that there is
    ],
)
def test_a_model_that_bfloat16_breaks_stays_in_float32(forward, folder, examples):
    assert nc.measure(network(), folder, **examples, forward=forward).header.precision == "float32"


@pytest.mark.usefixtures("fast_hardware")
def test_a_recorder_and_a_float64_model_keep_their_precision(folder, examples):
    assert record(network(), **examples).header.precision == "float32"
    assert nc.measure(network().double(), folder, **examples).header.precision == "float64"


def test_asking_for_bfloat16_where_it_is_slow_warns_before_the_work(folder, examples, monkeypatch):
    monkeypatch.setattr(measure, "has_fast_bfloat16", lambda device: False)
    with pytest.warns(UserWarning, match="float32 is far faster"):
        nc.measure(network(), folder, **examples, precision="bfloat16")


def test_a_models_own_way_of_loading_is_followed(folder, examples):
    def doubling(module, state, prefix, *_):
        state[f"{prefix}weight"] = 2 * state[f"{prefix}weight"]

    model = network()
    model[0].register_load_state_dict_pre_hook(doubling)
    run = nc.measure(model, folder, **examples)
    model.load_state_dict(torch.load(folder / "epoch-3.pt"))
    assert_moments(run.target[3:], record(model, **examples).target)


def test_a_mistyped_option_is_named(folder, examples):
    with pytest.raises(nc.CoherenceError, match="no option 'imagesize'"):
        nc.measure(network(), folder, **examples, imagesize=3)


def test_stored_numbers_serve_one_precision_only(folder, examples):
    with counting() as measured:
        for precision in ("float32", "bfloat16", "auto", "bfloat16"):
            nc.measure(network(), folder, **examples, precision=precision, store="run.ncoh")
    assert len(measured) == 2 * (4 + 1)


def test_the_command_takes_the_precision(folder, examples, ncoh, tmp_path):
    (tmp_path / "model.py").write_text(FACTORY)
    for name, values in examples.items():
        np.save(f"{name}.npy", values.numpy())
    given = "select", folder, "--model", "model.py:build", "--source", "source.npy", "--target", "target.npy"
    assert "bfloat16" in ncoh(*given, "--precision", "bfloat16")
    assert "bfloat16" not in ncoh(*given)
    with pytest.raises(nc.CoherenceError, match="precision must be auto, float32 or bfloat16, not 'half'"):
        nc.measure(network(), folder, **examples, precision="half")


def test_reading_ahead_changes_nothing_and_passes_over_a_broken_file(folder, examples):
    paths = sorted(folder.iterdir())
    paths[1].write_bytes(paths[1].read_bytes()[:500])
    in_turn = nc.measure(network(), paths, **examples)
    with patch.object(reader, "READ_AHEAD_BYTES", 0):
        ahead = nc.measure(network(), paths, **examples)
    assert list(ahead.steps) == [0, 2, 3] and ahead.header == in_turn.header
    np.testing.assert_equal(ahead.target, in_turn.target)


def test_staged_memory_is_used_again_but_never_while_a_view_of_it_lives():
    staging, size = Staging(), 1 << 20
    view = staging.allocate(size).view(torch.float32)[:3]
    address = view.data_ptr()
    other = staging.allocate(size)
    assert other.data_ptr() != address
    del view
    assert staging.allocate(size).data_ptr() == address


def with_room_for(most, error=torch.OutOfMemoryError):
    def forward(model, batch):
        output = model(batch)
        if len(batch) > most:
            raise error
        return output

    return forward


def test_no_room_for_the_first_look_is_a_clear_error(folder, examples):
    with pytest.raises(nc.CoherenceError, match="no memory"):
        nc.measure(network(), folder, **examples, forward=with_room_for(1))


def test_a_batch_that_is_part_of_the_result_is_never_halved():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4, track_running_stats=False))
    with pytest.raises(nc.CoherenceError, match="no memory"):
        nc.Recorder(
            model, source=torch.randn(8, 4), target=torch.randn(8, 4), forward=with_room_for(4)
        ).record(0)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError("MPS backend out of memory")])
def test_a_batch_that_does_not_fit_is_halved(error, folder, examples):
    forward = with_room_for(3, error)
    with batch_sizes() as sizes:
        run = nc.measure(network(), folder, **examples, forward=forward)
    assert min(sizes) in (2, 3)
    assert_moments(run.source, nc.measure(network(), folder, **examples).source)


@needs_cuda
@pytest.mark.parametrize("read_ahead_bytes", [0, 1 << 30])
def test_a_gpu_gives_the_numbers_of_the_cpu(read_ahead_bytes, folder, examples):
    with patch.object(reader, "READ_AHEAD_BYTES", read_ahead_bytes):
        run = nc.measure(model := network(), folder, **examples, device="cuda")
    assert model[0].weight.device.type == "cpu"
    assert_moments(run.target, nc.measure(model, folder, **examples).target)
