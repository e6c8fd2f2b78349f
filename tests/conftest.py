import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """A test's networks must not depend on which tests ran before it."""
    torch.manual_seed(0)
