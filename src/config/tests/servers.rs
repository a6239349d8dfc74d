//! `mcpServers`, and the bridge's one server.

use super::*;

#[test]
fn defaults() {
    let parts = [
        r#"command: "npx", args: [], env: [], inherit_env: [], cwd: "DIR""#,
        "protocol: Auto",
        "elicitation: true, sampling: false, roots: false",
        "isolation: User, idle_timeout: 1800s, max_instances: None",
        r#"prefix: "s", rename: [], timeout: 300s, max_duration: 3600s, startup_timeout: 120s"#,
        "max_output_bytes: None, max_binary_bytes: None, disabled: false",
    ];
    check(server("command: npx"), Gives(&parts));
    check(server("url: 'http://a'"), Gives(&["startup_timeout: 30s"]));
}

#[test]
fn every_setting_is_read() {
    let settings = "command: ./bin/run, cwd: work, inheritEnv: ['A_*'], protocol: legacy, \
        clientFeatures: [roots, sampling], isolation: session, idleTimeout: 1.5s, maxInstances: 2, \
        prefix: '', rename: { a.b: c }, timeout: 250, startupTimeout: 1m, \
        output: { maxBytes: 4096 }, disabled: True";
    let parts = [
        r#"command: "DIR/bin/run""#,
        r#"inherit_env: ["A_*"], cwd: "DIR/work""#,
        "protocol: Legacy",
        "elicitation: false, sampling: true, roots: true",
        "isolation: Session, idle_timeout: 1.5s, max_instances: Some(2)",
        r#"prefix: "", rename: [("a.b", "c")], timeout: 250ms, max_duration: 3600s, startup_timeout: 60s"#,
        "max_output_bytes: Some(4096), max_binary_bytes: None, disabled: true",
    ];
    check(server(settings), Gives(&parts));
}

#[test]
fn the_kind_of_remote_comes_from_type_or_url() {
    for (settings, kind) in [
        ("url: 'https://a'", "Detect"),
        ("url: 'wss://a'", "WebSocket"),
        ("url: 'ws://a', type: ws", "WebSocket"),
        ("url: 'http://a', type: sse", "Sse"),
        ("url: 'http://a', type: http", "Http"),
        ("url: 'http://a', type: streamable-http", "Http"),
        ("url: 'http://a', type: streamableHttp", "Http"),
    ] {
        check(server(settings), Gives(&[&format!("kind: {kind},")]));
    }
}

#[test]
fn credentials_move_from_the_url_to_a_header() {
    let case = server("url: 'https://u:p%40ss@a/mcp?x=1#f'");
    let expected = r#"s: https://a/mcp?x=1 ["authorization: Basic dTpwQHNz"]"#;
    check(case, Gives(&[expected]));
}

#[test]
fn a_clients_file_works_as_it_stands() {
    let text = r#"{ "mcpServers": {
        "@scope/x": { "type": "stdio", "command": "npx", "description": "A", "autoApprove": [] },
        "My Server v1.2": { "type": "http", "url": "https://a/mcp", "env": {}, "alwaysLoad": true,
            "headers": { "Content-Type": "application/json", "X-Stage": "${STAGE}",
                         "Accept": "application/json, text/event-stream" } } } }"#;
    let parts = [
        r#"running ["@scope/x", "My Server v1.2"]"#,
        r#"https://a/mcp ["x-stage: production"]"#,
    ];
    check(file(".mcp.json", text), Gives(&parts));
}

#[test]
fn a_ca_file_holds_certificates() {
    let made = rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let case = |pem: &str| server("url: 'https://a', caFile: ca.pem").beside("ca.pem", pem);
    check(case(&made.cert.pem().repeat(2)), Gives(&["roots 2"]));
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let key = made.signing_key.serialize_pem();
    check_each(case, &[(&key, "no PEM certificate"), (damaged, "damaged")]);
}

#[test]
fn bad_servers() {
    let rows = [
        ("", "the server `s` needs a `command` or a `url`"),
        ("disabled: true", "needs a `command` or a `url`"),
        (
            "command: x, url: 'http://a'",
            "2:18: `url` cannot be given together",
        ),
        ("command: ' '", "`command` is empty"),
        ("command: [npx, x]", "not a list"),
        ("command: x, command: y", "2:13: `command` is given twice"),
        ("command: x, type: http", "`type` needs a `url`"),
        ("url: 'http://a', type: stdio", "`type` needs a `command`"),
        ("url: 'http://a', type: htp", "did you mean `http`?"),
        ("url: 'http://a', type: ws", "one of `ws://`, `wss://`"),
        ("url: 'ws://a', type: sse", "one of `http://`, `https://`"),
        ("url: 'localhost:3000/?k=53cr3t'", "must start with one of"),
        ("url: 'http://u:53cr3t@a:99999'", "invalid port number"),
        ("url: 'http://{host}/mcp'", "that HTTP does not allow"),
        (
            "url: 'http://a', args: [x]",
            "only for a server with a `command`",
        ),
        ("command: x, caFile: a", "only for a server with a `url`"),
        ("url: 'http://a', caFile: gone", "`caFile` cannot be read"),
        ("command: x, args: -y", "`args` must be a list"),
        ("command: x, args: [~]", "`args` has no value"),
        ("command: x, env: [A=53cr3t]", "`env` must be a map"),
        ("command: x, inheritEnv: [A=53cr3t]", "values go in `env`"),
        ("command: x, timeout: 0s", "more than zero"),
        ("command: x, maxInstances: 0", "at least 1"),
        ("command: x, disabled: maybe", "`true` or `false`"),
        (
            "command: x, clientFeatures: [root]",
            "did you mean `roots`?",
        ),
        ("command: x, prefix: trunkline", "reserved"),
        ("command: x, prefix: a.b", "letters, digits"),
        ("command: x, rename: { a: '' }", "renamed to nothing"),
        ("command: x, output: { maxBytes: 1 }", "at least 2048 bytes"),
    ];
    check_each(server, &rows);
}

