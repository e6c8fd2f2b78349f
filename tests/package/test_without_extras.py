"""The wheel as a user gets it: outside the checkout, with only its declared dependencies."""

import json
import re
import shlex

import numpy as np
import pytest
import torch
from package.environments import EXTRAS
from packaging.requirements import Requirement
from PIL import Image

NETWORK = """
from torch import nn

def build():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))
"""
SELECT = """
import importlib, pkgutil
import neural_coherence as nc
from network import build

for module in pkgutil.walk_packages(nc.__path__, "neural_coherence."):
    if ".integrations." not in module.name and not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(nc.__file__)
print(nc.select_checkpoint(nc.measure(build(), "run", source="source", target="target")).path)
"""
# One process for all, since each would spend seconds on importing torch.
ATTEMPT = """
import json, sys
import neural_coherence as nc
from neural_coherence._cli.demo import demo
from network import build

def measure(model=build(), run="run", target="target", **options):
    nc.measure(model, run, source="source", target=target, **options)

complaints = {}
for attempt in sys.argv[1:]:
    try:
        exec(attempt)
    except nc.CoherenceError as error:
        complaints[attempt] = str(error)
print(json.dumps(complaints))
"""
NEEDS = {
    "measure(model='timm:resnet18')": "timm",
    "measure(model='torchvision:resnet18')": "timm",
    "measure(run='hf://org/name')": "transformers",
    "measure(target='target.parquet')": "parquet",
    "import neural_coherence.integrations.transformers": "transformers",
    "import neural_coherence.integrations.lightning": "lightning",
    "measure(ray=True)": "ray",
    "demo()": "demo",
}


@pytest.fixture(scope="module", autouse=True)
def plain_run(bare):
    """Checkpoints of a loop that wrote nothing else, of which the third is by far the best on the source."""
    (bare.folder / "network.py").write_text(NETWORK)
    (bare.folder / "target.parquet").write_bytes(b"PAR1")
    exec(NETWORK, network := {})
    torch.manual_seed(0)
    for name in ("run", "source", "target"):
        (bare.folder / name).mkdir()
    for epoch, accuracy in enumerate([0.1, 0.2, 0.9, 0.2, 0.1]):
        state = {"model": network["build"]().state_dict(), "val_acc": accuracy}
        torch.save(state, bare.folder / f"run/epoch-{epoch}.pt")
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(13, 8, 8, 3), dtype="uint8")):
        Image.fromarray(pixels).save(bare.folder / ("source" if index < 8 else "target") / f"{index}.png")


@pytest.fixture(scope="module")
def complaints(bare) -> dict[str, str]:
    return json.loads(bare.run("python", "-c", ATTEMPT, *NEEDS).stdout.splitlines()[-1])


def test_the_command_selects_from_a_plain_folder_and_reports(bare):
    arguments = "select run --source source --target target --model network.py:build --json --report why.html"
    answer = json.loads(bare.run("ncoh", *arguments.split()).stdout)
    assert answer["path"] == str(bare.folder / "run/epoch-2.pt")
    assert "epoch-2.pt" in (bare.folder / "why.html").read_text()


def test_python_imports_every_module_and_selects_the_same(bare):
    package, pick = bare.run("python", "-c", SELECT).stdout.splitlines()
    assert package.startswith(str(bare.prefix))
    assert pick == str(bare.folder / "run/epoch-2.pt")


@pytest.mark.parametrize("attempt", NEEDS)
def test_a_missing_extra_names_a_command_that_needs_no_checkout(bare, complaints, attempt):
    python, *words = shlex.split(re.search(r"Run: (.*)", complaints[attempt])[1])
    assert (python, words[:3]) == (str(bare.prefix / "bin/python"), ["-m", "pip", "install"])
    assert set(map(Requirement, words[3:])) == set(map(Requirement, EXTRAS[NEEDS[attempt]]))


def test_an_optional_import_can_be_guarded_as_usual(bare):
    guarded = "try: import neural_coherence.integrations.lightning\nexcept ImportError: print('absent')"
    assert bare.run("python", "-c", guarded).stdout == "absent\n"
