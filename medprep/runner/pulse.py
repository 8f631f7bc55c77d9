"""The former names of what is in `heartbeat`."""

from medprep.runner.heartbeat import beat, enter_part
from medprep.runner.heartbeat import map_on_idle_cores as spread

__all__ = ["beat", "enter_part", "spread"]