#[test]
fn bad_headers() {
    let rows = [
        ("'a b': c", "cannot be the name of a header"),
        ("A: '${TWO_LINES}'", "has a line break"),
        ("A: b, a: c", "`a` is given twice"),
        ("A: b, A: c", "`A` is given twice"),
        (
            "Mcp-Session-Id: a",
            "sets the header `Mcp-Session-Id` itself",
        ),
        ("Mcp-Param-X: a", "itself"),
        ("Content-Type: text/plain", "itself"),
        (
            "Authorization: 53cr3t",
            "together with credentials in `url`",
        ),
    ];
    let case = |headers: &str| server(&format!("url: 'http://u:p@a', headers: {{ {headers} }}"));
    check_each(case, &rows);
}

#[test]
fn bad_names() {
    let rows = [
        ("trunkline", "is reserved"),
        ("''", "is empty"),
        ("'.'", "cannot be part of a URL's path"),
        ("' a'", "starts or ends with a space"),
        (r#""a\nb""#, r"`a\nb` has a control character"),
        (&"a".repeat(129), "longer than 128 bytes"),
    ];
    let case = |name: &str| yaml(&format!("mcpServers: {{ {name}: {{ command: x }} }}"));
    check_each(case, &rows);
}

#[test]
fn the_bridge_has_one_shared_server_that_may_ask_anything() {
    let settings = describe(&bridge("https://a/mcp", Some(TOKEN.into())).unwrap());
    for part in [
        &format!(r#"remote: https://a/mcp ["authorization: Bearer {TOKEN}"]"#),
        "elicitation: true, sampling: true, roots: true }, isolation: Shared",
        " timeout: 86400s",
    ] {
        assert!(settings.contains(part), "no {part} in\n{settings}");
    }
    let diagnostic = |url, key: &str| bridge(url, Some(key.into())).unwrap_err().to_string();
    assert!(diagnostic("a/mcp", TOKEN).starts_with("--url: must start with"));
    assert!(diagnostic("https://a", "a\nb").starts_with("the key: has a line break"));
}

#[test]
fn auth_is_read_in_each_of_its_forms() {
    for (settings, part) in [
        ("", "auth: Detect"),
        ("isolation: shared", "auth: None"),
        ("headers: { Authorization: x }", "auth: None"),
        ("auth: none", "auth: None"),
        ("auth: oauth", "auth: Oauth("),
        (
            "oauth: { clientId: c, callbackPort: 8080, scopes: a b }",
            r#"scopes: ["a", "b"]"#,
        ),
        (
            "auth: { userToken: { prefix: token } }",
            r#"name: "authorization", prefix: "token ""#,
        ),
        (
            "isolation: shared, auth: { clientCredentials: { clientId: c, clientSecret: s } }",
            "auth: ClientCredentials(",
        ),
    ] {
        check(
            server(&format!("url: 'https://a', {settings}")),
            Gives(&[part]),
        );
    }
}

#[test]
fn auth_that_cannot_work_is_refused() {
    for (settings, part) in [
        (
            "url: 'https://a', isolation: shared, auth: oauth",
            "cannot have `isolation: shared`",
        ),
        (
            "command: x, isolation: shared, auth: { userToken: { env: T } }",
            "cannot have `isolation: shared`",
        ),
        ("command: x, auth: oauth", "a process can have `userToken`"),
        ("command: x, auth: { userToken: {} }", "needs `env`"),
        ("url: 'https://a', auth: oauht", "did you mean `oauth`?"),
        (
            "url: 'https://a', auth: { oauth: {}, userToken: {} }",
            "exactly one of",
        ),
        (
            "url: 'https://a', auth: oauth, headers: { Authorization: x }",
            "already has",
        ),
        (
            "url: 'https://a', auth: { userToken: { header: Host } }",
            "sets itself",
        ),
        (
            "url: 'https://a', auth: { oauth: { clientSecret: s } }",
            "no `clientId`",
        ),
        (
            "url: 'https://a', auth: { oauth: { issuer: 'http://a' } }",
            "https://",
        ),
        (
            "url: 'https://a', auth: { clientCredentials: { clientId: c } }",
            "`clientSecret` or",
        ),
        (
            "url: 'https://a', auth: { oauth: { clientId: c, privateKeyFile: a.yaml } }",
            "private key in PEM",
        ),
        (
            "url: 'https://a', auth: { tokenExchange: {} }",
            "needs `auth.login`",
        ),
    ] {
        check(server(settings), Fails(&[part]));
    }
}
