"""Claude Code and Codex connect to the quickstart, with no model and no account."""

import itertools
import json
import os

import pytest

from harness import gateway
from harness.client import text_of
from harness.paths import npm_program
from harness.process import Process, run


@pytest.fixture(params=["http", "stdio", "stdio-bridge"])
def entry(request, quickstart, checkout, tmp_path):
    """The gateway as a client's configuration names it."""
    if request.param == "http":
        return {"url": quickstart}
    if request.param == "stdio":
        command = gateway.command("stdio", tmp_path, {}, [checkout / "deploy/quickstart.yaml"])
    else:
        command = [os.environ["TRUNKLINE_BIN"], "stdio", "--url", quickstart]
    return {"command": command[0], "args": [str(word) for word in command[1:]]}


def test_claude_code_shows_the_gateway_connected(entry, tmp_path):
    claude = npm_program("claude")
    where = (
        ["--transport", "http", entry["url"]] if "url" in entry else ["--", entry["command"], *entry["args"]]
    )
    added = run([claude, "mcp", "add", "gw", *where], tmp_path)
    assert added.returncode == 0, added.stdout

    listed = run([claude, "mcp", "list"], tmp_path).stdout

    [line] = [line for line in listed.splitlines() if line.startswith("gw:")]
    assert line.endswith(" Connected"), listed


def test_codex_lists_and_calls_tools(entry, tmp_path):
    settings = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
    (tmp_path / "config.toml").write_text(
        "\n".join(["[mcp_servers.gw]", "startup_timeout_sec = 60", *settings])
    )
    ids = itertools.count()

    with Process([npm_program("codex"), "app-server"], {"CODEX_HOME": str(tmp_path)}) as codex:

        def request(method, **params):
            sent = next(ids)
            codex.send({"id": sent, "method": method, "params": params})
            while (reply := codex.receive()).get("id") != sent:
                pass
            assert "error" not in reply, reply
            return reply["result"]

        request("initialize", clientInfo={"name": "interop", "version": "1.0.0"})
        codex.send({"method": "initialized"})
        thread = request("thread/start")["thread"]["id"]
        arguments = {"message": "from Codex"}
        echo = request(
            "mcpServer/tool/call", threadId=thread, server="gw", tool="everything__echo", arguments=arguments
        )
        [status] = request("mcpServerStatus/list")["data"]

    assert text_of(echo) == "Echo: from Codex"
    assert {"everything__echo", "trunkline__read_output"} <= {
        tool["name"] for tool in status["tools"].values()
    }
