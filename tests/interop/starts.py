"""Measures the starts in docs/performance.md. It runs only when named, and wants a release build:

TRUNKLINE_BIN=target/release/trunkline tests/interop/run starts.py -s -q
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from statistics import median

import pytest

from harness.dashboard import key_of, operated
from harness.process import Process

ROUNDS, CROWD = 15, 40
SERVERS = {
    "npx": (["-y", "@modelcontextprotocol/server-memory"], "read_graph", {}),
    "uvx": (["mcp-server-time"], "get_current_time", {"timezone": "UTC"}),
}


def anonymous_mb(roots):
    """The anonymous resident memory of these processes and their descendants."""
    processes = {}
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError, TypeError):
            text = status.read_text()
            fields = [int(re.search(rf"{name}:\s+(\d+)", text)[1]) for name in ("PPid", "RssAnon")]
            processes[int(status.parent.name)] = fields
    tree = set(roots)
    while children := {pid for pid, (parent, _) in processes.items() if parent in tree} - tree:
        tree |= children
    return sum(processes[pid][1] for pid in tree) * 1024 / 1e6


def by_hand(command, env, tool, arguments):
    """The milliseconds from starting a command to its first call's result, and its memory then."""
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "-", "version": "1"}}
    began = time.perf_counter()
    with Process(command, env) as server:
        server.send({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
        server.receive()
        server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        call = {"name": tool, "arguments": arguments}
        server.send({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call})
        assert not server.receive()["result"].get("isError")
        return (time.perf_counter() - began) * 1000, anonymous_mb([server.pid])


@pytest.mark.parametrize("launcher", SERVERS)
def test_first_calls(launcher, registry, tmp_path):
    args, tool, arguments = SERVERS[launcher]
    env = registry.operator_env(tmp_path)
    users = [f"user-{number}" for number in range(ROUNDS + CROWD)]
    entry = {"command": launcher, "args": args, "prefix": ""}
    keys = [{"user": user, "key": key_of(user)} for user in users]
    with operated({"auth": {"keys": keys}, "mcpServers": {"server": entry}}, env) as gateway:

        def first_call(user):
            began = time.perf_counter()
            gateway.text(tool, user, **arguments)
            return (time.perf_counter() - began) * 1000

        # The first run by hand fills npm's or uv's cache.
        by_hand([launcher, *args], env, tool, arguments)
        hand, confined = [], []
        for user in users[:ROUNDS]:
            hand.append(by_hand([launcher, *args], env, tool, arguments))
            before = anonymous_mb([gateway.process.pid])
            confined.append((first_call(user), anonymous_mb([gateway.process.pid]) - before))
        with ThreadPoolExecutor(CROWD) as pool:
            crowd = list(pool.map(first_call, users[ROUNDS:]))
    for column, (what, unit) in enumerate([("first call", "ms"), ("memory", "MB")]):
        yardstick, ours = (median(row[column] for row in rows) for rows in (hand, confined))
        figures = f"{yardstick:.0f} {unit} by hand, {ours:.0f} {unit}, {ours / yardstick:.0%}"
        print(f"\nMEASURED {launcher}, {what}: {figures}")
    print(f"MEASURED {launcher}, {CROWD} at once: median {median(crowd):.0f} ms, last {max(crowd):.0f} ms")
