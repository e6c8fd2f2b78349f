from pathlib import Path

import pytest
import torch
from core.small import rows, save_run

from neural_coherence._cli import main


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own working folder and cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folder(tmp_path) -> Path:
    """Four checkpoints of `small.network`."""
    return save_run(tmp_path / "run", range(4))


@pytest.fixture
def examples() -> dict[str, torch.Tensor]:
    return {"source": rows(12), "target": rows(5, seed=1) + 1}


@pytest.fixture
def ncoh(capsys):
    """Runs the command, checks its exit status, and returns its result or its complaint."""

    def run(*arguments: object, status: int = 0) -> str:
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, err
        if status:
            assert not out and "Traceback" not in err and len(err.splitlines()) <= 8
        return err if status else out

    return run
