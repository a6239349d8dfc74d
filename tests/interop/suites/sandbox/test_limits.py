"""`memory`, `processes` and `disk` stop the offender, and nobody else."""

import pytest

from harness.confined import MACHINES, probe, team

LIMITS = {"memory": "100MiB", "processes": 12, "disk": "8MiB"}
FORK = "os.fork() or (os.setsid(), {}, time.sleep(600))"
OFFENCES = {
    "memory": ("memory", "kept = b'x' * (150 << 20)"),
    "memory-of-children": ("memory", "for _ in range(4): " + FORK.format("kept := b'x' * (40 << 20)")),
    "memory-in-a-file": (
        "memory",
        "file = os.memfd_create('x')\nfor _ in range(150): os.write(file, bytes(1 << 20))",
    ),
    "processes": ("processes", "for _ in range(40): " + FORK.format("os.fork() and os._exit(0)")),
    "threads": (
        "processes",
        "threading.stack_size(1 << 16)\n"
        "for _ in range(1100): threading.Thread(target=time.sleep, args=[600]).start()",
    ),
    "user-dir": ("disk", "Path(sys.argv[1], 'big').write_bytes(bytes(20 << 20))"),
    "temporary": ("disk", "for name in range(3000): Path(os.environ['TMPDIR'], str(name)).touch()"),
    "hidden": (
        "disk",
        "os.mkdir('d'); big = open('d/big', 'wb'); os.chmod('d', 0); big.write(bytes(20 << 20))",
    ),
    "deleted": ("disk", "big = open('big', 'wb'); os.remove('big'); big.write(bytes(20 << 20))"),
}


@pytest.fixture(scope="module", params=MACHINES[1:3], ids=str)
def confined(request):
    servers = {name: probe("${userDir}", sandbox=LIMITS) for name in [*OFFENCES, "modest", "full"]}
    with team(request.param, lambda _: servers) as running:
        yield running


@pytest.mark.parametrize("server", OFFENCES)
def test_the_offender_is_stopped_with_the_setting_named(confined, server):
    setting, code = OFFENCES[server]
    before = confined.run(server, "result = os.getpid()", "reviewer")
    worked, text = confined.attempt(server, f"{code}\ntime.sleep(30)")
    assert not worked and "the sandbox stopped it" in text and f"`sandbox: {{{setting}: " in text, text
    assert confined.run(server, "result = os.getpid()", "reviewer") == before


def test_shared_pages_and_reserved_addresses_do_not_count(confined):
    code = "import mmap; reserved = mmap.mmap(-1, 1 << 30); kept = b'x' * (50 << 20)\n"
    confined.run("modest", code + "for _ in range(5): " + FORK.format("None") + "\ntime.sleep(1.5)")


def test_a_process_is_not_started_while_its_folders_are_over_the_limit(confined):
    assert not confined.attempt("full", OFFENCES["user-dir"][1] + "; time.sleep(30)")[0]
    worked, text = confined.attempt("full", "pass")
    assert not worked and "the sandbox did not start it" in text, text
