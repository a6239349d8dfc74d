"""A gateway with `auth` in front of probing servers, under a chosen account and kernel."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.gateway import logged
from harness.paths import INTEROP, REPOSITORY
from harness.process import TIMEOUT, Command, Json, Process, run

NOBODY = 65534
USERS = ["author", "reviewer"]

# Runs a command under a seccomp filter, by which each listed system call, or each other one, fails.
_FILTERED = """
import ctypes, json, os, sys
ALLOW, EPERM = 0x7FFF0000, 0x50001
allows_listed, names = json.loads(sys.argv[1])
library = ctypes.CDLL("libseccomp.so.2")
library.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(library.seccomp_init(EPERM if allows_listed else ALLOW))
for name in names:
    number = library.seccomp_syscall_resolve_name(name.encode())
    library.seccomp_rule_add(rules, ALLOW if allows_listed else EPERM, number, 0)
assert library.seccomp_load(rules) == 0
os.execvp(sys.argv[2], sys.argv[2:])
"""


def _system_calls(names: list[str]) -> Iterator[str]:
    """Expands systemd's groups of system calls."""
    for name in names:
        if name.startswith("@"):
            lines = run(["systemd-analyze", "syscall-filter", name], REPOSITORY).stdout.splitlines()[1:]
            yield from _system_calls([line.strip() for line in lines if "#" not in line])
        else:
            yield name


def _filter(name: str) -> tuple[bool, list[str]]:
    if name == "container":
        # The one call of the supervisor's that the default profile of Docker and containerd forbids.
        return False, ["pidfd_getfd"]
    unit = (REPOSITORY / "deploy/trunkline.service").read_text()
    allowed = _system_calls(" ".join(re.findall("^SystemCallFilter=(.*)", unit, re.MULTILINE)).split())
    # `RestrictSUIDSGID` takes this one away.
    return True, [call for call in allowed if call != "openat2"]


@dataclass(frozen=True)
class Machine:
    is_root: bool = True
    abi: int | None = None
    # The filter of system calls that the gateway runs under: `container`, `systemd` or none.
    under: str = ""

    def __str__(self) -> str:
        parts = ["root" if self.is_root else "nobody", self.abi and f"abi{self.abi}", self.under]
        return "-".join(part for part in parts if part)

    def wrap(self, folder: Path, command: Command) -> Command:
        """Gives `folder` to the account, and makes a command run as that account with its home there."""
        variables = [f"HOME={folder}/home", "TMPDIR=/tmp", "PATH=/usr/bin:/bin"]
        variables += [f"TRUNKLINE_LANDLOCK_ABI={self.abi}"] if self.abi else []
        if self.under:
            command = ["/usr/bin/python3", "-c", _FILTERED, json.dumps(_filter(self.under)), *command]
        command = ["env", "-C", folder, *variables, *command]
        if not self.is_root and Path("/proc/self/uid_map").read_text().split()[2] == "1":
            # Whoever is root only in a user namespace has no second account.
            command = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}", *command]
        elif not self.is_root:
            assert run(["chown", "-R", f"{NOBODY}:{NOBODY}", folder], folder).returncode == 0
            command = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *command]
        return command


MACHINES = [
    Machine(),
    Machine(False),
    Machine(abi=2),
    Machine(False, 2, "container"),
    Machine(False, under="systemd"),
]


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
