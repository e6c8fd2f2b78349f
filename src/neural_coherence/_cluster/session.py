"""Join the cluster that the user means, or start one on this machine."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from neural_coherence._errors import CoherenceError, require

CONNECT_SECONDS = 5  # Ray itself goes on trying for minutes


def check_cluster_options(cluster: object, device: object) -> None:
    if not isinstance(cluster, bool | str):
        raise CoherenceError(f'ray must be True or an address such as "10.0.0.1:6379", not {cluster!r}.')
    if device is not None and str(device) not in ("cpu", "cuda"):
        raise CoherenceError(f"Ray gives each worker its device, so device is cpu or cuda, not {device}.")
    require("ray", "ray")


@contextmanager
def connected(cluster: bool | str) -> Iterator[None]:
    """A session that was open already stays open. One that is opened here is closed again."""
    ray = require("ray", "ray")
    given = cluster if isinstance(cluster, str) else None
    with ExitStack() as stack:
        # Ray's threads print the workers' output and its own warnings, and no option says where.
        stack.enter_context(redirect_stdout(sys.stderr))
        if not ray.is_initialized():
            address = _address(ray, given)
            stack.callback(ray.shutdown)
            # Under `uv run`, Ray would upload the whole working folder and have each worker install packages.
            with patch.object(ray._private.ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False):
                _join(ray, address) if address else _start(ray)
        elif given not in (None, "auto") and _address(ray, given) != ray.get_runtime_context().gcs_address:
            raise CoherenceError(
                f"Ray is connected to another cluster than {given} already. Pass ray=True, or call "
                "ray.shutdown() first."
            )
        yield


@contextmanager
def on_loopback_only(ray: Any) -> Iterator[None]:
    """The nodes that start meanwhile neither listen to other hosts nor contact any.

    Ray has no public option for this, so pyproject.toml allows only the release on which it was checked.
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with (
        patch.dict(os.environ, settings),
        # Ray has read that variable on import, and would turn even 127.0.0.1 into the public address.
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and usage reports both off, this process still asks three clouds' metadata
        # services where it runs. It has no other work then, and no option stops it.
        patch.object(ray._private.node.Node, "start_api_server", lambda *_, **__: None),
    ):
        yield


def _address(ray: Any, given: str | None) -> str | None:
    """Where `ray.init` would connect, or None if it would start a cluster."""
    named = given if given not in (None, "auto") else os.environ.get("RAY_ADDRESS") or given
    if named and "://" in named:
        raise CoherenceError(
            f"{named} is not a cluster's HOST:PORT. Run this on one of its nodes, as `ray job submit` does."
        )
    try:
        address: str | None = ray._private.services.canonicalize_bootstrap_address(named)
    except (ConnectionError, ValueError) as error:
        raise CoherenceError(f"There is no Ray cluster at {named!r}. Write its HOST:PORT.") from error
    return address


def _join(ray: Any, address: str) -> None:
    try:
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.WARNING)
    except (OSError, RuntimeError, ValueError) as error:
        raise CoherenceError(
            f"Cannot join the Ray cluster at {address}: {error}. Check that it is up and that this machine "
            "is one of its nodes. RAY_ADDRESS=local starts a new one here."
        ) from error


def _start(ray: Any) -> None:
    try:
        with on_loopback_only(ray):
            ray.init("local", include_dashboard=False, logging_level=logging.WARNING)
    except (OSError, RuntimeError, ValueError) as error:
        raise CoherenceError(f"Cannot start Ray on this machine: {error}") from error
