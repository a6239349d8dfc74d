"""What the operator is told when a confined server cannot start."""

from harness.confined import Machine, prepared, probe
from harness.process import run


def trunkline(machine, servers, *command):
    with prepared(servers) as folder:
        output = run(machine.wrap(folder, ["./trunkline", *command]), folder)
        return output.returncode, output.stdout.replace(str(folder), "ROOT")


def test_doctor_names_the_denied_file_and_the_line_that_allows_it():
    def servers(folder):
        (folder / "settings.json").write_text("{}")
        (folder / "program/needy.py").write_text(f"open('{folder}/settings.json')\nimport probe")
        needy = {"command": "python3", "args": ["program/needy.py"]}
        return {"needy": needy, "allowed": needy | {"sandbox": {"read": ["settings.json"]}}}

    code, output = trunkline(Machine(False), servers, "doctor")
    assert code == 1 and "needy: failed at integration: sandbox-denied" in output, output
    assert "`sandbox: {read: [ROOT/settings.json]}`" in output
    assert "1 healthy, 1 failed" in output


def test_an_argument_may_not_name_the_folder_of_a_private_key():
    def servers(folder):
        key = ["openssl", "genpkey", "-algorithm", "RSA", "-out", "program/client.pem"]
        assert run(key, folder).returncode == 0
        client = {"clientId": "gateway", "privateKeyFile": "program/client.pem"}
        remote = {"url": "http://127.0.0.1:1/mcp", "auth": {"clientCredentials": client}}
        return {"remote": remote, "probe": probe("program")}

    code, output = trunkline(Machine(), servers, "check")
    assert code == 2 and "would let its users reach a `privateKeyFile`" in output, output


def test_doctor_names_what_an_older_kernel_leaves_open():
    code, output = trunkline(Machine(abi=2), lambda _: {"probe": probe()}, "doctor")
    assert code == 0 and "(ABI 2), a confined server can still" in output and "datagrams" in output


def test_a_server_that_cannot_be_confined_does_not_start():
    for machine, sandbox, cause in [
        (Machine(abi=1), True, "has only ABI 1; upgrade it, or set `sandbox: false`"),
        (Machine(), {"write": ["missing"]}, "`sandbox` names ROOT/missing"),
    ]:
        code, output = trunkline(machine, lambda _, it=sandbox: {"probe": probe(sandbox=it)}, "doctor")
        assert code == 1 and "no-sandbox" in output and cause in output, output
    assert trunkline(Machine(abi=1), lambda _: {"probe": probe(sandbox=False)}, "doctor")[0] == 0
