"""What many tests share: the command line, tables, and the places of data."""

import csv
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_DATA = ROOT / "sample_data"
CORPUS = ROOT.parent / "shared" / "corpus"
MEDPREP = [sys.executable, "-m", "medprep"]

needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of real files is not beside this checkout"
)


def run(*arguments, **options):
    """Run the command line in a process of its own."""
    command = [*MEDPREP, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    """The bytes of every output under a folder, by relative path, without the resume state."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and not any(part.endswith(".medprep") for part in path.parts)
    }


def modified_times(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def sabotage(folder, victim, fault, spare=0):
    """An environment in which opening `victim` is fatal, after `spare` times and until a truce."""
    return os.environ | {
        "PYTHONPATH": str(ROOT / "tests" / "saboteur"),
        "SABOTAGE": f"{folder}|{victim}|{fault}|{spare}",
    }


def as_ordinary_user():
    """For `preexec_fn`: root gives up its right to ignore permissions."""
    if os.geteuid() == 0:
        drop_capability, override, read_search = 24, 1, 2
        for capability in (override, read_search):
            ctypes.CDLL(None).prctl(drop_capability, capability, 0, 0, 0)
