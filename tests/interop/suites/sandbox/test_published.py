"""Published servers, started by npx and uvx with no `sandbox` setting, do real work for two users."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.browser import QUIET
from harness.dashboard import operated, team
from harness.process import run

USERS = ["author", "lead"]


def npx(*args, **env):
    return {"command": "npx", "args": ["-y", *args], "env": env}


def uvx(*args, **env):
    return {"command": "uvx", "args": args, "env": env}


@pytest.fixture
def serve(registry, tmp_path_factory):
    """Runs a gateway whose one server has no prefix."""

    def serve(entry):
        settings = team() | {"mcpServers": {"published": entry | {"prefix": ""}}}
        return operated(settings, registry.operator_env(tmp_path_factory.mktemp("home")))

    return serve


@pytest.fixture
def site(tmp_path_factory):
    """The URL of a site with a page for each user."""
    folder = tmp_path_factory.mktemp("site")
    for user in USERS:
        (folder / f"{user}.html").write_text(
            f"<html><title>Notes</title><body><p>A page for {user}.</p>"
            f"<button onclick=\"this.textContent = 'Pressed by {user}'\">Press</button></body></html>"
        )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_filesystem_works_in_the_folder_that_it_is_given(serve, tmp_path):
    with serve(npx("@modelcontextprotocol/server-filesystem", tmp_path)) as gateway:
        for user in USERS:
            draft, final = str(tmp_path / f"{user}.txt"), str(tmp_path / user / "final.txt")
            gateway.text("write_file", user, path=draft, content=f"by {user}")
            gateway.text("create_directory", user, path=str(tmp_path / user))
            gateway.text("move_file", user, source=draft, destination=final)
            assert gateway.text("read_text_file", user, path=final) == f"by {user}"
            assert (tmp_path / user / "final.txt").read_text() == f"by {user}"


def test_memory_keeps_each_users_graph_across_a_reconnect(serve):
    entry = npx("@modelcontextprotocol/server-memory", MEMORY_FILE_PATH="${userDir}/memory.jsonl")
    with serve(entry) as gateway:
        for user in USERS:
            entity = {"name": user, "entityType": "person", "observations": []}
            gateway.text("create_entities", user, entities=[entity])
        gateway.run("reconnect", "published")
        for user in USERS:
            graph = gateway.parsed("read_graph", user)
            assert [entity["name"] for entity in graph["entities"]] == [user]


def test_everything_answers_and_has_its_variables(serve):
    with serve(npx("@modelcontextprotocol/server-everything@latest", "stdio", GREETING="hello")) as gateway:
        for user in USERS:
            assert "5" in gateway.text("get-sum", user, a=2, b=3)
            assert gateway.parsed("get-env", user)["GREETING"] == "hello"


def playwright(folder, *flags):
    config = folder / "playwright.json"
    config.write_text(json.dumps({"browser": {"launchOptions": {"args": QUIET}}}))
    browser = ["--executable-path", shutil.which("chromium"), "--headless", "--no-sandbox", "--isolated"]
    return npx("@playwright/mcp@latest", *browser, "--config", config, *flags)


def test_playwright_drives_a_browser_for_each_user(serve, site, tmp_path):
    with serve(playwright(tmp_path)) as gateway:
        for user in USERS:
            gateway.text("browser_navigate", user, url=f"{site}/{user}.html")
        for user in USERS:
            gateway.text("browser_click", user, target="button")
            assert f"Pressed by {user}" in gateway.text("browser_snapshot", user)
            gateway.text("browser_take_screenshot", user)


def test_git_commits_to_the_repository_that_it_is_given(serve, tmp_path):
    for words in (["init"], ["config", "user.name", "Team"], ["config", "user.email", "team@example.com"]):
        assert run(["git", *words], tmp_path).returncode == 0
    repository = {"repo_path": str(tmp_path)}
    with serve(uvx("mcp-server-git", "--repository", tmp_path)) as gateway:
        for user in USERS:
            (tmp_path / user).write_text(user)
            assert user in gateway.text("git_status", user, **repository)
            gateway.text("git_add", user, files=[user], **repository)
            gateway.text("git_commit", user, message=f"By {user}", **repository)
            assert f"By {user}" in gateway.text("git_log", user, **repository)
    assert run(["git", "log", "--format=%s"], tmp_path).stdout.splitlines() == ["By lead", "By author"]


def test_time_converts_between_zones(serve):
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    with serve(uvx("mcp-server-time")) as gateway:
        for user in USERS:
            assert "T21:00:00+09:00" in gateway.text("convert_time", user, time="12:00", **zones)


def test_fetch_turns_a_page_into_markdown(serve, site):
    # Where Node works, it runs `npm install` in its own folder, and fails if that does. An option that
    # Node refuses makes it use its Python extractor instead.
    with serve(uvx("mcp-server-fetch", "--allow-private-ips", NODE_OPTIONS="--disabled")) as gateway:
        for user in USERS:
            page = gateway.text("fetch", user, url=f"{site}/{user}.html")
            assert f"A page for {user}." in page
            assert "<p>" not in page


def test_sqlite_keeps_a_database_for_each_user(serve):
    # It does not run on version 2 of the SDK, and does not say so.
    with serve(uvx("--with", "mcp<2", "mcp-server-sqlite", "--db-path", "${userDir}/notes.db")) as gateway:
        for user in USERS:
            gateway.text("create_table", user, query="CREATE TABLE notes (author TEXT)")
            gateway.text("write_query", user, query=f"INSERT INTO notes VALUES ('{user}')")
        for user in USERS:
            assert gateway.text("read_query", user, query="SELECT * FROM notes") == str([{"author": user}])


@pytest.mark.parametrize(
    ("flags", "settings"),
    [([], {}), (["--allow-unrestricted-file-access"], {}), ([], {"sandbox": False})],
    ids=["default", "without-its-own-checks", "unconfined"],
)
def test_playwright_reaches_the_gateways_files_only_when_it_is_unconfined(serve, tmp_path, flags, settings):
    is_exposed = "sandbox" in settings
    with serve(playwright(tmp_path, *flags) | settings) as gateway:
        memory = gateway.folder / "data/users/lead/memory/memory.jsonl"
        memory.parent.mkdir(parents=True)
        memory.write_text("a private note")
        page = "<input type=file onchange='this.files[0].text().then(text => window.text = text)'>"
        gateway.text("browser_navigate", "author", url=f"data:text/html,{page}")
        gateway.text("browser_click", "author", target="input")
        gateway.call("browser_file_upload", {"paths": [str(memory)]}, "author")
        gateway.call("browser_file_upload", {}, "author")
        later = "() => new Promise(done => setTimeout(() => done(window.text), 500))"
        assert ("a private note" in gateway.text("browser_evaluate", "author", function=later)) == is_exposed

        file = gateway.folder / "layer.json"
        configuration = file.read_text()
        for filename in (file.name, str(file)):
            gateway.call("browser_snapshot", {"filename": filename}, "author")
        assert (file.read_text() != configuration) == is_exposed
