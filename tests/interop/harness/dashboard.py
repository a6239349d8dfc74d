"""A gateway as its operator has it, and a page of its dashboard on which nothing untoward may happen."""

import json
import os
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import ConsoleMessage, Page, Request, expect

from harness.client import text_of
from harness.gateway import command, logged
from harness.process import TIMEOUT, Json, Process, run

expect.set_options(timeout=TIMEOUT * 500)


def key_of(user: str) -> str:
    return f"key-of-{user}-0123456789abcdef0123456789"


def team() -> Json:
    groups = {"author": ["eng"], "lead": ["eng", "leads"], "admin": ["platform"], "guest": []}
    keys = [{"user": user, "key": key_of(user), "groups": of} for user, of in groups.items()]
    return {"auth": {"keys": keys}, "admin": {"listen": "127.0.0.1:0", "groups": ["platform"]}}


@dataclass
class Operated:
    process: Process
    folder: Path
    url: str
    admin: str

    def run(self, verb: str, *words: str) -> str:
        ran = run([os.environ["TRUNKLINE_BIN"], verb, "-c", self.folder / "layer.json", *words], self.folder)
        assert ran.returncode == 0, ran.stdout
        return ran.stdout

    def reconfigure(self, settings: Json) -> None:
        command("serve", self.folder, settings)

    def call(self, tool: str, arguments: Json, user: str | None = None) -> Json:
        """As a client of the main listener."""
        params = {"name": tool, "arguments": arguments}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        headers = {"content-type": "application/json", "accept": "application/json"}
        headers |= {"authorization": f"Bearer {key_of(user)}"} if user else {}
        with urllib.request.urlopen(urllib.request.Request(self.url, body.encode(), headers)) as response:
            answer: Json = json.load(response)
            return answer

    def text(self, tool: str, user: str, /, **arguments: object) -> str:
        """The text of a call that is expected to succeed."""
        answer = self.call(tool, arguments, user)
        assert "result" in answer and not answer["result"].get("isError"), answer
        return text_of(answer["result"])

    def parsed(self, tool: str, user: str, /, **arguments: object) -> Any:
        """The JSON that such a text begins with. A note from the gateway may follow it."""
        return json.JSONDecoder().raw_decode(self.text(tool, user, **arguments))[0]

    def open(self, page: Page, user: str | None = None) -> None:
        """Signs in with a user's key, or as the operator by a link."""
        page.goto(self.admin if user else self.run("dashboard").strip())
        if user:
            page.get_by_label("Admin token, API key or access token").fill(key_of(user))
            page.keyboard.press("Enter")
        expect(page.get_by_role("navigation")).to_be_visible()

    def go(self, page: Page, address: str) -> None:
        page.goto(f"{self.admin}/#/{address}")


@contextmanager
def operated(settings: Json, env: Mapping[str, str] | None = None) -> Iterator[Operated]:
    """Runs `trunkline serve` until no server is pending. Some may have failed."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Process(command("serve", Path(folder), settings), env) as process,
    ):
        [listening] = process.wait_until("it to listen", lambda: logged(process, "listening"))
        gateway = Operated(process, Path(folder), listening["url"], listening["admin"])

        def has_settled() -> bool:
            servers = json.loads(gateway.run("status", "--json"))["servers"]
            return all(server["state"] != "pending" for server in servers)

        try:
            process.wait_until("its servers to settle", has_settled)
            yield gateway
        finally:
            process.terminate()


def watch(page: Page) -> list[str]:
    """Collects errors, violations of the content security policy, dialogs and requests to other origins."""
    mishaps: list[str] = []
    origins: set[str] = set()

    def on_console(message: ConsoleMessage) -> None:
        # The API's refusals are the page's to show, and Chromium logs them besides.
        is_refusal = "Failed to load resource" in message.text and "/api/" in message.location["url"]
        if message.type in ("error", "warning") and not is_refusal:
            mishaps.append(message.text)

    def on_request(request: Request) -> None:
        origins.add("/".join(request.url.split("/")[:3]))
        if len(origins) > 1:
            mishaps.append(f"a request to {request.url}")

    page.on("console", on_console)
    page.on("request", on_request)
    page.on("pageerror", lambda error: mishaps.append(error.message))
    page.on("dialog", lambda dialog: mishaps.append(f"a dialog: {dialog.message}"))
    return mishaps
