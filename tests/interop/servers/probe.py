"""A stdio server that runs the Python it is sent, to show what its sandbox allows.

It needs only the standard library, so that any account can run it with the system's interpreter.
"""

import errno
import json
import sys
from typing import Any

PRELUDE = """
import ctypes, fcntl, os, resource, signal, socket, subprocess, sys, threading, time, urllib.request
from pathlib import Path

def syscall(number, *arguments):
    if ctypes.CDLL(None, use_errno=True).syscall(number, *arguments) < 0:
        raise OSError(ctypes.get_errno(), "failed")

def unix(address):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(address)
"""
TOOL = {"name": "run", "inputSchema": {"type": "object", "properties": {"code": {"type": "string"}}}}


def run(code: str, scope: dict[str, Any]) -> dict[str, Any]:
    """Gives what the code leaves in `result`, or the name and text of its error."""
    try:
        exec(code, scope)
        text, failed = json.dumps(scope.pop("result", None), default=str), False
    except Exception as error:
        name = errno.errorcode.get(getattr(error, "errno", 0), type(error).__name__)
        text, failed = f"{name}: {error}", True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def main() -> None:
    scope: dict[str, Any] = {}
    exec(PRELUDE, scope)
    for line in sys.stdin:
        request = json.loads(line)
        result: dict[str, Any] = {}
        match request.get("method"):
            case "initialize":
                info = {"name": "probe", "version": "1"}
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
            case "tools/list":
                result = {"tools": [TOOL]}
            case "tools/call":
                result = run(request["params"]["arguments"]["code"], scope)
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)


main()
