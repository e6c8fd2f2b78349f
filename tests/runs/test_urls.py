"""Runs, examples and outputs at URLs."""

import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
import transformers as hf
from runs.opening import open_run
from runs.small_runs import assert_same, halved, network, reasons, save_networks, snapshot, steps
from torch.utils.tensorboard import SummaryWriter

import neural_coherence as nc
from neural_coherence._checkpoints import runs_in
from neural_coherence._copies import filled, mirrored
from neural_coherence._errors import CoherenceError
from neural_coherence._export.writing import write_checkpoint
from neural_coherence._urls import TransferError, as_path

INPUTS = torch.randn(40, 4, generator=torch.Generator().manual_seed(0))
EXAMPLES = {"source": INPUTS, "target": INPUTS[:5] + 1}


@pytest.fixture
def local(tmp_path):
    save_networks(tmp_path / "run", ["net_1.pt", "net_2.pt", "net_3.pt", "last.pt"])
    with SummaryWriter(tmp_path / "run" / "logs") as writer:
        for step, value in enumerate([0.25, 0.75, 0.5], 1):
            writer.add_scalar("val/acc", value, step)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://KEY:a/b+c@bucket/run/", "s3://bucket/run"),
        ("sftp://me:p@ss@host:22/run", "sftp://host:22/run"),
        ("https://token@host/a.pt?X-Amz-Signature=a%2Fb&x=1", "https://host/a.pt"),
        ("http://host:80/a@b/x?.pt", "http://host:80/a@b/x?.pt"),
        ("abfs://container@account.net/run", "abfs://container@account.net/run"),
        ("hdfs:///user/run", "hdfs:///user/run"),
        ("file:///a/b", "/a/b"),
    ],
)
def test_a_url_is_shown_without_its_credentials(given, shown):
    assert str(path := as_path(given)) == shown
    assert str((path / "x").parent) == str(pickle.loads(pickle.dumps(path))) == shown


def test_a_run_gives_what_its_local_copy_gives(bucket, local):
    url = bucket.put(local)
    there, here = (nc.measure(network(), run, **EXAMPLES) for run in (url, local))
    assert there.paths == tuple(f"{url}/net_{step}.pt" for step in (1, 2, 3))
    assert list(there.source_score) == [0.25, 0.75, 0.5]
    np.testing.assert_array_equal(there.target, here.target)
    assert list(reasons(open_run(url))) == ["last.pt"]
    bucket.put(local, "second")
    assert runs_in(bucket.url) == {"run": url, "second": f"{bucket.url}/second"}
    bucket.files.put(str(local / "last.pt"), f"{url}/net_4.pt")
    assert steps(open_run(url)) == [1, 2, 3, 4]
    with pytest.raises(CoherenceError, match="does not exist"):
        open_run(f"{url}/nowhere")


def test_the_optimisers_state_stays_where_it_is(bucket, tmp_path):
    moments = {"state": {0: torch.zeros(3 << 20)}, "param_groups": []}
    torch.save({"model": network().state_dict(), "optimizer": moments}, tmp_path / "whole_1.pt")
    torch.save(moments, tmp_path / "optimizer_1.pt")
    run = open_run(bucket.put(tmp_path))
    assert_same(run.read(run.checkpoints[0], network(1)), snapshot(network()))
    assert bucket.sent["optimizer_1.pt"] == 0
    assert bucket.sent["whole_1.pt"] < (tmp_path / "whole_1.pt").stat().st_size / 4


def test_a_failed_read_is_tried_again_and_then_an_error(bucket, local):
    url = bucket.put(local)
    bucket.failures["GET", "net_2.pt"] = 2
    run = open_run(url)
    assert steps(run) == [1, 2, 3]
    for method in ("GET", "HEAD"):
        bucket.failures[method, "net_2.pt"] = 1000
        for work in (partial(open_run, url), partial(run.read, run.checkpoints[1], network())):
            with pytest.raises(TransferError, match=r"net_2\.pt"):
                work()
        bucket.failures.clear()


def test_folders_are_read_and_written(bucket, tmp_path):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=6, **sizes))
    model.save_pretrained(tmp_path / "run" / "checkpoint-1")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good"]
    hf.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained(tmp_path / "run")
    run = open_run(bucket.put(tmp_path / "run"))
    built, (checkpoint,) = run.model(), run.checkpoints
    assert any(Path(place, "tokenizer.json").is_file() for place in built.config_places)
    state, out = halved(run.read(checkpoint, built.model)), as_path(f"{bucket.url}/out")

    bucket.failures["PUT", "tokenizer.json"] = 1000
    with pytest.raises(TransferError, match="kept at") as refusal:
        write_checkpoint(run, state, checkpoint, built.model, out)
    assert not bucket.files.find(str(out))
    Path(str(refusal.value).rpartition(" ")[2][:-1]).parent.rename(tmp_path / "kept")
    bucket.failures.clear()
    write_checkpoint(run, state, checkpoint, built.model, out)
    bucket.files.get(str(out), str(tmp_path / "out"), recursive=True)
    for folder in ("out", "kept/out"):
        assert_same(type(model).from_pretrained(tmp_path / folder).state_dict(), state)
    with pytest.raises(CoherenceError, match="exists already"):
        write_checkpoint(run, state, checkpoint, built.model, out)


@pytest.mark.filterwarnings("ignore:.*torch.distributed is")
def test_shards(bucket, tmp_path):
    for step in (1, 2):
        dcp.save({"model": network(step).state_dict()}, checkpoint_id=tmp_path / f"step-{step}", no_dist=True)
    run = open_run(bucket.put(tmp_path))
    assert_same(run.read(run.checkpoints[1], network()), snapshot(network(2)))


def test_only_the_examples_that_are_used_are_fetched(bucket, tmp_path):
    for name in ("cat/1.png", "cat/2.png", "dog/1.jpg", "labels.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    url = bucket.put(tmp_path, "val")
    folder = Path(mirrored(url, [".csv"]))
    assert Path(filled(str(folder / "cat/2.png"))).read_text() == "cat/2.png"
    assert ((folder / "labels.csv").read_text(), bucket.sent["1.png"]) == ("labels.csv", 0)
    pattern = Path(mirrored(f"{url}/*/1.*", []))
    assert sorted(file.name for file in pattern.parents[1].rglob("*.*")) == ["1.jpg", "1.png"]
    assert Path(mirrored(f"{url}/labels.csv", [".csv"])).read_text() == "labels.csv"


def test_a_web_server_that_sends_whole_files(local):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=local)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        run = open_run([f"http://127.0.0.1:{web.server_port}/net_{n}.pt?token=a" for n in (1, 2)])
        assert_same(run.read(run.checkpoints[1], network()), snapshot(network(1)))
        assert run.checkpoints[1].location.endswith("/net_2.pt")
        web.shutdown()
