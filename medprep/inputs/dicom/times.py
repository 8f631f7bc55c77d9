"""Reads DICOM's dates and times (PS3.5 table 6.2-1)."""

import re
from datetime import date
from typing import NamedTuple

from medprep.inputs.dicom.attributes import Attributes
from medprep.records import DAY

_TIME = re.compile(r"([01][0-9]|2[0-3]):?([0-5][0-9])(?::?([0-6][0-9](?:\.[0-9]*)?))?(?![0-9])")
_DATE = re.compile(r"([0-9]{4})[.-]?([0-9]{2})[.-]?([0-9]{2})")


class Moment(NamedTuple):
    """A time of day in seconds, and its day if that is known."""

    seconds: float
    day: int | None = None

    def after(self, other: "Moment") -> float:
        """Return the seconds since `other`; without both days, those of the nearest such time."""
        if self.day is None or other.day is None:
            return (self.seconds - other.seconds + DAY / 2) % DAY - DAY / 2
        return (self.day - other.day) * DAY + self.seconds - other.seconds


def parse_time(text: str) -> float | None:
    """Return a TM value as seconds since midnight, or None if it does not give the minute."""
    if not (match := _TIME.match(text)):
        return None
    return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3] or 0)


def parse_date_time(text: str) -> Moment | None:
    """Return a DT value, or None if it does not give the minute."""
    return _moment(text[:8], text[8:])


def read_moment(attributes: Attributes, prefix: str) -> Moment | None:
    """Return what a pair such as Series Date and Series Time says."""
    return _moment(attributes.text(f"{prefix}Date"), attributes.text(f"{prefix}Time"))


def _moment(day: str, time: str) -> Moment | None:
    if (seconds := parse_time(time)) is None:
        return None
    match = _DATE.fullmatch(day)
    try:
        return Moment(seconds, date(*map(int, match.groups())).toordinal() if match else None)
    except ValueError:  # an anonymiser's 00000000
        return Moment(seconds)
