"""An npm registry and a Python package index (PEP 503) on one loopback port, for the real npx and uvx.

The registry serves what package-lock.json pins, packed again from node_modules. The index serves the
wheels that wheels/*.txt pin. A test may also publish a small server of its own to both.
"""

import io
import json
import os
import re
import sys
import tarfile
import threading
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest

from harness.paths import INTEROP, WHEELS, python_with
from harness.process import Json, unused_port


class Registry:
    def __init__(self, folder: Path) -> None:
        self.requests: list[str] = []
        self._folder = folder
        self._port = unused_port()
        self._url = f"http://127.0.0.1:{self._port}"
        self._server: _Server | None = None
        self._answering = threading.Event()
        self._wheels = {wheel.name: wheel for wheel in WHEELS.glob("*.whl")}
        # For each name, the folder of each version, with the latest last.
        self._npm: defaultdict[str, dict[str, Path]] = defaultdict(dict)
        locked = json.loads((INTEROP / "package-lock.json").read_text())["packages"]
        for path in sorted(locked, key=len, reverse=True):
            if path and (INTEROP / path).exists():
                name = locked[path].get("name", path.rpartition("node_modules/")[2])
                self._npm[name][locked[path]["version"]] = INTEROP / path

    def start(self) -> None:
        self._answering.set()
        self._server = _Server(("127.0.0.1", self._port), _Handler)
        self._server.registry = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    @contextmanager
    def down(self) -> Iterator[None]:
        """Refuses connections."""
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hanging(self) -> Iterator[None]:
        """Takes requests, and answers none."""
        self._answering.clear()
        try:
            yield
        finally:
            self._answering.set()

    def operator_env(self, home: Path) -> dict[str, str]:
        """The environment of an operator whose npm and uv, configured in `home`, use this registry."""
        (home / ".config/uv").mkdir(parents=True, exist_ok=True)
        (home / ".config/uv/uv.toml").write_text(
            f'python-downloads = "never"\n[[index]]\nurl = "{self._url}/simple"\ndefault = true\n'
        )
        (home / ".npmrc").write_text(
            f"registry={self._url}/npm/\nfetch-retries=0\naudit=false\nupdate-notifier=false\n"
        )
        # The wheels suit the Python that runs the tests, so it comes before any other.
        node, *system = os.environ["PATH"].split(":")
        path = [node, f"{sys.base_prefix}/bin", *system, str(python_with("uv").parent)]
        return {"HOME": str(home), "PATH": ":".join(path)}

    def publish(self, name: str, version: str) -> None:
        """Publishes servers/packaged.js to the registry, and servers/packaged.py to the index."""
        package = self._folder / f"{name}-{version}"
        package.mkdir()
        manifest = {"name": name, "version": version, "type": "module", "bin": {name: "main.js"}}
        (package / "package.json").write_text(json.dumps(manifest))
        (package / "main.js").write_text((INTEROP / "servers/packaged.js").read_text())
        self._npm[name][version] = package

        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        files = {
            f"{module}.py": (INTEROP / "servers/packaged.py").read_text(),
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
        }
        files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
        wheel = self._folder / f"{module}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for file, text in files.items():
                archive.writestr(file, text)
        self._wheels[wheel.name] = wheel

    def answer(self, path: str) -> tuple[str, bytes] | None:
        """The content type and the body for a path, if there is anything at it."""
        self._answering.wait()
        match path.strip("/").split("/", 1):
            case ["npm", name] if name in self._npm:
                return "application/json", json.dumps(self._packument(name)).encode()
            case ["tarballs", file]:
                name, _, version = file.removesuffix(".tgz").rpartition("/")
                return "application/octet-stream", _tarball(self._npm[name][version])
            case ["simple", name]:
                wheels = [file for file in self._wheels if _project(file) == name]
                links = "".join(f'<a href="/wheels/{file}">{file}</a>\n' for file in wheels)
                return ("text/html", f"<!DOCTYPE html>\n{links}".encode()) if wheels else None
            case ["wheels", file] if file in self._wheels:
                return "application/octet-stream", self._wheels[file].read_bytes()
        return None

    def _packument(self, name: str) -> Json:
        versions = {
            version: json.loads((folder / "package.json").read_text())
            | {"dist": {"tarball": f"{self._url}/tarballs/{name}/{version}.tgz"}}
            for version, folder in self._npm[name].items()
        }
        return {"name": name, "dist-tags": {"latest": [*versions][-1]}, "versions": versions}


def _project(wheel: str) -> str:
    return re.sub(r"[_.]+", "-", wheel.split("-")[0]).lower()


@cache
def _tarball(package: Path) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for path in package.iterdir():
            if path.name != "node_modules":
                archive.add(path, f"package/{path.name}")
    return packed.getvalue()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    registry: Registry


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        path = unquote(self.path)
        if self.command == "GET":
            self.server.registry.requests.append(path)
        found = self.server.registry.answer(path)
        content_type, body = found or ("text/plain", b"")
        # The client may have given up.
        with suppress(ConnectionError):
            self.send_response(200 if found else 404)
            self.send_header("content-type", content_type)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture(scope="module")
def registry(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Registry]:
    served = Registry(tmp_path_factory.mktemp("registry"))
    served.start()
    yield served
    served.stop()
