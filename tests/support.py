"""What many tests share: the command line, tables, and the places of data."""

import csv
import ctypes
import io
import logging
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from medprep.cli.app import build_app

ROOT = Path(__file__).resolve().parent.parent
SAMPLE_DATA = ROOT / "sample_data"
CORPUS = ROOT.parent / "shared" / "corpus"
MEDPREP = [sys.executable, "-m", "medprep"]

needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="the corpus of real files is not beside this checkout"
)


def run(*arguments, cwd=None, **options):
    """Run the command line in this process, or, given `subprocess` options, in one of its own."""
    if options:
        return run_in_subprocess(*arguments, cwd=cwd, **options)
    words = [str(argument) for argument in arguments]
    out, err, code = io.StringIO(), io.StringIO(), 0
    app = build_app(words)
    logger = logging.getLogger("medprep")
    level = logger.level
    with chdir(cwd or "."), redirect_stdout(out), redirect_stderr(err):
        try:
            app(words, prog_name="medprep")
        except SystemExit as exit_:
            code = exit_.code or 0
        finally:
            logger.setLevel(level)
    return subprocess.CompletedProcess(words, code, out.getvalue(), err.getvalue())


def run_in_subprocess(*arguments, **options):
    """For tests in which the process is the point: its environment, limits or real streams."""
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
