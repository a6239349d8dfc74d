"""`sandbox.network`: the listed hosts are reached through the proxy, and nothing else leaves."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.confined import MACHINES, probe, team
from harness.gateway import logged


class Site(BaseHTTPRequestHandler):
    """Answers with the request's host and path, or redirects to the URL after `/?`."""

    def do_GET(self):
        self.server.requests.append(self.path)
        target = self.path.partition("/?")[2]
        self.send_response(302 if target else 200)
        self.send_header("Location", target)
        self.end_headers()
        self.wfile.write(f"{self.headers['Host']}{self.path}".encode())


@pytest.fixture(scope="module")
def sites():
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Site) as listed,
        ThreadingHTTPServer(("127.0.0.1", 0), Site) as other,
    ):
        for site in (listed, other):
            site.requests = []
            threading.Thread(target=site.serve_forever, daemon=True).start()
        yield listed, other
        for site in (listed, other):
            site.shutdown()


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def confined(request, sites):
    servers = {
        "listed": probe(sandbox={"network": [f"localhost:{sites[0].server_port}"]}),
        "none": probe(sandbox={"network": []}),
        "any": probe(),
    }
    with team(request.param, lambda _: servers) as running:
        yield running


def fetch(url):
    return f"result = urllib.request.urlopen('{url}').read().decode()"


def test_a_listed_host_is_reached_in_each_way(confined, sites):
    host = f"localhost:{sites[0].server_port}"
    assert confined.run("listed", fetch(f"http://{host}/a?b")) == f"{host}/a?b"
    for flag in ("--proxytunnel", "--noproxy localhost"):
        code = f"result = subprocess.check_output('curl -fsS {flag} http://{host}/c', shell=True, text=True)"
        assert confined.run("listed", code) == f"{host}/c"


def test_no_other_host_is_reached_through_the_proxy(confined, sites):
    listed, other = (f"localhost:{site.server_port}" for site in sites)
    for server, code in [
        ("listed", fetch(f"http://{other}/direct")),
        ("listed", fetch(f"http://{listed}/?http://{other}/redirected")),
        ("listed", fetch(f"https://{other}/tunnelled")),
        ("none", fetch(f"http://{listed}/")),
    ]:
        worked, text = confined.attempt(server, code)
        assert not worked and "403" in text, code
    assert sites[1].requests == []
    causes = [event["cause"] for event in logged(confined.gateway, "denied by the sandbox")]
    assert any(f'`sandbox: {{network: ["{other}"]}}`' in cause for cause in causes)


def test_nothing_leaves_beside_the_proxy(confined):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        proxy = confined.run("listed", "result = os.environ['HTTP_PROXY']").rsplit(":", 1)[1]
        for code in [
            f"socket.create_connection({address})",
            f"socket.socket(socket.AF_INET6).connect(('::ffff:127.0.0.1', {address[1]}))",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {address})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})",
            "socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)",
            "socket.socket().listen()",
            # Another server's proxy.
            f"socket.create_connection(('127.0.0.1', {proxy}))",
        ]:
            worked, text = confined.attempt("none", code)
            assert not worked and text.startswith(("EACCES", "EPERM")), code
            confined.run("any", code)
    assert confined.attempt("none", "syscall(425, 1, bytes(120))")[1].startswith("ENOSYS")
