import joblib
import pytest


@pytest.fixture
def in_process():
    """Run jobs in the test's own process, which is much cheaper than starting workers."""
    with joblib.parallel_config("sequential"):
        yield
