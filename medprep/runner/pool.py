"""The former name of `workers.Workers`."""

from medprep.runner.workers import Workers as Pool

__all__ = ["Pool"]
