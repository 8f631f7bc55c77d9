"""Decodes text by a header's Specific Character Set (PS3.5 section 6.1)."""

import re
import warnings

# The character sets that pydicom lacks or misreads: their escape sequences, and their terms.
_CODECS = {b"\x1b-b": "iso8859_15", b"\x1b$)A": "gb18030"}
_TERMS = {"ISOIR203": "iso8859_15", "ISO2022IR203": "iso8859_15", "ISO2022IR58": "gb18030"}
_ASCII_TERMS = ("", "ISOIR6", "ISO2022IR6")


def decode_text(data: bytes, charset: bytes, vr: str) -> tuple[str, str]:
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
