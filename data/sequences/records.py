"""TFRecord files of `Sequences`. A record is its length and its bytes, each followed by a masked CRC-32C."""

import struct
from collections.abc import Iterator, Sequence

import google_crc32c
from upath import UPath

from afra.schemas.errors import AfraError
from afra.schemas.sequences import Sequences

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")


def as_record(block: Sequences) -> bytes:
    data = block.to_bytes()
    length = _LENGTH.pack(len(data))
    return b"".join([length, _checksum(length), data, _checksum(data)])


def read_blocks(files: Sequence[str]) -> Iterator[Sequences]:
    """The files' blocks of users, in order."""
    for name in files:
        with UPath(name).open("rb") as file:
            while length := file.read(_LENGTH.size):
                _verify(length, file.read(_CHECKSUM.size), name)
                data = file.read(*_LENGTH.unpack(length))
                _verify(data, file.read(_CHECKSUM.size), name)
                yield Sequences.from_bytes(data)


def _checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return _CHECKSUM.pack(((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def _verify(data: bytes, checksum: bytes, name: str) -> None:
    if checksum != _checksum(data):
        raise AfraError(f"{name} is damaged or cut short: delete the step's folder that holds it, and run again")
