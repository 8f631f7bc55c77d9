import joblib
import pytest


@pytest.fixture(autouse=True, scope="module")
def _in_this_process():
    with joblib.parallel_config("sequential"):
        yield
