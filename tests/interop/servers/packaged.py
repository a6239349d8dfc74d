"""A server with no dependencies, which harness/registry.py publishes for uvx. packaged.js is its twin."""

import errno
import json
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Any


def about() -> object:
    return {"version": version(__name__), "file": __file__, "pid": os.getpid(), "args": sys.argv[1:]}


def append(path: str) -> str:
    try:
        with open(path, "a") as file:
            file.write("\n")
    except OSError as error:
        return errno.errorcode[error.errno or 0]
    return "written"


TOOLS: dict[str, Callable[..., object]] = {"about": about, "append": append}


def answer(method: str, params: Any) -> dict[str, object]:
    match method:
        case "initialize":
            info = {"name": "packaged", "version": "0"}
            agreed = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
            return {"result": agreed}
        case "tools/list":
            return {
                "result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
            }
        case "tools/call":
            text = json.dumps(TOOLS[params["name"]](**params["arguments"]))
            return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": method}}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            reply = {"jsonrpc": "2.0", "id": request["id"]} | answer(request["method"], request.get("params"))
            print(json.dumps(reply), flush=True)
