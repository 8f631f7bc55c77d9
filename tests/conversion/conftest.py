"""A small tree and its output, for tests that convert it again and again."""

import joblib
import pytest
from dicoms import anatomy, save, save_series, slice_at
from support import contents, modified_times

import medprep


class Project:
    def __init__(self, folder):
        self.src, self.out, self.folder = folder / "src", folder / "out", folder
        save_series(self.src / "a", range(6))
        save_series(self.src / "b", range(2), series=2)

    def convert(self, **settings):
        """The outputs that this run wrote, but for the geometry, which follows the manifest."""
        before = modified_times(self.out)
        self.summary = medprep.convert(self.src, out=self.out, jobs=1, **settings)
        changed = [
            path for path, time in modified_times(self.out).items() if before.get(path) != time
        ]
        names = {path.relative_to(self.out).as_posix() for path in changed}
        return {name for name in names if not name.startswith((".medprep", "geometry"))}

    def assert_clean(self, **settings):
        medprep.convert(self.src, out=self.folder / "clean", jobs=1, **settings)
        assert contents(self.out) == contents(self.folder / "clean")

    def change(self, number):
        save(self.src / f"a/{number}.dcm", slice_at(number, number, pixels=anatomy(seed=999)))


@pytest.fixture
def project(tmp_path):
    with joblib.parallel_config("sequential"):
        yield Project(tmp_path)
