import pytest
from training.trainings import network


@pytest.fixture
def model():
    return network()
