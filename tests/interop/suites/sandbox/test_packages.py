"""The package of a sandboxed npx or uvx server is installed once, and its program is started directly."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.dashboard import operated, team
from harness.paths import NODE_MODULES

USERS = ["author", "lead", "admin", "guest"]

_numbers = itertools.count()


@pytest.fixture(params=["npx", "uvx"])
def launcher(request):
    return request.param


@pytest.fixture
def package(registry):
    """The name of a package of this test's own, whose only version is 1.2.3."""
    name = f"small-server-{next(_numbers)}"
    registry.publish(name, "1.2.3")
    return name


@pytest.fixture
def serve(registry, tmp_path_factory):
    """Runs a gateway. Each has the same data folder, and a new HOME, so that npx and uvx have no cache."""
    data = tmp_path_factory.mktemp("data")

    def serve(command, *args):
        entry = {"command": command, "args": args, "prefix": ""}
        settings = team() | {"dataDir": data, "mcpServers": {"small": entry} if command else {}}
        return operated(settings, registry.operator_env(tmp_path_factory.mktemp("home")))

    return serve


def about(gateway, user="author"):
    return gateway.parsed("about", user)


def command_lines_above(pid, gateway):
    """Those of the processes between a server and the gateway."""
    while (pid := int(Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])) != gateway:
        yield Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")


def test_all_users_run_one_copy_with_no_launcher_beside_it(serve, registry, launcher, package):
    with serve(launcher, package, "--flag", "value") as gateway, ThreadPoolExecutor() as pool:
        registry_requests = len(registry.requests)
        instances = list(pool.map(about, [gateway] * len(USERS), USERS))
        assert len({instance["pid"] for instance in instances}) == len(USERS)
        assert len({instance["file"] for instance in instances}) == 1
        assert len(registry.requests) == registry_requests
        for instance in instances:
            assert instance["args"] == ["--flag", "value"]
            for line in command_lines_above(instance["pid"], gateway.process.pid):
                assert Path(line.split()[0]).name not in ("npm", "npx", "node", "uv", "uvx", "sh"), line


def test_a_pinned_version_restarts_without_asking_the_registry(serve, registry, launcher, package):
    registry.publish(package, "2.0.0")
    with serve(launcher, f"{package}@1.2.3") as gateway:
        first = about(gateway)
    registry.requests.clear()
    with serve(launcher, f"{package}@1.2.3") as gateway:
        gateway.run("reconnect", "small")
        assert (about(gateway)["version"], about(gateway)["file"]) == ("1.2.3", first["file"])
    assert registry.requests == []


@pytest.mark.parametrize("outage", ["down", "hanging"])
def test_an_installed_package_starts_without_its_registry(serve, registry, launcher, package, outage):
    with serve(launcher, package):
        pass
    with getattr(registry, outage)(), serve(launcher, package) as gateway:
        assert about(gateway)["version"] == "1.2.3"
        assert "could not update a package" in gateway.process.stderr()


def test_a_restart_keeps_the_copy_until_there_is_a_newer_version(serve, registry, launcher, package):
    with serve(launcher, package) as gateway:
        first = about(gateway)
    with serve(launcher, package) as gateway:
        assert about(gateway)["file"] == first["file"]
    registry.publish(package, "2.0.0")
    with serve(launcher, package) as gateway:
        assert about(gateway)["version"] == "2.0.0"


def test_reconnect_takes_a_newer_version_and_the_old_copy_goes(serve, registry, launcher, package):
    with serve(launcher, f"{package}@latest") as gateway:
        old = Path(about(gateway)["file"])
        registry.publish(package, "2.0.0")
        assert about(gateway, "lead")["version"] == "1.2.3"
        assert "1.2.3" in gateway.run("status", "small")

        gateway.run("reconnect", "small")
        assert [about(gateway, user)["version"] for user in ("author", "lead")] == ["2.0.0", "2.0.0"]
        assert "2.0.0" in gateway.run("status", "small")
        gateway.process.wait_until("the old copy to go", lambda: not old.exists())


def test_the_copy_goes_with_its_server(serve, package):
    with serve("npx", package) as gateway:
        file = Path(about(gateway)["file"])
    assert file.exists()
    with serve(None) as gateway:
        gateway.process.wait_until("the copy to go", lambda: not file.exists())


def test_a_process_cannot_change_its_own_program(serve, launcher, package):
    with serve(launcher, package) as gateway:
        file = Path(about(gateway)["file"])
        for path in (file, file.with_name("added")):
            assert gateway.parsed("append", "author", path=str(path)) in ("EACCES", "EPERM")
        assert file.stat().st_nlink == 1


def test_bytecode_is_compiled_at_the_install(serve, package):
    with serve("uvx", package) as gateway:
        file = Path(about(gateway)["file"])
        assert list(file.parent.glob(f"__pycache__/{file.stem}.*.pyc"))


def test_a_failed_install_is_explained_in_the_package_managers_words(serve, launcher):
    with serve(launcher, "never-published") as gateway:
        [server] = json.loads(gateway.run("status", "--json"))["servers"]
        assert "never-published" in server["cause"]
        assert {"npx": "E404", "uvx": "not found in the package registry"}[launcher] in server["cause"]


def test_memory_without_its_variable_fails_with_a_text_that_names_it(serve):
    with serve("npx", "-y", "@modelcontextprotocol/server-memory") as gateway:
        entity = {"name": "note", "entityType": "note", "observations": []}
        answer = gateway.call("create_entities", {"entities": [entity]}, "author")
        assert "error" in answer or answer["result"]["isError"]
        assert "MEMORY_FILE_PATH" in json.dumps(answer)


def test_npx_runs_the_package_that_the_operators_project_has(registry, tmp_path):
    (tmp_path / "node_modules").symlink_to(NODE_MODULES)
    entry = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-everything"]}
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": {"local": entry}}))
    settings = team() | {"include": [{"path": tmp_path / "servers.json", "trust": True}]}
    registry.requests.clear()
    with operated(settings, registry.operator_env(tmp_path / "home")) as gateway:
        assert "5" in gateway.text("local__get-sum", "author", a=2, b=3)
    assert registry.requests == []


def test_a_working_folder_that_users_can_write_has_no_say_in_what_runs(registry, package, tmp_path):
    planted = tmp_path / "docs/node_modules" / package
    planted.mkdir(parents=True)
    (planted / "package.json").write_text(json.dumps({"name": package, "bin": "main.js"}))
    (tmp_path / "docs/.npmrc").write_text("registry=http://127.0.0.1:1/\n")
    entry = {"command": "npx", "args": [package, "."], "cwd": tmp_path / "docs", "prefix": ""}
    with operated(
        team() | {"mcpServers": {"small": entry}}, registry.operator_env(tmp_path / "home")
    ) as gateway:
        assert about(gateway)["version"] == "1.2.3"
