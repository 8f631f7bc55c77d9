"""Loaded into real processes by `support.sabotage`: acts as a bad decoder would, on one file."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

FOLDER, VICTIM, FAULT, SPARE = os.environ["SABOTAGE"].split("|")


def strike(event, arguments):
    if event != "open" or not str(arguments[0]).endswith(VICTIM) or Path(FOLDER, "truce").exists():
        return
    with Path(FOLDER, "openings").open("ab") as openings:
        openings.write(b".")
        if openings.tell() <= int(SPARE):
            return
    Path(FOLDER, "struck").write_text(str(os.getpid()))
    if FAULT == "segfault":
        ctypes.string_at(0)
    elif FAULT == "kill parent":
        os.kill(os.getppid(), signal.SIGKILL)
    ctypes.PyDLL(None).sleep(100) if FAULT == "hang" else time.sleep(100)  # a hang holds the GIL


sys.addaudithook(strike)
