"""Small jobs for the runner's tests, in a module that workers can import."""

import ctypes
import os
import time
from pathlib import Path

from medprep.errors import OutputError
from medprep.runner import heartbeat
from medprep.runner.job import Job
from medprep.runner.workers import Workers


class Obey(Job):
    """Does what each item says. A number gives the worker's process id."""

    def __init__(self, ballast=b""):
        self.ballast = ballast

    def run(self, item):
        match item:
            case "crash":
                ctypes.string_at(0)
            case "hang":
                heartbeat.enter_part(7)
                ctypes.PyDLL(None).sleep(100)  # holding the interpreter's lock, as a codec may
            case "eat":
                self.eaten = b"x" * (200 << 20)
                time.sleep(100)
            case "raise":
                raise OutputError("the disk is full")
            case "where":
                return os.getcwd(), os.environ.get("COLOUR")
            case Path() if not item.exists():
                item.touch()
                os._exit(3)
        return os.getpid()

    def recover(self, item, loss):
        return loss


class ObeyLater(Obey):
    """Obeys in an item's second step, when others of its batch have begun too."""

    def steps(self, item):
        yield
        result = self.run(item)
        yield
        return item, result


def results_of(items, jobs=None, timeout=None):
    with Workers(jobs, timeout) as workers:
        return dict(workers.map(Obey(), items))
