"""Turns the log that a DPU's printf keeps (runtime/print.c) into text."""

import io
import re
import struct

_SPECIFICATION = re.compile(r"([-+ #0]*)(-?\d{0,4})(?:\.(-?\d{0,4}))?(hh|h|ll|l|j|z|t|)")
_INTEGER_BITS = {"hh": 8, "h": 16, "ll": 64, "j": 64}
_LENGTH_LETTERS = b"hljzt"


def format_log(log: bytes) -> str:
    """Any bytes will do: a program may have written over its log, or stopped within a printf."""
    source, text = io.BytesIO(log), bytearray()
    while byte := source.read(1):
        if byte == b"%":
            text += _conversion(source)
        elif byte != b"\0":
            text += byte
    return text.decode(errors="replace")


def _conversion(source: io.BytesIO) -> bytes:
    """Reads one conversion from after its '%', with its values, and formats it as C would."""
    written = b""
    while (byte := source.read(1)) not in (b"", b"\0", b"%"):
        if byte.isalpha() and byte not in _LENGTH_LETTERS:
            value = _string(source) if byte == b"s" else source.read(8).ljust(8, b"\0")
            if found := _SPECIFICATION.fullmatch(written.decode("latin-1")):
                return _formatted(found, byte.decode(), value)
            break
        written += b"%d" % _integer(source.read(8), 32, True) if byte == b"*" else byte
    return b"%" + written + byte.strip(b"%\0")


def _string(source: io.BytesIO) -> bytes:
    return b"".join(iter(lambda: source.read(1).strip(b"\0"), b""))


def _integer(value: bytes, bits: int, signed: bool) -> int:
    return int.from_bytes(value[: bits // 8], "little", signed=signed)


def _formatted(specification: re.Match[str], letter: str, value: bytes) -> bytes:
    flags, width, precision, length = specification.groups()
    is_given = precision is not None and not precision.startswith("-")
    start = f"%{flags}{width}{f'.{precision}' if is_given else ''}".encode()
    padded = f"%{flags}{width}s".encode()
    if letter in "diuxXo":
        number = _integer(value, _INTEGER_BITS.get(length, 32), letter in "di")
        if "#" in flags and (letter == "o" or not number):  # where Python's prefixes are not C's
            least = int(precision or 0) if is_given else 0
            digits = max(least, len(f"{number:o}") + bool(number))
            start = f"%{flags.replace('#', '')}{width}.{digits}".encode()
        return (start + letter.encode()) % number
    if letter in "eEfFgG":
        return (start + letter.encode()) % struct.unpack("<d", value)
    if letter in "aA":
        return padded % float.hex(*struct.unpack("<d", value)).encode()
    if letter == "s":
        return (start + b"s") % value
    if letter == "c":
        return padded % value[:1]
    if letter == "p":
        return padded % (b"%#x" % _integer(value, 32, False))
    return b"%" + (specification[0] + letter).encode()
