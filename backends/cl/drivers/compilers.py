"""Compiles for PoCL in other processes, since one process compiles one program at a time."""

import json
import logging
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future

from . import child

log = logging.getLogger("backend_core.cl")

# Loading PoCL's library takes as long as a program, so that is done before any work is accepted.
_SERVER = """
import json, uuid

def binary(source, flags):
    program = cl._cl._Program(context, source)
    program.build(flags.encode())
    return program.get_info(cl.program_info.BINARIES)[0]

cl._cl._Program(context, "kernel void k%s() {}" % uuid.uuid4().hex).build(b"")
print(flush=True)
for line in sys.stdin:
    print(binary(*json.loads(line)).hex(), flush=True)
"""

Request = tuple[str, str]
"""A program to compile: (OpenCL source, compiler flags)."""


def start(
    device_version: str, requests: Sequence[Request], count: int, environment: dict[str, str]
) -> list[Future[bytes]]:
    """Start `count` processes that compile (source, flags) requests; return a future for each.

    The processes take the last request first, and end when none is left. To withdraw a request,
    cancel its future. A future gives the program binary, or empty bytes if the processes failed.
    The caller then compiles that program itself, and so sees any error.
    """
    futures = [Future[bytes]() for _ in requests]
    waiting = deque(zip(futures, requests, strict=True))
    serving = list(range(count))

    def serve() -> None:
        try:
            _serve(device_version, waiting, environment)
        finally:
            serving.pop()
            while not serving and (taken := _take(waiting)):
                taken[0].set_result(b"")

    for _ in range(count):
        threading.Thread(target=serve, daemon=True).start()
    return futures


def _serve(
    device_version: str, waiting: deque[tuple[Future[bytes], Request]], environment: dict[str, str]
) -> None:
    command, pipe = child.command(_SERVER, device_version), subprocess.PIPE
    try:
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=environment
        ) as process:
            assert process.stdin
            assert process.stdout
            try:
                answer = process.stdout.readline()
                while answer and (taken := _take(waiting)):
                    future, binary = taken[0], b""
                    try:
                        print(json.dumps(taken[1]), file=process.stdin, flush=True)
                        answer = process.stdout.readline()
                        binary = bytes.fromhex(answer) if answer.endswith("\n") else b""
                    finally:
                        future.set_result(binary)
            finally:
                process.kill()  # It is idle. A fork of this process could hold its input open.
    except (OSError, ValueError) as error:
        log.info("A helper process stopped compiling: %s", error)
    else:
        if not answer:
            log.info("A helper process ended early, so its programs are compiled here")


def _take(waiting: deque[tuple[Future[bytes], Request]]) -> tuple[Future[bytes], Request] | None:
    while True:
        try:
            future, request = waiting.pop()
        except IndexError:
            return None
        if future.set_running_or_notify_cancel():
            return future, request
