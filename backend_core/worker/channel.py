"""Frames and checksums the messages between the backend `remote` and its worker process.

A message is a marker, the length of its header, that header, and its blocks of bytes. The header is
JSON: the message's fields and the sizes of its blocks. A checksum follows the length, the header
and the last block, so that a corrupted size is detected before the reader waits for that many
bytes.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ..errors import BackendError, LimitError
from ..graph.constant import Array
from ..memory.handles import SHARED_BYTES, aligned_bytes, as_bytes

PROTOCOL_VERSION = 1
"""The version of the requests and replies, which the client and the worker must share.

The framing of messages is the same in every version, so that a mismatch can be reported.
"""

_MARKER = b"\x89backend-core\n"
_MAX_HEADER_BYTES = 16 << 20
_MAX_BODY_BYTES = 4 << 30
_MAX_STRAY_BYTES = 1 << 20
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class Message:
    """One request or reply on a Channel: JSON fields, and binary blocks such as tensor data.

    Blocks are received as arrays of bytes.
    """

    fields: dict[str, Any]
    blocks: Sequence[Array | bytes] = ()


class Channel:
    """Sends and receives messages over a pair of byte streams.

    Bytes between messages, such as a login banner, go to `on_stray`.
    """

    def __init__(self, source: IO[bytes], sink: IO[bytes], on_stray: Callable[[bytes], object]):
        self._source, self._sink, self._on_stray = source, sink, on_stray

    def send(self, message: Message) -> None:
        """Write and flush one message. If it is too large, raise LimitError and send nothing."""
        blocks = list(map(_bytes_of, message.blocks))
        sizes = [block.nbytes for block in blocks]
        header = json.dumps({"fields": message.fields, "sizes": sizes}).encode()
        if reason := _too_large(len(header), sum(sizes)):
            raise LimitError(reason)
        length = _word(len(header))
        self._sink.write(_MARKER + length + _checksum([length]) + header + _checksum([header]))
        for block in blocks:
            self._sink.write(block.data)
        self._sink.write(_checksum([block.data for block in blocks]))
        self._sink.flush()

    def receive(self) -> Message:
        """Wait for the next message and return it.

        Raises EOFError if the stream ends first, and BackendError if the message is damaged.
        """
        self._find_marker()
        if reason := _too_large(size := int.from_bytes(self._checked_bytes(4), "little"), 0):
            raise BackendError(reason)
        try:
            parsed = json.loads(self._checked_bytes(size))
        except (ValueError, RecursionError) as error:
            raise BackendError(f"a message's header is not JSON: {error}") from None
        match parsed:
            case {"fields": dict(fields), "sizes": list(sizes)} if all(
                type(size) is int and size >= 0 for size in sizes
            ):
                if reason := _too_large(0, sum(sizes)):
                    raise BackendError(reason)
                blocks = [self._read(size) for size in sizes]
                self._verify([block.data for block in blocks])
                return Message(fields, blocks)
        raise BackendError("a message's header lacks its fields or its sizes")

    def _find_marker(self) -> None:
        pending, skipped = b"", 0
        while not pending.endswith(_MARKER):
            if pending.endswith(_MARKER[:-1] + b"\r\n"):
                raise BackendError("the link changes line ends, as a terminal does; use `ssh -T`")
            if pending.endswith(b"\n"):
                self._on_stray(pending)
                pending = b""
            line = self._source.readline(_MAX_STRAY_BYTES)
            pending, skipped = pending + line, skipped + len(line)
            if not line or skipped > _MAX_STRAY_BYTES:
                self._on_stray(pending)
                raise BackendError("a megabyte came that is no message") if line else EOFError
        self._on_stray(pending.removesuffix(_MARKER))

    def _checked_bytes(self, size: int) -> bytes:
        """Read and return `size` bytes, after verifying the checksum that follows them."""
        self._verify([data := self._source.read(size)])
        return data

    def _verify(self, parts: Sequence[bytes | memoryview]) -> None:
        if len(checksum := self._source.read(4)) < 4:
            raise EOFError
        if checksum != _checksum(parts):
            raise BackendError("a message was damaged on its way: its checksum is wrong")

    def _read(self, size: int) -> Array:
        # Memory that is never written costs nothing, so a size with no data behind it is harmless.
        data = aligned_bytes(size, 64) if size > SHARED_BYTES else np.empty(size, np.uint8)
        filled = 0
        while filled < size:
            if not (count := self._source.readinto(data.data[filled:])):  # type: ignore[attr-defined]
                raise EOFError
            filled += count
        return data


def _bytes_of(block: Array | bytes) -> Array:
    return np.frombuffer(block, np.uint8) if isinstance(block, bytes) else as_bytes(block)


def _checksum(parts: Sequence[bytes | memoryview]) -> bytes:
    """Return a 4-byte checksum of `parts`: a CRC-32, with each page first summed as 64-bit words.

    That is ten times as fast as a CRC of every byte, and both ends compute one in every run.
    """
    checksum = 0
    for part in parts:
        whole = len(part) - len(part) % _PAGE_BYTES
        if whole:
            sums = np.frombuffer(part, "<u8", whole // 8).reshape(-1, _PAGE_BYTES // 8).sum(1)
            checksum = zlib.crc32(sums.astype("<u8").data, checksum)
        checksum = zlib.crc32(part[whole:], checksum)
    return _word(checksum)


def _word(number: int) -> bytes:
    return number.to_bytes(4, "little")


def _too_large(header: int, body: int) -> str | None:
    for what, size, most in (
        ("header", header, _MAX_HEADER_BYTES),
        ("data", body, _MAX_BODY_BYTES),
    ):
        if size > most:
            return f"a message's {what} has {size:,} bytes, and may have {most:,}"
    return None
