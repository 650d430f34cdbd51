"""The framing of messages, and the worker's answers to requests that make no sense.

BACKEND_CORE_FUZZ sets how many damaged streams and requests are tried.
"""

import io
import json
import os
import random
import zlib

import numpy as np
import pytest

import backend_core as bc
from backend_core.worker import Channel, Message
from backend_core.worker.server import Server

COUNT = int(os.environ.get("BACKEND_CORE_FUZZ", 1000))
ODD_VALUES = [None, True, -1, 0, 1, 2**70, 0.5, "", "ref", [], [0], [None], [[0]], {}, {"a": 1}]


def framed(header, body=b"", length=None):
    """A message as docs/board.md describes it, with no checked part as long as a page."""
    data = b"\x89backend-core\n"
    for part in ((len(header) if length is None else length).to_bytes(4, "little"), header, body):
        data += part + zlib.crc32(part).to_bytes(4, "little")
    return data


def received(data, stray=None):
    message = Channel(
        io.BytesIO(data), io.BytesIO(), ([] if stray is None else stray).append
    ).receive()
    return message.fields, [block.tobytes() for block in message.blocks]


SAMPLE = framed(b'{"fields": {"a": [1]}, "sizes": [2, 0, 4]}', b"hi\x01\x00\x02\x00")
CONTENT = ({"a": [1]}, [b"hi", b"", b"\x01\x00\x02\x00"])


def test_the_framing_is_as_documented():
    blocks = [b"hi", np.zeros((0, 3)), np.int16([1, 9, 2])[::2]]
    Channel(io.BytesIO(), sink := io.BytesIO(), print).send(Message({"a": [1]}, blocks))
    assert sink.getvalue() == SAMPLE
    assert received(b"Last login: never\n\x89back" + SAMPLE, stray := []) == CONTENT
    assert b"".join(stray) == b"Last login: never\n\x89back"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (framed(b"", length=2**31), "header has 2,147,483,648 bytes"),
        (framed(b'{"fields": {}, "sizes": [1099511627776]}'), "data has 1,099,511,627,776 bytes"),
        (framed(b'{"fields": {}, "sizes": [-1]}'), "lacks its fields or its sizes"),
        (framed(b"[" * 4000), "not JSON"),
        (framed(b"\x80\x04K\x01."), "not JSON"),
    ],
    ids=["long header", "long data", "negative", "nested", "pickle"],
)
def test_bad_messages(data, text):
    with pytest.raises(bc.BackendError, match=text):
        received(data)


def test_damage_inside_a_whole_page_is_noticed():
    Channel(io.BytesIO(), sink := io.BytesIO(), print).send(Message({}, [bytes(10_000)]))
    data = sink.getvalue()
    assert received(data) == ({}, [bytes(10_000)])
    with pytest.raises(bc.BackendError, match="checksum is wrong"):
        received(data[:5000] + b"!" + data[5001:])


def test_a_damaged_stream_is_never_read_as_another_message():
    rng = random.Random(0)
    for _ in range(COUNT):
        start = rng.randrange(len(SAMPLE))
        data = SAMPLE[:start] + rng.randbytes(rng.randrange(4)) + SAMPLE[start + rng.randrange(4) :]
        if rng.random() < 0.3:
            header = {"fields": rng.choice(ODD_VALUES), "sizes": [rng.choice(ODD_VALUES), 9]}
            data = framed(json.dumps(header).encode())
        try:
            content = received(data)
        except (bc.BackendError, EOFError):
            continue
        assert content == CONTENT


def test_any_request_gets_a_reply_and_the_worker_goes_on():
    net = bc.Network()
    net.output("y", net.add(net.input("x", (1,)), net.input("w", (1,))))
    data, one = bc.to_onnx(net, exact=True).SerializeToString(), np.float32(1).tobytes()
    script = [
        ("open", {"model": 0, "backend": "ref", "options": {}}, []),
        ("support", {"model": 0, "weights": [None, 1]}, [data]),
        ("weights", {"handles": [1]}, [one]),
        ("optimize", {"model": 0, "partition": 2, "weights": [None, 1]}, [data]),
        ("load", {"partition": 2}, []),
        ("run", {"partition": 2, "timed": False}, [one]),
    ]
    rng = random.Random(0)
    with bc.Runtime() as runtime:
        server = Server(runtime)

        def answer(name, arguments, blocks, release=()):
            fields = {"request": name, "arguments": arguments, "release": release}
            return server.answer(Message(fields, [np.frombuffer(x, np.uint8) for x in blocks]))

        for _ in range(COUNT // 4):
            name, arguments, blocks = rng.choice(script)
            odd = (
                {rng.choice(list(arguments)): rng.choice(ODD_VALUES)} if rng.random() < 0.6 else {}
            )
            cut = [block[: rng.choice([None, None, 3])] for block in blocks]
            reply = answer(name, arguments | odd, cut, rng.choice([[], [], [], *ODD_VALUES[9:]]))
            assert json.loads(json.dumps(reply.fields)).keys() & {"reply", "error"}
        assert [answer(*step) for step in script][-1].blocks[0] == 2
