//! A server's `sandbox`.

use super::*;

/// A configuration with `auth`, whose one server has `settings`.
fn with_auth(settings: &str) -> Case {
    let auth = format!("auth: {{keys: [{{user: a, key: {TOKEN}}}]}}");
    yaml(&format!(
        "{auth}\ndataDir: data\nmcpServers: {{s: {{{settings}}}}}"
    ))
}

#[test]
fn a_process_is_confined_by_default_only_with_auth() {
    let (confined, unconfined) = (["sandbox: Some("], ["sandbox: None"]);
    check(server("command: x"), Gives(&unconfined));
    check(server("command: x, sandbox: true"), Gives(&confined));
    check(server("command: x, sandbox: {}"), Gives(&confined));
    check(with_auth("command: x"), Gives(&confined));
    check(with_auth("command: x, sandbox: "), Gives(&confined));
    check(
        with_auth("command: docker, sandbox: false"),
        Gives(&unconfined),
    );
}

#[test]
fn every_setting_is_read() {
    let settings = "command: x, sandbox: {read: [a], write: [/b], network: [], memory: 1GiB, \
                    processes: 9, disk: 2MiB}";
    let parts = [
        r#"read: ["DIR/a"], write: ["/b"], network: Some([])"#,
        "memory: 1073741824, processes: 9, disk: 2097152",
    ];
    check(server(settings), Gives(&parts));
}

#[test]
fn a_sandbox_that_cannot_work_is_an_error() {
    for (settings, cause) in [
        (
            "command: docker",
            "runs `docker`, which cannot work in the sandbox; set `sandbox: false`",
        ),
        ("command: /usr/bin/bwrap, sandbox: true", "runs `bwrap`"),
        (
            "command: x, sandbox: {read: [data/users]}",
            "which is the gateway's own",
        ),
        (
            "command: x, sandbox: {write: [a.yaml]}",
            "which is the gateway's own",
        ),
        (
            "command: x, sandbox: {network: ['https://a']}",
            "with no scheme or path",
        ),
        ("command: x, sandbox: {network: a}", "must be a list"),
        ("command: x, sandbox: {memory: 512}", "must be at least"),
        ("command: x, sandbox: {writes: []}", "did you mean `write`"),
        (
            "url: 'https://a', sandbox: true",
            "is only for a server with a `command`",
        ),
    ] {
        let error = with_auth(settings).load().0.unwrap_err().to_string();
        assert!(error.contains(cause), "{settings}: {error}");
    }
}

#[test]
fn an_included_file_can_set_it() {
    let servers = r#"{"mcpServers": {"s": {"command": "docker", "sandbox": false}}}"#;
    let auth = format!("auth: {{keys: [{{user: a, key: {TOKEN}}}]}}");
    let case = yaml(&format!("{auth}\ninclude: [b.json]")).beside("b.json", servers);
    check(case, Gives(&["sandbox: None"]));
}
