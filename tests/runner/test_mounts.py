"""On storage where each call waits, calls overlap, and the outputs are those of a local disk."""

import builtins
import errno
import os
import sys
import threading
import time
from collections import Counter

import joblib
import pytest
from dicoms import save_series
from support import contents, read_rows, run

import medprep
from medprep.runner.overlap import MOST_BYTES, MOST_CALLS, ReadAhead, overlapped


class Mount:
    """Slows this process's calls on paths under a folder, and refuses `*` in an output's name."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.calls, self.most_at_once = str(folder), Counter(), Counter()
        self._running, self._turn = Counter(), threading.Lock()
        for name in ("stat", "scandir", "listdir", "open", "mkdir", "replace"):
            monkeypatch.setattr(os, name, self._slowed(getattr(os, name), name))
        monkeypatch.setattr(builtins, "open", self._slowed(builtins.open, "read"))

    def _slowed(self, call, name):
        def slow(path, *arguments, **options):
            if str(path).startswith(self.folder):
                kind = name, os.path.relpath(path, self.folder).split(os.sep)[0]
                with self._turn:
                    self.calls[kind] += 1
                    self._running[kind] += 1
                    self.most_at_once[kind] = max(self.most_at_once[kind], self._running[kind])
                time.sleep(0.004)
                with self._turn:
                    self._running[kind] -= 1
                if kind[1] == "out" and "*" in f"{path}{arguments}":
                    raise OSError(errno.EINVAL, "Invalid argument")
            return call(path, *arguments, **options)

        return slow

    def overlapped(self):
        return {kind for kind, most in self.most_at_once.items() if most > 1}


@pytest.fixture
def mount(tmp_path, monkeypatch):
    for series in range(1, 13):
        save_series(tmp_path / f"mount/src/{series}/deeper", range(6), series)
    with joblib.parallel_config("sequential"):
        yield Mount(tmp_path / "mount", monkeypatch)


@pytest.mark.parametrize("settings", [{}, {"neighbours": [-1, 0, 1], "window": "brain"}])
def test_the_walk_the_reads_and_the_writes_overlap(mount, tmp_path, settings):
    src, out = tmp_path / "mount/src", tmp_path / "mount/out"
    assert medprep.convert(src, out=out, **settings).ok == 72
    assert mount.overlapped() >= {("scandir", "src"), ("stat", "src"), ("read", "src")}
    assert ("replace", "out") in mount.overlapped()
    assert mount.calls["read", "out"] < 20  # none for an image

    mount.calls.clear()
    assert medprep.convert(src, out=out, **settings).unchanged == 72
    assert ("scandir", "out") in mount.overlapped()
    assert mount.calls["read", "src"] == 0
    assert mount.calls["stat", "out"] < 40

    mount.most_at_once.clear()
    assert medprep.verify(out / "manifest.csv").failed == 0
    assert ("read", "out") in mount.overlapped()

    mount.folder = "nowhere"
    medprep.convert(src, out=tmp_path / "local", **settings)
    assert contents(out) == contents(tmp_path / "local")


@pytest.mark.skipif(sys.platform == "win32", reason="no input can have such a name there")
def test_a_name_that_the_output_refuses_costs_its_own_row(mount, tmp_path):
    src, out = tmp_path / "mount/src", tmp_path / "mount/out"
    (src / "7").rename(src / "7 T2*")
    (src / "9/deeper/3.dcm").rename(src / "9/deeper/T2*.dcm")
    medprep.convert(src, out=out)
    rows = read_rows(out / "manifest.csv")
    assert Counter(("*" in row["source"], row["reason"]) for row in rows) == {
        (True, "bad-name"): 7,
        (False, ""): 65,
    }
    assert len(list(out.rglob("*.jpg"))) == 65
    assert not list(out.rglob("*.tmp"))


def test_calls_that_do_not_wait_start_no_thread():
    threads = set(overlapped(lambda _: threading.current_thread(), range(2000)))
    assert threads == {threading.current_thread()}


def test_overlap_keeps_the_order_and_runs_only_so_far_ahead():
    drawn = []
    items = (drawn.append(number) or number for number in range(200))
    for place, number in enumerate(overlapped(lambda n: time.sleep(0.001) or n, items)):
        assert number == place >= len(drawn) - MOST_CALLS - 1
    assert len(drawn) == 200


def test_reading_ahead_is_bounded_in_bytes_and_survives_skipped_reads():
    begun, ahead = set(), ReadAhead()

    def reader(number):
        return lambda: begun.add(number) or time.sleep(0.001) or number

    ahead.expect((number, reader(number), MOST_BYTES // 3) for number in range(60))
    leads = []
    for number in [*range(20), *range(40, 60)]:
        assert ahead.take(number, reader(number)) == number
        leads.append(max(begun) - number)
    assert 0 < max(leads) <= 4


@pytest.mark.skipif(sys.platform != "linux", reason="names are bytes only there")
def test_an_ascii_locale_gives_the_names_and_files_of_utf8(tmp_path):
    save_series(tmp_path / "données/Müller 患者")
    ascii_only = os.environ | {"LC_ALL": "POSIX", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert run("convert", tmp_path / "données", "-j1", env=ascii_only).returncode == 0
    written = contents(tmp_path)
    assert "données_jpg/Müller 患者/1.dcm.jpg" in written
    assert medprep.convert(tmp_path / "données").unchanged == 4
    assert contents(tmp_path) == written
    assert run("verify", tmp_path / "données_manifest.csv", "-j1", env=ascii_only).returncode == 0
