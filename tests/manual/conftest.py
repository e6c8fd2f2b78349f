import shutil
from pathlib import Path

import pytest
import torch
from manual import world


@pytest.fixture(scope="session")
def pristine(tmp_path_factory) -> Path:
    world.build(root := tmp_path_factory.mktemp("world"))
    return root


@pytest.fixture
def in_the_world(pristine, tmp_path, monkeypatch) -> None:
    """The test works in its own copy of the world, with its own cache."""
    monkeypatch.chdir(shutil.copytree(pristine, tmp_path / "world"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("RAY_ADDRESS", "local")  # never a cluster that the machine's user has started
    torch.manual_seed(0)
