"""A gateway with `auth` in front of probing servers, under a chosen account and kernel."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.gateway import logged
from harness.paths import INTEROP
from harness.process import TIMEOUT, Command, Json, Process, run

NOBODY = 65534
USERS = ["author", "reviewer"]

# Runs a command without `pidfd_getfd`, as the default seccomp profile of a container does.
_AS_IN_A_CONTAINER = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 438), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(program)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
"""


@dataclass(frozen=True)
class Machine:
    is_root: bool = True
    abi: int | None = None
    is_container: bool = False

    def __str__(self) -> str:
        place = "-container" if self.is_container else ""
        return f"{'root' if self.is_root else 'nobody'}-abi{self.abi or ''}{place}"

    def wrap(self, folder: Path, command: Command) -> Command:
        """Gives `folder` to the account, and makes a command run as that account with its home there."""
        variables = [f"HOME={folder}/home", "TMPDIR=/tmp", "PATH=/usr/bin:/bin"]
        variables += [f"TRUNKLINE_LANDLOCK_ABI={self.abi}"] if self.abi else []
        command = ["env", "-C", folder, *variables, *command]
        if not self.is_root and Path("/proc/self/uid_map").read_text().split()[2] == "1":
            # Whoever is root only in a user namespace has no second account.
            command = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}", *command]
        elif not self.is_root:
            assert run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], folder).returncode == 0
            command = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *command]
        return [sys.executable, "-c", _AS_IN_A_CONTAINER, *command] if self.is_container else command


MACHINES = [Machine(), Machine(False), Machine(abi=2), Machine(False, abi=2, is_container=True)]


@dataclass
class Team:
    folder: Path
    gateway: Process
    url: str

    def attempt(self, server: str, code: str, user: str = USERS[0]) -> tuple[bool, str]:
        """Runs Python in the user's process. Gives whether that worked, and the text of the result."""
        params: Json = {"name": f"{server}__run", "arguments": {"code": code}}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        headers = {
            "Authorization": f"Bearer key-of-the-{user}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": "tools/call",
            "Mcp-Name": f"{server}__run",
        }
        request = urllib.request.Request(self.url, body.encode(), headers)
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            text = response.read().decode()
        reply = json.loads(text[text.index("{") : text.rindex("}") + 1])
        if "error" in reply:
            return False, reply["error"]["message"]
        result = reply["result"]
        return not result.get("isError"), "\n".join(block["text"] for block in result["content"])

    def run(self, server: str, code: str, user: str = USERS[0]) -> Any:
        """Runs Python that must work, and gives what it leaves in `result`."""
        worked, text = self.attempt(server, code, user)
        assert worked, text
        return json.loads(text.splitlines()[0])


def wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def probe(*args: str | Path, **settings: Any) -> Json:
    """The entry of a probing server."""
    return {"command": "python3", "args": ["program/probe.py", *args], **settings}


@contextmanager
def prepared(servers: Callable[[Path], Json], data_dir: str = "data") -> Iterator[Path]:
    """A folder that any account can be given, with the gateway, its configuration and the probe."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for child in ("home", "program"):
            (folder / child).mkdir()
        shutil.copy(os.environ["TRUNKLINE_BIN"], folder / "trunkline")
        shutil.copy(INTEROP / "servers/probe.py", folder / "program")
        digests = {user: hashlib.sha256(f"key-of-the-{user}".encode()).hexdigest() for user in USERS}
        settings = {
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0"},
            "dataDir": data_dir,
            "auth": {"keys": [{"user": user, "sha256": digest} for user, digest in digests.items()]},
            "mcpServers": servers(folder),
        }
        (folder / "trunkline.yaml").write_text(json.dumps(settings, default=str))
        yield folder


@contextmanager
def team(machine: Machine, servers: Callable[[Path], Json], data_dir: str = "data") -> Iterator[Team]:
    with (
        prepared(servers, data_dir) as folder,
        Process(machine.wrap(folder, ["./trunkline", "serve"])) as gateway,
    ):
        listening = gateway.wait_until("it to listen", lambda: logged(gateway, "listening"))
        names = set(json.loads((folder / "trunkline.yaml").read_text())["mcpServers"])

        def settled() -> set[str]:
            changes = logged(gateway, "server state")
            return {change["server"] for change in changes if change["state"] != "pending"}

        try:
            gateway.wait_until("its servers to start", lambda: names <= settled())
            yield Team(folder, gateway, listening[0]["url"])
        finally:
            gateway.terminate()
