"""Two real processes on loopback. Each check runs on both ranks, and a failed one ends its process."""

import os
import socket
import warnings
from datetime import timedelta
from functools import partial

import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from training import trainings
from training.trainings import (
    BEST_STEP,
    INPUTS,
    TARGET,
    Module,
    assert_same_weights,
    in_processes,
    kept_steps,
    network,
    plain,
    weights_of,
)

import neural_coherence as nc
from neural_coherence._training import ranks

OPTIONS = {"method": "source-val", "patience": 2, "keep": 2, "restore": True}


def sharded(model, **options):
    mesh = init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


class ShardedModule(Module):
    def configure_model(self):
        sharded(self.network)


def parameters_of(model, state):
    """BatchNorm's statistics differ by rank; rank 0's are the ones that ship."""
    return {name: state[name] for name, _ in model.named_parameters()}


def check_training(root, loop, make_settings=dict):
    """Bit-identical up to the stop, which all ranks agree on; then all hold the pick."""
    bare = loop(root / "bare", None, **make_settings())
    trained = loop(root / "recorded", OPTIONS, **make_settings())
    assert max(trained.seen) == 8
    assert_same_weights(trained.seen, {step: bare.seen[step] for step in trained.seen})
    restored, best = weights_of(trained.model), trained.seen[BEST_STEP]
    assert_same_weights(parameters_of(trained.model, restored), parameters_of(trained.model, best))
    (result,) = root.rglob("trajectories.ncoh")
    assert kept_steps(nc.load(result)) == kept_steps(trained.recorder.trajectories) == [BEST_STEP, 8]
    assert len(list(result.parent.glob(".weights-*/*"))) == 2
    return trained


def check_plain(root, wrap):
    rank = distributed.get_rank()
    trained = check_training(root, plain, lambda: {"wrap": wrap, "rows": slice(rank, None, 2)})
    return trained.recorder


def check_numbers_and_resume(root, wrap):
    recorder, alone = check_plain(root, wrap), network()
    run = recorder.trajectories
    swept = nc.measure(alone, list(filter(None, run.paths)), source=INPUTS, target=TARGET)
    torch.testing.assert_close(swept.target, run.target[[1, 3]])
    options = {"method": "source-val", "patience": 2, "folder": root / "elsewhere"}
    resumed = nc.Recorder(wrap(network()), source=INPUTS, target=TARGET, **options)
    resumed.load_state_dict(recorder.state_dict())
    assert resumed.should_stop and resumed.restore() == BEST_STEP


def check_failures(root, wrap):
    model, leads = network(), distributed.get_rank() == 0
    wrapped = wrap(model)
    with pytest.raises(nc.CoherenceError, match="Cannot write"):
        nc.Recorder(wrapped, source=INPUTS, target=TARGET, folder=__file__)
    recorder = nc.Recorder(wrapped, source=INPUTS, target=TARGET, folder=root)
    recorder.record(1, 0.5 if leads else None)  # only rank 0 validated
    model[0].bias.detach().mul_(torch.nan)
    with warnings.catch_warnings(record=True, action="always") as said:
        recorder.record(2, 0.6)
    assert sum("Step 2 is not recorded" in str(one.message) for one in said) == leads
    assert recorder.trajectories.source_score.tolist() == [0.5]


def ddp(root):
    check_numbers_and_resume(root / "training", DistributedDataParallel)
    check_failures(root / "failures", DistributedDataParallel)


def fsdp(root):
    check_numbers_and_resume(root / "training", sharded)
    check_failures(root / "failures", sharded)
    check_plain(root / "mixed", sharded_in_bfloat16)
    with pytest.raises(nc.CoherenceError, match="same source and target"):
        nc.Recorder(sharded(network()), source=INPUTS, target=TARGET[distributed.get_rank() :])


def sharded_in_bfloat16(model):
    model[1] = torch.nn.LayerNorm(8)  # BatchNorm refuses weights of less precision than its statistics
    return sharded(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16))


def lightning_ddp(root):
    check_training(root, trainings.with_lightning, lambda: {"devices": 2, "strategy": DDPStrategy()})


def lightning_fsdp(root):
    def settings():
        strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        return {"devices": 2, "strategy": strategy, "module": ShardedModule()}

    check_training(root, trainings.with_lightning, settings)


def transformers_ddp(root):
    trained = check_training(root, trainings.with_transformers, lambda: {"ddp_backend": "gloo"})
    assert isinstance(trained.trainer.model_wrapped, DistributedDataParallel)


def one_rank_alone(root):
    model, ranks.TIMEOUT = DistributedDataParallel(network()), timedelta(seconds=1)
    if distributed.get_rank() == 0:
        nc.Recorder(model, source=INPUTS, target=TARGET).record(1, 0.5)
        nc.Recorder(model, source=INPUTS, target=TARGET, folder=root, distributed=False).record(1, 0.5)
        with pytest.raises(nc.CoherenceError, match="on one alone with distributed=False"):
            nc.Recorder(model, source=INPUTS, target=TARGET, folder=root)
    distributed.barrier()
    assert kept_steps(nc.load(root / "trajectories.ncoh")) == [1]


def as_rank(rank, port, check, root):
    launch = {"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    launch |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "TORCHELASTIC_RUN_ID": "test"}
    launch["GLOO_SOCKET_IFNAME"] = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update({name: str(value) for name, value in launch.items()})
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", timeout=timedelta(seconds=trainings.TIMEOUT / 2))
    check(root)
    distributed.barrier()
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    "check", [ddp, fsdp, lightning_ddp, lightning_fsdp, transformers_ddp, one_rank_alone]
)
def test_on_two_ranks(check, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert in_processes(*(partial(as_rank, rank, port, check, tmp_path) for rank in (0, 1))) == [0, 0]


def test_older_kinds_of_sharding_are_refused():
    model = network()
    model[0].weight.ds_id = 0  # how DeepSpeed marks a parameter that it has split
    with pytest.raises(nc.CoherenceError, match="Use FSDP2"):
        nc.Recorder(model, source=INPUTS, target=TARGET)
