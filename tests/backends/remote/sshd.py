"""A real sshd on loopback, with keys and settings of its own, that `ssh board` reaches."""

import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.backends.remote.workers import eventually

SERVER = """
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
AuthorizedKeysFile {folder}/user.pub
AuthenticationMethods publickey
DisableForwarding yes
StrictModes no
PidFile none
Banner {folder}/banner
ForceCommand sh {folder}/login
"""
CLIENT = """
Host board
    HostName 127.0.0.1
    Port {port}
    HostKeyAlias board
    IdentityFile {folder}/user
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    BatchMode yes
"""
LOGIN = """
echo Welcome to the board.
export {variables}
exec sh -c "$SSH_ORIGINAL_COMMAND"
"""


@contextlib.contextmanager
def board():
    """Yields a PATH on which `ssh` knows the host. There, `backend-core` is this environment's."""
    ssh, sshd = shutil.which("ssh"), shutil.which("sshd", path="/usr/sbin:/usr/bin:/sbin")
    if not (ssh and sshd):
        pytest.skip("it needs OpenSSH's client and server")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # It confines its unprivileged half there.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        for key in ("host", "user"):
            subprocess.run(
                ["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        kept = {k: v for k, v in os.environ.items() if k.startswith(("BACKEND_", "OCL_", "XDG_"))}
        kept["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        files = {
            "server": SERVER.format(port=port, folder=folder),
            "client": CLIENT.format(port=port, folder=folder),
            "login": LOGIN.format(variables=shlex.join(f"{k}={v}" for k, v in kept.items())),
            "banner": "Authorized use only.\n",
            "known_hosts": f"board {(folder / 'host.pub').read_text()}",
            "ssh": f'#!/bin/sh\nexec {ssh} -F {folder}/client "$@"\n',
            "log": "",
        }
        for file, text in files.items():
            (folder / file).write_text(text)
        (folder / "ssh").chmod(0o755)
        log = folder / "log"
        with subprocess.Popen([sshd, "-D", "-f", folder / "server", "-E", log]) as server:
            try:
                eventually(lambda: "listening" in log.read_text() or server.poll() is not None)
                assert server.poll() is None, log.read_text()
                yield f"{folder}:{os.environ['PATH']}"
            finally:
                server.terminate()
