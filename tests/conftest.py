from _pytest import runner
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# Workers are reused only while the environment stays the same, and this changes it for each test.
runner._update_current_test_var = lambda *_: None
