"""The part of protobuf's wire format that it takes to keep weights out of its messages."""

LENGTH_DELIMITED = 2


def field_head(number: int, length: int) -> bytes:
    """What precedes the bytes of a string or of a nested message."""
    return _varint(number << 3 | LENGTH_DELIMITED) + _varint(length)


def _varint(number: int) -> bytes:
    low = number & 0x7F
    return bytes([low | 0x80]) + _varint(number >> 7) if number > low else bytes([low])
