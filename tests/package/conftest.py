from pathlib import Path

import pytest
from package.environments import PROJECT, Environment, build


@pytest.fixture(scope="session")
def built(tmp_path_factory) -> Path:
    """A folder with the sdist, and the wheel that was built from it."""
    return build(tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def wheel(built) -> Path:
    return next(built.glob("*.whl"))


@pytest.fixture(scope="session")
def bare(wheel, tmp_path_factory) -> Environment:
    """The wheel, installed with no extras."""
    environment = Environment(tmp_path_factory.mktemp("bare"), ["pip", *PROJECT["dependencies"]])
    environment.run("python", "-m", "pip", "install", "--no-index", "--no-compile", wheel)
    return environment
