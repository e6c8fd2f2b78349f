"""A clean virtual environment that downloads nothing: it links to the packages that the tests run with."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
from collections.abc import Iterable
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def build(out: Path) -> Path:
    command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", out, ROOT]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return out


class Environment:
    """Can import `requirements`, what they require, and nothing else. Commands run in `folder`."""

    def __init__(self, folder: Path, requirements: Iterable[str]) -> None:
        self.folder, self.prefix = folder, folder / "venv"
        venv.create(self.prefix, symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(self.prefix)}))
        for name, place in top_level(with_dependencies(requirements)).items():
            (site / name).symlink_to(place)

    def run(self, program: str, *arguments: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            [self.prefix / "bin" / program, *map(str, arguments)],
            cwd=self.folder,
            env=variables | {"XDG_CACHE_HOME": str(self.folder / "cache"), "HF_HUB_OFFLINE": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


def with_dependencies(requirements: Iterable[str]) -> list[Distribution]:
    found: dict[tuple[str, str], Distribution] = {}
    waiting = [Requirement(line) for line in requirements]
    while waiting:
        wanted = waiting.pop()
        for extra in ("", *wanted.extras):
            if (wanted.name, extra) not in found:
                found[wanted.name, extra] = installed = distribution(wanted.name)
                needs = map(Requirement, installed.requires or ())
                waiting += [one for one in needs if not one.marker or one.marker.evaluate({"extra": extra})]
    return list(found.values())


def top_level(distributions: Iterable[Distribution]) -> dict[str, Path]:
    """What these put directly into site-packages, and where it lies."""
    return {
        name: Path(str(one.locate_file(name)))
        for one in distributions
        for name in {
            line.partition(",")[0].partition("/")[0] for line in one.read_text("RECORD").splitlines()
        }
        if name not in ("..", "__pycache__")
    }
