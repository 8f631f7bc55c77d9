"""`--where`: a test on one attribute of a header."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

from medprep.errors import UsageError

_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    keyword: str
    operator: str
    operand: str

    def __str__(self) -> str:
        return f"{self.keyword}{self.operator}{self.operand}"

    def holds(self, values: Sequence[object]) -> bool:
        """Whether any of an attribute's values passes; for `!=` and `!~`, whether none matches."""
        return any(map(self._matches, values or [""])) != self.operator.startswith("!")

    def _matches(self, value: object) -> bool:
        if self.operator.endswith("~"):
            return bool(re.search(self.operand, str(value), re.IGNORECASE))
        if compare := _ORDERINGS.get(self.operator):
            number = _number(str(value).removesuffix("Y"))  # an age in years is a number too
            return number is not None and bool(compare(number, float(self.operand)))
        wanted = [one.strip().casefold() for one in self.operand.split("|")]
        if isinstance(value, int | float):
            return value in map(_number, wanted)
        return str(value).casefold() in wanted


def parse_condition(typed: str, lead: str = "--where ") -> Condition:
    """`lead` is what the user typed before it, for messages."""
    match = re.fullmatch(r"\s*([A-Za-z0-9]+)\s*(!=|!~|<=|>=|==|[=<>~])\s*(.*?)\s*", typed)
    if not match:
        raise UsageError(
            f"{lead}{typed}: write a keyword, one of = != < <= > >= ~ !~, and a value, "
            "such as 'Modality=CT'."
        )
    condition = Condition(match[1], match[2].replace("==", "="), match[3])
    if condition.operator in _ORDERINGS and _number(condition.operand) is None:
        raise UsageError(f"{lead}{typed}: {condition.operator} compares with a number.")
    if condition.operator.endswith("~"):
        try:
            re.compile(condition.operand)
        except (re.error, OverflowError) as error:
            raise UsageError(f"{lead}{typed}: not a regular expression: {error}.") from None
    return condition


def _number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None
