"""An element's bytes as plain values: numbers and text (PS3.5 section 6)."""

import math
import re
import struct

from medprep.inputs.dicom.charsets import decode_text

Value = str | int | float | None
Values = tuple[Value, ...]

BINARY_VRS = frozenset(("OB", "OD", "OF", "OL", "OV", "OW", "UN"))
_NUMBER_CODES = {
    "US": "H",
    "SS": "h",
    "UL": "L",
    "SL": "l",
    "UV": "Q",
    "SV": "q",
    "FL": "f",
    "FD": "d",
    "AT": "HH",
}
_PARAGRAPH_VRS = ("LT", "ST", "UT", "UR")  # in which a backslash separates nothing
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(\.0*)?")


def to_values(vr: str, data: bytes, little: bool, charset: bytes) -> tuple[Values, str]:
    """Return the values, and a note if they break their format. A malformed one stays text."""
    if vr in _NUMBER_CODES:
        return _binary_numbers(vr, data, little)
    text, note = decode_text(data, charset, vr)
    parts = [text] if vr in _PARAGRAPH_VRS else text.split("\\")
    parts = [part.replace("\0", "").strip(" ") for part in parts]
    if parts == [""]:
        return (), note
    if vr not in ("DS", "IS"):
        return tuple(part or None for part in parts), note
    numbers = tuple(_text_number(part, vr) for part in parts)
    return numbers, "malformed-value" if any(isinstance(n, str) for n in numbers) else note


def as_meant(text: str) -> tuple[float, ...] | None:
    """Return the numbers in a malformed decimal string, if there is no doubt of it."""
    text = text.strip("\0 '\"")
    if _DECIMAL.fullmatch(dotted := text.replace(",", ".")) and math.isfinite(float(dotted)):
        return (float(dotted),)
    parts = [part.strip() for part in text.split(",")]  # commas for backslashes: 0.5,0.5
    if all(_DECIMAL.fullmatch(part) and math.isfinite(float(part)) for part in parts):
        return tuple(map(float, parts))
    return None


def _text_number(text: str, vr: str) -> Value:
    if vr == "IS":
        return int(match[1]) if (match := _WHOLE.fullmatch(text)) else text or None
    if len(text) < 64 and _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text or None


def _binary_numbers(vr: str, data: bytes, little: bool) -> tuple[Values, str]:
    layout = struct.Struct(("<" if little else ">") + _NUMBER_CODES[vr])
    if len(data) % layout.size:
        return (f"0x{data.hex()}",), "malformed-value"
    if vr == "AT":
        return tuple(f"{group:04X}{number:04X}" for group, number in layout.iter_unpack(data)), ""
    numbers = tuple(number for (number,) in layout.iter_unpack(data))
    if all(map(math.isfinite, numbers)):
        return numbers, ""
    return tuple(n if math.isfinite(n) else str(n) for n in numbers), "malformed-value"
