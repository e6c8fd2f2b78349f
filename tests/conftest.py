import atexit
import os
import socket

import pytest
import torch

# No test may reach a real cloud. Those of URLs name their own server, and any other is refused here.
_CLOSED = socket.socket()
atexit.register(_CLOSED.close)
_CLOSED.bind(("127.0.0.1", 0))
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL="http://{}:{}".format(*_CLOSED.getsockname())
)


@pytest.fixture(autouse=True)
def seeded():
    """A test's networks must not depend on which tests ran before it."""
    torch.manual_seed(0)
