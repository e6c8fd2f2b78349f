"""A series of revisions, through the real hub client and a stand-in for the hub on loopback."""

import hashlib
import json
import re
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers as hf
from runs.opening import open_run
from runs.small_runs import assert_same, scores, steps

import neural_coherence as nc
from neural_coherence._checkpoints.hub_model import fetched_if_published
from neural_coherence._errors import CheckpointError, CoherenceError
from neural_coherence._export.writing import write_checkpoint

CONFIG = {"vocab_size": 9, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
BRANCHES = {
    "pythia": ["main", "step1000", "step0", "step16"],
    "olmo": ["stage1-step1000-tokens5B", "stage1-step20000-tokens84B", "stage2-step1000-tokens5B"],
    "single": ["main"],
}


def digest(content: bytes) -> str:
    return hashlib.sha1(content).hexdigest()


@pytest.fixture(scope="module")
def revisions(tmp_path_factory):
    made = {}
    for name in BRANCHES["pythia"]:
        model, folder = (
            hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(intermediate_size=8, **CONFIG)),
            tmp_path_factory.mktemp(name),
        )
        model.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
        (folder / "modeling.py").write_text("")
        (folder / "optimizer.pt").write_text("")
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        made[digest(name.encode())] = SimpleNamespace(state=model.state_dict(), files=files)
    return made


@pytest.fixture
def downloads(revisions, monkeypatch, tmp_path):
    """Serves the repositories, and lists the files that were downloaded from them."""
    downloaded = []

    class StandIn(BaseHTTPRequestHandler):
        def do_GET(self):
            path, status, commit = self.path.partition("?")[0], 200, ""
            if (found := re.fullmatch(r"/api/models/org/(\w+)/refs", path)) and found[1] in BRANCHES:
                refs = [{"name": n, "ref": n, "targetCommit": digest(n.encode())} for n in BRANCHES[found[1]]]
                body = json.dumps({"branches": refs, "tags": [], "converts": []}).encode()
            elif (found := re.fullmatch(r"/api/models/org/pythia/tree/(\w+)", path)) and found[
                1
            ] in revisions:
                files = [{"type": "file", "path": n, "size": 1, "oid": n} for n in revisions[found[1]].files]
                body = json.dumps(files).encode()
            elif found := re.fullmatch(r"/org/pythia/resolve/(\w+)/(.+)", path):
                commit, body = found[1], revisions[found[1]].files[found[2]]
                downloaded.extend([found[2]] if self.command == "GET" else [])
            else:
                status, body = 404, b""
            self.send_response(status)
            for header in {
                "Content-Length": len(body),
                "ETag": digest(body),
                "X-Repo-Commit": commit,
            }.items():
                self.send_header(*map(str, header))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"

        def only_the_stand_in(request):
            if not str(request.url).startswith(f"{address}/"):
                pytest.fail(f"The test would have left this machine: {request.url}")

        monkeypatch.setitem(huggingface_hub.get_session().event_hooks, "request", [only_the_stand_in])
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        file_address = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", file_address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        yield downloaded
        server.shutdown()


def test_revisions_are_fetched_one_at_a_time_and_not_kept(downloads, revisions, tmp_path):
    run = open_run("hf://org/pythia")
    assert steps(run) == [0, 16, 1000]
    assert run.checkpoints[1].path == "hf://org/pythia@step16"
    assert [skipped.path for skipped in run.skipped] == ["hf://org/pythia@main"]
    model = run.model(None).model
    assert downloads == ["config.json"]
    for checkpoint in run.checkpoints:
        assert_same(run.read(checkpoint, model), revisions[checkpoint.revision].state)
        assert not list(tmp_path.rglob("*.safetensors"))
    assert (downloads.count("model.safetensors"), downloads.count("pytorch_model.bin")) == (3, 0)


def test_a_revision_is_written_as_a_local_folder(downloads, tmp_path):
    run = open_run("hf://org/pythia")
    model = run.model(None).model
    write_checkpoint(run, model.state_dict(), run.checkpoints[0], model, tmp_path / "mean")
    assert_same(hf.AutoModelForCausalLM.from_pretrained(tmp_path / "mean").state_dict(), model.state_dict())
    assert (tmp_path / "mean" / "modeling.py").exists()
    assert not {"optimizer.pt", "pytorch_model.bin"} & set(downloads)


def test_a_failed_download_ends_the_sweep(downloads, revisions, monkeypatch):
    monkeypatch.delitem(revisions, digest(b"step16"))
    ids = torch.randint(9, (4, 3))
    with pytest.raises(CoherenceError, match="download of hf://org/pythia@step16") as raised:
        nc.measure(None, "hf://org/pythia", source={"input_ids": ids}, target={"input_ids": ids.flip(1)})
    assert not isinstance(raised.value, CheckpointError)


def test_stages_are_separate_series(downloads, tmp_path):
    with pytest.raises(
        CoherenceError, match=r"2 series.*\n  hf://org/olmo@stage1-step\*-tokens\* \(2 saved\)"
    ):
        open_run("hf://org/olmo")
    (tmp_path / "scores.csv").write_text("step,val_loss\n1000,3.5\n20000,2.5\n")
    run = open_run("hf://org/olmo@stage1-*", scores=tmp_path / "scores.csv")
    assert (steps(run), scores(run)) == ([1000, 20000], [3.5, 2.5])
    with pytest.raises(CoherenceError, match="download of"):
        run.read(run.checkpoints[0], torch.nn.Identity())


@pytest.mark.parametrize(("name", "message"), [("single", "no revisions named"), ("gone", "Cannot list")])
def test_a_repository_without_a_series(downloads, name, message):
    with pytest.raises(CoherenceError, match=message):
        open_run(f"hf://org/{name}")


def test_one_model_goes_by_its_name_on_the_hub(monkeypatch, tmp_path):
    model = hf.GPTNeoXForCausalLM(hf.GPTNeoXConfig(intermediate_size=8, **CONFIG))
    model.save_pretrained(tmp_path)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *args, **options: tmp_path)
    for location in (fetched_if_published("org/name@v2"), ["hf://org/name@v2"]):
        (checkpoint,) = (run := open_run(location)).checkpoints
        assert checkpoint.path == checkpoint.location == "hf://org/name@v2"
        assert_same(run.read(checkpoint, run.model().model), model.state_dict())
