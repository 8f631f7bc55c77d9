"""An element's bytes as plain values: numbers and text (PS3.5 section 6)."""

import math
import re
import struct
import warnings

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
    """The values, and a note if they are not as they should be. A malformed one stays text."""
    if vr in _NUMBER_CODES:
        return _binary_numbers(vr, data, little)
    text, note = _decode(data, charset, vr)
    parts = [text] if vr in _PARAGRAPH_VRS else text.split("\\")
    parts = [part.replace("\0", "").strip(" ") for part in parts]
    if parts == [""]:
        return (), note
    if vr not in ("DS", "IS"):
        return tuple(part or None for part in parts), note
    numbers = tuple(_text_number(part, vr) for part in parts)
    return numbers, "malformed-value" if any(isinstance(n, str) for n in numbers) else note


def as_meant(text: str) -> tuple[float, ...] | None:
    """The number in a malformed decimal string, if there is no doubt of it."""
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


def _decode(data: bytes, charset: bytes, vr: str) -> tuple[str, str]:
    if data.isascii() and b"\x1b" not in data:
        return data.decode("ascii"), ""
    if charset not in (b"", b"ISO_IR 6"):
        from pydicom.charset import convert_encodings, decode_bytes

        # Each of these characters returns to the first character set (PS3.5 6.1.2.5.3).
        resets = set(b"\r\n\t\f" + (b"^=" if vr == "PN" else b""))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                terms = [term.strip() for term in charset.decode("latin-1").split("\\")]
                text = decode_bytes(data, convert_encodings(terms), resets)
                if "\ufffd" not in text:
                    return text.encode(errors="replace").decode(), ""
            except (ValueError, LookupError):
                pass
    try:
        return data.decode("utf-8"), "guessed-charset"
    except UnicodeDecodeError:
        return data.decode("latin-1"), "guessed-charset"
