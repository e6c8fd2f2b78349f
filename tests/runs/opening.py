"""A saved run, opened with keywords in the place of its settings."""

from neural_coherence import _checkpoints
from neural_coherence._settings import RunSettings


def open_run(location, read_log=True, **settings):
    return _checkpoints.open_run(location, RunSettings(**settings), read_log)
