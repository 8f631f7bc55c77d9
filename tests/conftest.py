import pytest
from _pytest import runner
from dicoms import save, save_series
from hypothesis import settings
from support import contents

import medprep

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# Workers are reused only while the environment stays the same, and this changes it for each test.
runner._update_current_test_var = lambda *_: None


@pytest.fixture(scope="session")
def mixed_tree(tmp_path_factory):
    """Four series, a file that is cut short, and one that is not DICOM."""
    folder = tmp_path_factory.mktemp("mixed") / "src"
    for series in range(1, 5):
        save_series(folder / str(series), range(series + 2), series)
    save(folder / "1/cut.dcm", (folder / "1/0.dcm").read_bytes()[:401])
    save(folder / "notes.txt", b"text")
    return folder


@pytest.fixture(scope="session")
def local(mixed_tree):
    """Given settings, returns the outputs of a plain local run on `mixed_tree`."""

    def outputs(settings):
        out = mixed_tree.parent / medprep.Recipe(**settings).fingerprint()
        medprep.convert(mixed_tree, out=out, jobs=1, **settings)
        return contents(out)

    return outputs
