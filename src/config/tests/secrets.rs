//! Variables, `envFile`, and keeping secrets out of what is printed.

use super::*;

fn argument(text: &str) -> Case {
    server(&format!("command: x, args: ['{text}']"))
}

fn env_file(text: &str) -> Case {
    server("command: x, envFile: .env, env: { LAST: env }").beside(".env", text)
}

#[test]
fn variables_expand() {
    for (written, expanded) in [
        ("a${STAGE}b${env:STAGE}", "aproductionbproduction"),
        ("${STAGE:-${UNSET}}", "production"),
        ("${UNSET:-a:-b}${EMPTY:-c}${UNSET:-}${EMPTY}", "a:-bc"),
        ("${UNSET:-${STAGE}/{x}}!", "production/{x}!"),
        ("${NESTED}", "${STAGE}"),
        ("$${STAGE} $STAGE $$ }", "${STAGE} $STAGE $$ }"),
        ("${userDir}/a", "\0userDir\0/a"),
    ] {
        check(
            argument(written),
            Gives(&[&format!("args: [{expanded:?}]")]),
        );
    }
    let case = server("command: x, cwd: '${userDir}/a', maxInstances: '${UNSET:-3}'");
    check(
        case,
        Gives(&[r#"cwd: "\0userDir\0/a""#, "max_instances: Some(3)"]),
    );
}

#[test]
fn bad_variables() {
    let deep = "${A:-".repeat(9) + &"}".repeat(9);
    let rows = [
        ("${API_TOKN}", "is not set; did you mean `API_TOKEN`?"),
        ("${userdir}", "did you mean `userDir`?"),
        ("${53cr3t", "write `$${` for a literal"),
        ("${input:53cr3t}", "write `$${` for a literal"),
        (&deep, "write `$${` for a literal"),
    ];
    check_each(argument, &rows);
    check(argument("${ONE}${TWO}"), Fails(&["`ONE`", "`TWO`"]));
    let rows = [
        ("command: '${userDir}/x'", "cannot use `${userDir}`"),
        ("url: 'http://a/${userDir}'", "cannot use `${userDir}`"),
        (
            "command: x, isolation: shared, cwd: '${userDir}'",
            "no one user",
        ),
        (r#"command: x, args: ["\0userDir\0"]"#, "has a NUL"),
    ];
    check_each(server, &rows);
}

#[test]
fn a_server_that_will_not_run_needs_no_variables_or_files() {
    let text = "
mcpServers:
  on: { command: x }
  off: { url: '${UNSET}', headers: { A: '${UNSET}' }, caFile: gone.pem, disabled: true }
  out: { command: '${UNSET}', envFile: gone.env }";
    check(yaml(text).only("on"), Gives(&[r#"running ["on"]"#]));
    check(yaml(text), Fails(&["`UNSET`", "`envFile` cannot be read"]));
    for diagnostic in ["timeout: 0", "args: ['${']", "tiemout: 1"] {
        let case = server(&format!("command: x, disabled: true, {diagnostic}"));
        check(case, Fails(&["a.yaml:2:"]));
    }
}

#[test]
fn an_env_file_is_read_literally_and_comes_before_env() {
    let text = "\u{feff}# note\r\nexport A = two words # note\r\n\r\nB=pa$word#1\nC='x # \\n'\n\
                D=\"1\\n2\n\\\"3\" # note\nE=\rF= # note\nLAST=é";
    let env = [
        "A=two words",
        "B=pa$word#1",
        "C=x # \\n",
        "D=1\n2\n\"3",
        "E=",
        "F=",
        "LAST=é",
        "LAST=env",
    ];
    check(env_file(text), Gives(&[&format!("env {env:?}")]));
    let rows = [
        ("A=1\n53cr3t\nB=2", "line 2 is not `NAME=value`"),
        ("A=\"53cr3t", "line 1 is not"),
        ("A='a' 53cr3t", "line 1 is not"),
    ];
    check_each(env_file, &rows);
}

#[test]
fn a_secret_that_slipped_into_a_key_is_not_printed() {
    let rows = [
        ("command: x, token:53cr3t", "unknown key `token…`"),
        (
            "command: x, tok-5up3r-53cr3t-v4lu3: a",
            "unknown key `tok…`",
        ),
        ("command: x, env: { A=53cr3t }", "`A…` cannot be the name"),
        ("command: x, env: { A:53cr3t }", "`A…` cannot be the name"),
        (
            "command: x, env: { tok-5up3r-53cr3t-v4lu3 }",
            "`tok…` has no value",
        ),
        (
            "url: 'http://a', headers: { 'A: 53cr3t' }",
            "`A…` cannot be",
        ),
    ];
    check_each(server, &rows);
}

#[test]
fn what_a_server_might_echo_is_masked_longest_first() {
    let bearer = format!("Bearer {TOKEN}");
    let rows: &[(&str, &[&str])] = &[
        (
            "url: 'http://a', headers: { Authorization: 'Bearer ${API_TOKEN}', X-Team: core }",
            &[&bearer, TOKEN],
        ),
        (
            "url: 'http://u:pass%20word@a/0123456789abcdef01234/mcp?key=abcdef&v=2'",
            &[
                "Basic dTpwYXNzIHdvcmQ=",
                "0123456789abcdef01234",
                "dTpwYXNzIHdvcmQ=",
                "pass%20word",
                "pass word",
                "abcdef",
            ],
        ),
        (
            "command: x, env: { DB_PASSWORD: hunter2, apiKey: /b64+key, DB: 'pg://u:in-url@h/d' }",
            &["/b64+key", "hunter2", "in-url"],
        ),
        (
            "command: x, args: [--token, after-flag, --api-key=joined, '${TENANT}', plain-text]",
            &["tenant-83920174", "after-flag", "joined"],
        ),
        (
            "command: x, args: ['${TWO_LINES}']",
            &[
                "first-line-0123456\nsecond-line-0123456",
                "second-line-0123456",
                "first-line-0123456",
            ],
        ),
        (
            "command: x, args: ['${HOME}', '${STAGE}', '@scope/oauth-server:latest'], \
             env: { KEY_FILE: /etc/a.key, AUTH: true, TITLE: Some long title, MAX_TOKENS: 100000 }",
            &[],
        ),
    ];
    for (settings, masks) in rows {
        check(server(settings), Gives(&[&format!("masks {masks:?}")]));
    }
    let case = env_file("A=from-the-file\nB=/a/long/path\nC=127.0.0.1");
    check(case, Gives(&[r#"masks ["from-the-file"]"#]));
    let case = yaml(&format!("auth: {{ keys: [{{ user: a, key: {TOKEN} }}] }}"));
    check(case, Gives(&[&format!("masks [{TOKEN:?}]")]));
}

#[test]
fn a_secret_within_a_command_line_or_json_is_masked() {
    for settings in [
        "command: 'npx server --token swordfish'",
        r#"command: sh, args: [-c, 'run --api-key "swordfish" now']"#,
        "command: sh, args: [-c, 'export DB_PASS=swordfish; run']",
        "command: sh, args: [-c, 'run postgres://app:swordfish@db/app']",
        r#"command: sh, args: [-c, 'run -H "Authorization: Bearer swordfish"']"#,
        "command: x, args: ['Server=db;Password=swordfish']",
        r#"command: x, args: ['{"region": "western", "apiKey": "swordfish"}']"#,
    ] {
        let config = server(settings).load().0.unwrap();
        let mask = crate::telemetry::Mask::new(&config.sensitive);
        assert_eq!(mask.apply("western swordfish"), "western ***", "{settings}");
    }
}

#[test]
fn a_password_glued_to_its_option_is_masked_and_hidden_from_approvers() {
    let entry =
        r#"{"command": "npx", "args": ["-p=package", "server", "-pswordfish", "-transport"]}"#;
    let text = format!(r#"{{"mcpServers": {{"s": {entry}}}}}"#);
    let case = || yaml("include: [m.json]").beside("m.json", &text);
    check(case(), Gives(&[r#"masks ["swordfish"]"#]));
    let server = case().load().0.unwrap().servers.remove(0);
    let summary = server.approval.unwrap().summary;
    assert!(
        summary.contains("-p=package") && !summary.contains("fish"),
        "{summary}"
    );
}
