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
# The character sets that pydicom lacks or misreads: their escape sequences, and their terms.
_CODECS = {b"\x1b-b": "iso8859_15", b"\x1b$)A": "gb18030"}
_TERMS = {"ISOIR203": "iso8859_15", "ISO2022IR203": "iso8859_15", "ISO2022IR58": "gb18030"}
_ASCII_TERMS = ("", "ISOIR6", "ISO2022IR6")


def to_values(vr: str, data: bytes, little: bool, charset: bytes) -> tuple[Values, str]:
    """Return the values, and a note if they break their format. A malformed one stays text."""
    if vr in _NUMBER_CODES:
        return _binary_numbers(vr, data, little)
    text, note = _decode_text(data, charset, vr)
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


def _text_number(text: str, vr: str) -> Value:
    if vr == "IS":
        return int(match[1]) if (match := _WHOLE.fullmatch(text)) else text or None
    if len(text) < 64 and _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)):
        return number
    return text or None


def _decode_text(data: bytes, charset: bytes, vr: str) -> tuple[str, str]:
    """Return the text, and a note if the character set is unknown or does not fit it."""
    if data.isascii() and b"\x1b" not in data:
        return data.decode("ascii"), ""
    try:
        return _decode_as_named(data, charset, vr), ""
    except (ValueError, LookupError):
        pass
    try:
        return data.decode("utf-8"), "guessed-charset"
    except UnicodeDecodeError:
        return data.decode("latin-1"), "guessed-charset"


def _decode_as_named(data: bytes, charset: bytes, vr: str) -> str:
    from pydicom.charset import convert_encodings, decode_bytes, default_encoding

    if charset in (b"", b"ISO_IR 6"):
        raise ValueError("it should be ASCII")
    terms = [term.strip() for term in charset.decode("latin-1").split("\\")]
    spellings = [re.sub("[ _-]", "", term.upper()) for term in terms]
    # Each of these characters returns to the first character set (PS3.5 6.1.2.5.3).
    resets = b"\r\n\t\f" + (b"^=" if vr == "PN" else b"")
    escapes = b"|".join(map(re.escape, _CODECS))
    before, *rest = re.split(b"(%b)([^\x1b%b]*)" % (escapes, re.escape(resets)), data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        codecs = convert_encodings(
            [_TERMS.get(s, t) for s, t in zip(spellings, terms, strict=True)]
        )
        pairs = zip(spellings, codecs, strict=False)
        if any(codec == default_encoding and term not in _ASCII_TERMS for term, codec in pairs):
            raise LookupError("pydicom puts its default in place of a term that it does not know")
        text = decode_bytes(before, codecs, set(resets))
        for escape, run, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            text += run.decode(_CODECS[escape]) + decode_bytes(after, codecs, set(resets))
    if "\ufffd" in text or "\x1b" in text:
        raise ValueError("it does not fit")
    return text.encode(errors="replace").decode()
