import joblib
import pytest


@pytest.fixture(autouse=True)
def _without_workers():
    """These tests are about what is read, and starting processes would take most of their time."""
    with joblib.parallel_config("sequential"):
        yield
