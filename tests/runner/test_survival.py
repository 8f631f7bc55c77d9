"""Real signals to real processes."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from dicoms import save_series
from support import MEDPREP, contents, read_rows, run, sabotage

import medprep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks at processes through /proc")

FORMATS = ["-f", "jpg", "-f", "h5"]


@pytest.fixture
def src(tmp_path):
    for series in range(1, 4):
        save_series(tmp_path / f"src/{series}", range(8), series)
    return tmp_path / "src"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def start_and_stall(src, *flags):
    """A run whose worker hangs in its last series, and that worker's id."""
    environment = sabotage(src.parent, "3/5.dcm", "hang", spare=int("h5" in flags))
    command = [*MEDPREP, "convert", src, "--jobs", "1", *flags]
    process = subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)
    marker = src.parent / "struck"
    wait_for(lambda: marker.exists() and marker.read_text())
    return process, int(marker.read_text())


@pytest.mark.parametrize(
    ("how", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_stopped_run_leaves_no_worker_and_resumes_to_a_clean_result(src, tmp_path, how, code):
    out = tmp_path / "out"
    process, worker = start_and_stall(src, "--out", out, *FORMATS)
    try:
        second = run("convert", src, "--out", out, *FORMATS)
    finally:
        process.send_signal(how)
    assert (second.returncode, "Another medprep run" in second.stderr) == (2, True)
    said = process.communicate(timeout=30)[1]
    assert "Traceback" not in said
    assert "Warning" not in said
    assert process.returncode == code
    wait_for(lambda: not is_alive(worker))

    resumed = medprep.convert(src, out=out, format=["jpg", "h5"], jobs=1)
    assert resumed.unchanged >= 8 or how == signal.SIGKILL  # which may cost the last second
    medprep.convert(src, out=tmp_path / "clean", format=["jpg", "h5"], jobs=1)
    assert contents(out) == contents(tmp_path / "clean")


def test_an_interrupted_change_of_settings_does_not_mix(src, tmp_path):
    medprep.convert(src, out=tmp_path / "out", window="brain", jobs=1)
    before = contents(tmp_path / "out")
    process, _ = start_and_stall(src, "--out", tmp_path / "out", "-w", "lung")
    process.kill()
    process.communicate()
    assert not (tmp_path / "out/manifest.csv").exists()
    medprep.convert(src, out=tmp_path / "out", window="brain", jobs=1)
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("flags", [[], FORMATS])
def test_a_file_that_takes_its_worker_down_costs_itself_alone(src, tmp_path, monkeypatch, flags):
    for name, value in sabotage(tmp_path, "2/3.dcm", "segfault", spare=int("h5" in flags)).items():
        monkeypatch.setenv(name, value)
    done = run("convert", src, "--jobs", "1", *flags)
    rows = read_rows(tmp_path / "src_manifest.csv")
    assert done.returncode == 1
    assert {row["source"]: row["reason"] for row in rows if row["status"] != "ok"} == {
        "2/3.dcm": "crashed"
    }
    assert sum("incomplete" in row["notes"] for row in rows) == 7
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_worker_killed_from_outside_costs_no_file(src, tmp_path):
    process, worker = start_and_stall(src)
    (tmp_path / "truce").touch()
    os.kill(worker, signal.SIGKILL)
    process.communicate(timeout=60)
    assert process.returncode == 0


@pytest.mark.parametrize("format", ["npy", "h5"])
def test_no_room_stops_the_run_with_one_message_and_it_resumes(src, tmp_path, format):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    flags = ["-f", format, "--size", "600", "--out", tmp_path / "out"]
    stopped = run("convert", src, *flags, preexec_fn=little_room)
    assert stopped.returncode == 2
    assert len(stopped.stderr.splitlines()) == 1
    assert "Free some space" in stopped.stderr
    assert run("convert", src, *flags).returncode == 0
    assert not list(tmp_path.rglob("*.tmp"))
