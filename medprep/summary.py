"""What a command reports when it ends."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from medprep.codes import Code, Codes, Consequence
from medprep.errors import UsageError

Progress = Callable[[int, int], None]
"""Called with the inputs done and the inputs known so far."""


@dataclass
class Finding:
    """The inputs that share a status and a reason, or a note, with the first as an example."""

    kind: str  # failed, skipped or note
    code: str
    count: int
    example: str
    message: str
    remedy: str = ""
    consequence: Consequence = Consequence.NOTHING


@dataclass
class Summary:
    """Counts of inputs by outcome, and where the results are."""

    ok: int = 0
    skipped: int = 0
    failed: int = 0
    unchanged: int = 0  # of the inputs above, those that an earlier run had finished
    findings: list[Finding] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    details: dict[str, object] = field(default_factory=dict)


class Tally:
    """Builds a `Summary` from one input after another."""

    def __init__(self, codes: Codes) -> None:
        self._codes = codes
        self._statuses: Counter[str] = Counter()
        self._findings: dict[tuple[str, str], Finding] = {}

    def count(self, name: str, status: str, reason: str = "", message: str = "") -> None:
        self._statuses[status] += 1
        if status != "ok":
            self._find(status, reason, name, message, self._codes.reason)

    def note(self, name: str, code: str, message: str = "") -> None:
        self._find("note", code, name, message, self._codes.note)

    def summary(self) -> Summary:
        order = ("failed", "skipped", "note")
        findings = sorted(self._findings.values(), key=lambda f: (order.index(f.kind), -f.count))
        counts = self._statuses
        return Summary(counts["ok"], counts["skipped"], counts["failed"], findings=findings)

    def _find(
        self, kind: str, code: str, name: str, message: str, look_up: Callable[[str], Code]
    ) -> None:
        if finding := self._findings.get((kind, code)):
            finding.count += 1
        else:
            meaning, remedy, consequence, _ = look_up(code)
            finding = Finding(kind, code, 1, name, message or meaning, remedy, consequence)
            self._findings[kind, code] = finding


@dataclass(frozen=True)
class Allowance:
    """How many failed inputs still count as success: `--max-failures`."""

    amount: float = 0
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> "Allowance":
        if not re.fullmatch(r"[0-9]+|[0-9]*\.?[0-9]+%", text.strip()):
            raise UsageError(f"--max-failures {text}: give a count such as 10, or a share: 0.5%.")
        return cls(float(text.strip().rstrip("%")), "%" in text)

    def covers(self, summary: Summary) -> bool:
        inputs = summary.ok + summary.skipped + summary.failed
        return summary.failed <= (self.amount * inputs / 100 if self.percent else self.amount)


def counted(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as `1 file` or `2,000 files`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
