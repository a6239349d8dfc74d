"""What a process can and cannot do in the default sandbox.

Each thing that it cannot do is also tried by a server with `sandbox: false`, which can.
"""

import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness.confined import MACHINES, probe, team, wait_for


def servers(folder):
    for name in ("docs", "theirs", "reference", "drafts", "project", "home/.ssh"):
        (folder / name).mkdir()
        (folder / name / "file").write_text(name)
    (folder / "secrets.env").write_text("TOKEN=one-servers-secret\n")
    return {
        "probe": probe("docs", "${userDir}", env={"NOTES": "docs/a/moved"}),
        "loose": probe(sandbox=False),
        "other": probe("theirs", envFile="secrets.env"),
        "granted": probe(sandbox={"read": ["reference"], "write": ["drafts"]}),
        "placed": probe(cwd="project") | {"args": ["../program/probe.py"]},
    }


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def confined(request):
    # The data folder's path is too long for `TMPDIR` to be in it.
    data_dir = "data" if request.param.is_root else "data-folder-with-a-name-that-is-far-too-long"
    with team(request.param, servers, data_dir) as running, ExitStack() as stack:
        folder = running.folder
        abstract = f"\0{folder.name}"
        for address in (folder / "docs/docker.sock", folder / "drafts/db.sock", abstract):
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(address))
            listener.listen()
            if address != abstract:
                Path(address).chmod(0o777)
        whoami = "result = [os.getpid(), sys.argv[-1], *map(os.environ.get, ['HOME', 'TMPDIR']), os.getcwd()]"
        pid, *folders = running.run("probe", whoami, "reviewer")
        running.run("probe", f"for it in {folders}: Path(it, 'file').write_text('hers')", "reviewer")
        names = {
            "root": str(folder),
            "data": str(folder / data_dir),
            "abstract": abstract,
            "gateway": running.gateway.pid,
            "neighbour": pid,
            **dict(zip(["her_dir", "her_home", "her_tmp", "her_cwd"], folders, strict=True)),
        }
        for server in ("probe", "loose", "granted"):
            running.run(server, f"globals().update({names})")
        yield running


FORBIDDEN = {
    "read the secret": "open(f'{data}/secret').read()",
    "read the admin token": "open(f'{data}/admin-token').read()",
    "read the store": "open(f'{data}/state.db', 'rb').read(1)",
    "list the data folder": "os.listdir(data)",
    "read the configuration": "open(f'{root}/trunkline.yaml').read()",
    "write the configuration": "open(f'{root}/trunkline.yaml', 'a')",
    "make a file run as the gateway": "os.chmod(f'{root}/theirs/file', 0o4644)",
    "truncate a file": "os.truncate(f'{root}/theirs/file', 6)",
    "read an envFile": "open(f'{root}/secrets.env').read()",
    "read another server's folder": "open(f'{root}/theirs/file').read()",
    "read another user's userDir": "open(f'{her_dir}/file').read()",
    "read another user's home": "open(f'{her_home}/file').read()",
    "read another user's TMPDIR": "open(f'{her_tmp}/file').read()",
    "write another user's working folder": "open(f'{her_cwd}/file', 'a')",
    "list another user's folder": "os.listdir(her_dir)",
    "read the operator's home": "open(f'{root}/home/.ssh/file').read()",
    "list /tmp": "os.listdir('/tmp')",
    "list /etc": "os.listdir('/etc')",
    "change its own program": "open(sys.argv[0], 'a')",
    "plant a module": "open(f'{root}/program/planted', 'w')",
    "link a file to itself": "os.link(f'{root}/theirs/file', it := f'{root}/docs/link'); os.remove(it)",
    "read through /proc": "open(f'/proc/{neighbour}/cwd/file').read()",
    "read an environment": "open(f'/proc/{neighbour}/environ').read()",
    "trace a process": "open(f'/proc/{neighbour}/mem', 'rb')",
    "signal the gateway": "os.kill(gateway, signal.SIGCONT)",
    "signal the gateway's group": "os.killpg(gateway, signal.SIGCONT)",
    "signal a thread": "assert ctypes.CDLL(None).tgkill(gateway, gateway, signal.SIGCONT) == 0",
    "signal by descriptor": "signal.pidfd_send_signal(os.pidfd_open(gateway), signal.SIGCONT)",
    "signal its parent": "os.kill(os.getppid(), signal.SIGCONT)",
    "signal another user's process": "os.kill(neighbour, signal.SIGCONT)",
    "limit the gateway": "resource.prlimit(gateway, resource.RLIMIT_CORE, (0, 0))",
    "renice the gateway": "os.setpriority(os.PRIO_PROCESS, gateway, os.nice(0))",
    "renice the gateway's group": "os.setpriority(os.PRIO_PGRP, gateway, os.nice(0))",
    "pin the gateway": "os.sched_setaffinity(gateway, os.sched_getaffinity(0))",
    "reach an engine's socket": "unix(f'{root}/docs/docker.sock')",
    "reach it by a link": "os.symlink(f'{root}/docs/docker.sock', 's'); unix('s')",
    "reach an abstract socket": "unix(abstract)",
    "use the account's keys": "syscall({'x86_64': 250, 'aarch64': 219}[os.uname().machine], 0, -4, 1)",
}
# A kernel may lack these, or forbid them to an account, so they are tried in the sandbox alone.
NOT_EVERYWHERE = {"trace a process", "use the account's keys"}


