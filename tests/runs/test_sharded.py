"""Checkpoints that are split by rank."""

import os
import pickle
import shutil
import socket
from functools import partial

import lightning
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers as hf
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.utils import save_fsdp_model
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from runs.opening import open_run
from runs.small_runs import assert_same, halved, network, reasons, scores, snapshot, steps
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.utils.data import DataLoader, TensorDataset
from training.trainings import in_processes

import neural_coherence as nc
from neural_coherence._errors import CoherenceError
from neural_coherence._export.writing import write_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.distributed is")

INPUTS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
LABELS = torch.arange(40) % 3


def consolidated(folder):
    """By torch itself."""
    dcp_to_torch_save(folder, file := folder.parent / ".whole.pt")
    return torch.load(file, weights_only=False)


def bert(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    return hf.BertForMaskedLM(hf.BertConfig(vocab_size=9, architectures=["BertForMaskedLM"], **sizes))


class Sharded(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.loss = network(), torch.nn.CrossEntropyLoss(weight=torch.ones(3))

    def configure_model(self):
        fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        return self.loss(self.net(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_acc", (1 + self.current_epoch) / 4)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


def train_on_two_ranks(rank, folder, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))

    model = network()
    fully_shard(model[0], mesh=mesh, shard_placement_fn=lambda weight: Shard(weight.ndim - 1))
    optimizer = torch.optim.Adam(fully_shard(model, mesh=mesh).parameters(), lr=0.01)
    for step in (10, 20, 30):
        torch.nn.functional.cross_entropy(model(INPUTS), LABELS).backward()
        optimizer.step()
        weights, moments = get_state_dict(model, optimizer)
        state = {"app": {"model": weights, "optim": moments}, "step": step, "val_loss": 1 / step}
        dcp.save(state, checkpoint_id=folder / "plain" / f"save_{step}")

    data = DataLoader(TensorDataset(INPUTS, LABELS), batch_size=10)
    lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1),
        default_root_dir=folder / "lightning",
        callbacks=[ModelCheckpoint(save_top_k=-1, save_last=True)],
        max_epochs=2,
        enable_progress_bar=False,
    ).fit(Sharded(), data, data)

    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    for step in (1, 2):  # what the Hugging Face Trainer calls, which itself runs FSDP on accelerators only
        save = folder / "trainer" / f"checkpoint-{step}"
        save_fsdp_model(plugin, Accelerator(cpu=True), fully_shard(bert(step), mesh=mesh), save)
        history = [{"step": step, "eval_loss": 1 / step}]
        hf.TrainerState(global_step=step, log_history=history).save_to_json(save / "trainer_state.json")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        folder, port = tmp_path_factory.mktemp("ranks"), free.getsockname()[1]
    assert in_processes(*(partial(train_on_two_ranks, rank, folder, port) for rank in (0, 1))) == [0, 0]
    return folder


def test_shards_are_read_as_torch_consolidates_them(saved):
    run = open_run(saved / "plain")
    assert (steps(run), scores(run)) == ([10, 20, 30], [1 / 10, 1 / 20, 1 / 30])
    for checkpoint in run.checkpoints:
        expected = consolidated(saved / "plain" / f"save_{checkpoint.step}")["app"]["model"]
        assert_same(run.read(checkpoint, network()), expected)
    assert steps(open_run(saved / "plain" / "save_20")) == [20]


def test_torch_loads_their_average(saved, tmp_path):
    choice = nc.select_checkpoint(nc.measure(network(), saved / "plain", source=INPUTS, target=INPUTS[:5]))
    averaged = nc.average(choice, tmp_path / "mean", model=network(), top=2)
    parts = [consolidated(saved / "plain" / f"save_{step}")["app"]["model"] for step in averaged]
    dcp.load({"app": {"model": (loaded := network(9).state_dict())}}, checkpoint_id=tmp_path / "mean")
    for key in ("0.weight", "3.weight", "3.bias"):
        torch.testing.assert_close(loaded[key], (parts[0][key] + parts[1][key]) / 2)


def test_lightnings_shards(saved, tmp_path):
    run = open_run(saved / "lightning")
    assert (run.trainer, steps(run), scores(run)) == ("Lightning", [2, 4], [0.25, 0.5])
    assert list(reasons(run)) == ["last.ckpt"]
    nc.ship(network(), saved / "lightning", out := tmp_path / "out.ckpt", source=INPUTS, target=INPUTS[:5])
    Sharded().load_state_dict(state := consolidated(out)["state_dict"])
    assert torch.equal(state["net.0.weight"], run.read(run.checkpoints[-1], network())["0.weight"])
    assert torch.load(out / "meta.pt")["global_step"] == 4


def test_the_trainers_shards_become_a_pretrained_folder(saved, tmp_path):
    bert(0).config.save_pretrained(saved / "trainer")
    run = open_run(saved / "trainer")
    model = run.model().model
    assert (steps(run), scores(run)) == ([1, 2], [1, 0.5])
    assert_same(state := run.read(run.checkpoints[1], model), bert(2).state_dict())
    write_checkpoint(run, halved(state), run.checkpoints[1], model, tmp_path / "out")
    assert_same(hf.AutoModelForMaskedLM.from_pretrained(tmp_path / "out").state_dict(), halved(state))


def test_unfinished_saves_are_named_and_their_metadata_is_not_run(saved, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for step in (1, 2, 3, 4):
        shutil.copytree(saved / "plain" / "save_10", tmp_path / f"step-{step}")
    (tmp_path / "step-2" / ".metadata").unlink()
    os.truncate(tmp_path / "step-3" / "__1_0.distcp", 100)
    (tmp_path / "step-4" / ".metadata").write_bytes(pickle.dumps(Touches()))
    assert list(reasons(open_run(tmp_path))) == ["step-2", "step-3", "step-4"]
    assert not (tmp_path / "ran").exists()


def save_as_deepspeed(folder, model, names=("mp_rank_00",), **facts):
    folder.mkdir(parents=True)
    for name in names:
        torch.save(
            {"module": model.state_dict(), "optimizer": None, **facts}, folder / f"{name}_model_states.pt"
        )
    for rank in (0, 1):
        (folder / f"bf16_zero_pp_rank_{rank}_mp_rank_00_optim_states.pt").touch()


@pytest.mark.parametrize(
    "layout", ["global_step{}", "tag{}x", "checkpoint-{0}/global_step{0}", "{}.ckpt/checkpoint"]
)
def test_deepspeeds_whole_weights(tmp_path, layout):
    for step in (5, 10):
        save_as_deepspeed(tmp_path / "run" / layout.format(step), network(step), global_steps=step)
    run = open_run(tmp_path / "run")
    assert (steps(run), run.skipped) == ([5, 10], ())
    assert_same(state := run.read(run.checkpoints[1], network()), snapshot(network(10)))
    write_checkpoint(run, halved(state), run.checkpoints[1], network(), tmp_path / "out")
    (written,) = (tmp_path / "out").rglob("*.pt")
    assert_same(torch.load(written)["module"], halved(state))


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        (
            ["zero_pp_rank_0_mp_rank_00", "zero_pp_rank_1_mp_rank_00"],
            "zero_to_fp32.py .*global_step5 --tag global_step5",
        ),
        (["mp_rank_00", "mp_rank_01"], "by tensor"),
        (["mp_rank_00", "layer_0_expert_0_mp_rank_00"], "expert"),
    ],
)
def test_deepspeeds_split_weights_are_refused_by_name(tmp_path, names, advice):
    save_as_deepspeed(tmp_path / "global_step5", network(), names)
    with pytest.raises(CoherenceError, match=advice):
        open_run(tmp_path)