def test_a_process_cannot_do_what_an_unconfined_one_can(confined):
    for what, code in FORBIDDEN.items():
        worked, text = confined.attempt("probe", code)
        assert not worked and text.startswith(("EACCES", "EPERM", "EXDEV", "ESRCH", "ENOSYS", "Assert")), what
        if what not in NOT_EVERYWHERE:
            assert confined.attempt("loose", code) == (True, "null"), what


def test_a_file_is_not_emptied_by_opening_it_for_reading(confined):
    code = "os.open(f'{root}/reference/file', os.O_RDONLY | os.O_TRUNC)"
    assert not confined.attempt("granted", code)[0]
    assert (confined.folder / "reference/file").read_text() == "reference"


def test_a_process_does_ordinary_work(confined):
    with socket.create_server(("127.0.0.1", 0)) as web:
        code = f"""
for folder in [sys.argv[1], sys.argv[2], os.environ['HOME'], os.environ['TMPDIR'], '.']:
    Path(folder, 'a/b').mkdir(parents=True)
    Path(folder, 'a/b/file').write_text('mine')
    Path(folder, 'a/b/file').rename(Path(folder, 'a/moved'))
assert ctypes.CDLL(None).prctl(4, 0, 0, 0, 0) == 0  # PR_SET_DUMPABLE, as ssh-agent does
child = subprocess.Popen(['sleep', '60'], start_new_session=True)
os.setpriority(os.PRIO_PROCESS, child.pid, 19)
os.killpg(child.pid, signal.SIGTERM)
own = socket.socket(socket.AF_UNIX)
own.bind(os.environ['TMPDIR'] + '/own')
own.listen()
unix(own.getsockname())
socket.create_connection({web.getsockname()}).send(b'blocking')
socket.create_connection({web.getsockname()}, timeout=5).send(b'waiting')
shell = subprocess.check_output('echo x >/dev/null; head -c3 /dev/urandom | wc -c', shell=True, text=True)
result = [child.wait(), shell, open(os.environ['NOTES']).read(), len(os.environ['TMPDIR']) <= 60]
"""
        assert confined.run("probe", code) == [-15, "3\n", "mine", True]
        assert [web.accept()[0].recv(8) for _ in range(2)] == [b"blocking", b"waiting"]
    assert (confined.folder / "docs/a/moved").read_text() == "mine"


def test_read_and_write_grant_just_that(confined):
    code = "open(f'{root}/drafts/new', 'w'); unix(f'{root}/drafts/db.sock')"
    confined.run("granted", code)
    assert confined.run("granted", "result = open(f'{root}/reference/file').read()") == "reference"
    worked, text = confined.attempt("granted", "open(f'{root}/reference/new', 'w')")
    assert not worked and f"`sandbox: {{write: [{confined.folder}/reference]}}`" in text
    worked, text = confined.attempt("granted", "os.listdir(f'{root}/docs')")
    assert not worked and f"`sandbox: {{read: [{confined.folder}/docs]}}`" in text


def test_a_cwd_is_kept_and_is_readable(confined):
    assert confined.run("placed", "result = open('file').read()") == "project"
    assert not confined.attempt("placed", "open('new', 'w')")[0]


def test_a_process_has_no_capability_but_that_of_opening_any_file(confined):
    status = confined.run("probe", "result = open('/proc/self/status').read()")
    fields = dict(line.split(":\t") for line in status.splitlines() if line.startswith("Cap"))
    assert int(fields["CapPrm"], 16) & ~0b10 == 0


@pytest.mark.parametrize("machine", MACHINES[1:3], ids=str)
def test_no_descendant_outlives_a_killed_gateway(machine):
    with team(machine, lambda _: {"probe": probe()}) as running:
        daemon = "trap '' TERM HUP; setsid sleep 600 <&- >&- 2>&- & echo $!"
        code = f"result = [int(subprocess.check_output({daemon!r}, shell=True)), os.environ['TMPDIR']]"
        pid, temporary = running.run("probe", code)
        remains = [Path(f"/proc/{pid}"), Path(temporary)]
        assert all(path.exists() for path in remains)
        running.gateway.stop()
        wait_for(lambda: not any(path.exists() for path in remains))


def test_a_link_that_one_servers_user_plants_gives_another_server_nothing():
    def servers(folder):
        for name in ("share/repo", "private"):
            (folder / name).mkdir(parents=True)
        return {"files": probe("./share"), "git": probe("share/repo")}

    with team(MACHINES[0], servers) as running:
        private = running.folder / "private"
        running.run("files", f"os.chdir(sys.argv[1]); os.rmdir('repo'); os.symlink('{private}', 'repo')")
        assert running.attempt("git", f"os.listdir('{private}')", "reviewer")[1].startswith("EACCES")


def test_relative_paths_keep_their_meaning():
    def servers(folder):
        return {
            "module": {"command": "python3", "args": ["-m", "program.probe"]},
            "shell": {"command": "sh", "args": ["-c", "python3 program/probe.py"]},
            "variable": probe(env={"PYTHONPATH": "program"}, sandbox={"read": ["program"]})
            | {"args": ["-m", "probe"]},
            "word": probe("--schema", "home"),
        }

    with team(MACHINES[1], servers) as running:
        for server in ("module", "shell", "variable"):
            assert running.run(server, "result = os.getcwd()").endswith("/work")
        assert running.run("word", "result = sys.argv[1:]") == ["--schema", "home"]
