//! Issuers, TLS, audit, hooks, limits, and rules about people.

use super::*;

const KEYS: &str = "auth: { keys: [{ user: ci, key: '${API_TOKEN}' }] }";

fn jwt(entries: &str) -> Case {
    yaml(&format!("auth: {{ jwt: [{entries}] }}")).beside("keys.json", "{}")
}

fn policy(text: &str) -> Case {
    yaml(&format!(
        "mcpServers: {{ s: {{ command: x }} }}\npolicy: {{ {text} }}"
    ))
}

fn with_keys(text: &str) -> Case {
    policy(text).then("b.yaml", KEYS)
}

#[test]
fn issuers() {
    let entries = "{ issuer: 'https://idp.example', audience: a }, \
        { issuer: 'http://idp.internal', audience: [b, c], jwksFile: keys.json, userClaim: email }";
    let parts = [
        r#"issuer: "https://idp.example", audiences: ["a"], keys: Discovered"#,
        r#"["b", "c"], keys: File("DIR/keys.json"), extra_roots: [], user_claim: "email", groups_claim: "groups""#,
    ];
    check(jwt(entries), Gives(&parts));
    let good = "issuer: 'http://127.0.0.1:1', audience: a";
    let rows = [
        ("{ issuer: 'https://a' }", "needs `audience`"),
        (
            "{ issuer: 'http://a', audience: a }",
            "unless its host is loopback",
        ),
        ("{ issuer: 'https://a#b', audience: a }", "a fragment"),
        (
            &format!("{{ {good}, jwksUrl: 'http://a' }}"),
            "unless its host is loopback",
        ),
        (
            &format!("{{ {good}, jwksFile: absent }}"),
            "no existing file",
        ),
        (&format!("{{ {good} }}, {{ {good} }}"), "given twice"),
    ];
    check_each(jwt, &rows);
}

#[test]
fn tls_audit_and_admin() {
    let text = "{ tls: { cert: c, key: c }, audit: { to: log, arguments: true }, admin: { groups: [ops] } }";
    let parts = [
        r#"cert: "DIR/c""#,
        r#"to: File("DIR/log"), arguments: true"#,
        r#"admin_groups: ["ops"]"#,
    ];
    check(
        yaml(text).beside("c", "").then("b.yaml", KEYS),
        Gives(&parts),
    );
    check(yaml("audit: {}"), Gives(&["to: Stdout, arguments: false"]));
    let rows = [
        ("tls: { cert: a.yaml }", "needs `key`"),
        (
            "tls: { cert: a.yaml, key: absent }",
            "`key` names no existing file",
        ),
        ("admin: { groups: [ops] }", "needs `auth`"),
        (
            "auth: { keys: [{ user: 'https://a#b', key: '${API_TOKEN}' }] }",
            "cannot have `://`",
        ),
    ];
    check_each(yaml, &rows);
}

#[test]
fn hooks_and_limits_add_up() {
    let first = "hooks: [{ on: [call, result], url: 'http://u:hook-password@h/', headers: { X-Key: hook-header } }], \
                 limits: [{ calls: 5, every: 1m }]";
    let second = "policy:\n  hooks: []\n  limits: [{ match: s, per: [user, tool], concurrent: 2 }]";
    let parts = [
        "on: Call",
        "on: Result",
        r#"timeout: 5s, label: "hook (a.yaml:2)""#,
        "user: true, server: false, tool: false }, rate: Some(Rate { calls: 5, every: 60s })",
        r#"tool: true }, rate: None, concurrent: Some(2), label: "limit s (b.yaml:3)""#,
        r#""hook-password""#,
        r#""hook-header""#,
    ];
    check(policy(first).then("b.yaml", second), Gives(&parts));
}

#[test]
fn errors_in_a_policy() {
    let rows = [
        ("hooks: [{ url: 'http://h' }]", "needs `on`"),
        ("hooks: [{ on: call, headers: {} }]", "needs `url`"),
        (
            "hooks: [{ on: call, url: 'http://h', match: t }]",
            "no configured server",
        ),
        ("limits: [{ calls: 1 }]", "together with `every`"),
        ("limits: [{ concurrent: 0 }]", "at least 1"),
        ("limits: [{ concurrent: 1, users: [] }]", "`users` is empty"),
        (
            "limits: [{ concurrent: 1, match: trunkline__call_tool }]",
            "can be limited",
        ),
        ("rules: [{ allow: s, groups: [a] }]", "restricts nothing"),
        ("rules: [{ allow: s, when: args.a }]", "restricts nothing"),
        ("rules: [{ deny: s, approvers: [a] }]", "only for `ask`"),
        ("rules: [{ ask: s, approvers: [] }]", "`approvers` is empty"),
        ("rules: [{ deny: s, users: [] }]", "`users` is empty"),
        (
            "rules: [{ deny: s, when: 'arg.a' }]",
            "a.yaml:2:36: `when` uses the unknown variable `arg`",
        ),
        (
            "rules: [{ deny: s, when: '${API_TOKEN}' }]",
            "once its variables are expanded",
        ),
    ];
    check_each(with_keys, &rows);
    for key in ["users", "groups", "approvers"] {
        check(
            policy(&format!("rules: [{{ ask: s, {key}: [a] }}]")),
            Fails(&["needs `auth`"]),
        );
    }
}

#[test]
fn the_strictest_default_of_all_files_counts() {
    let case =
        with_keys("rules: [{ allow: s, users: ci }]").then("c.yaml", "policy: { default: ask }");
    let case = case.then("d.yaml", "policy: { default: allow }");
    check(
        case,
        Gives(&["default: Ask", r#"label: "allow s (a.yaml:2)""#]),
    );
}

#[test]
fn with_several_issuers_a_user_is_named_in_full() {
    let auth = "auth: { keys: [{ user: ci, key: '${API_TOKEN}' }], \
                jwt: [{ issuer: 'https://a', audience: x }, { issuer: 'https://b', audience: x }] }";
    let case =
        |users| policy(&format!("rules: [{{ deny: s, users: [{users}] }}]")).then("b.yaml", auth);
    check(
        case("ci, 'https://b#7'"),
        Gives(&[r#"users: ["ci", "https://b#7"]"#]),
    );
    for users in ["analyst", "'https://c#7'"] {
        check(case(users), Fails(&["`<issuer>#<subject>`"]));
    }
}

#[test]
fn with_auth_no_argument_may_lead_to_the_gateways_secrets() {
    let links = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/var", links.path().join("link")).unwrap();
    let case = |arg: &str| {
        let text = format!(
            "dataDir: /var/absent/data\ntls: {{ cert: ../tls/key, key: ../tls/key }}\n\
             mcpServers: {{ s: {{ command: x, envFile: ../env/file, args: ['{arg}'] }} }}"
        );
        file("etc/a.yaml", text)
            .beside("tls/key", "")
            .beside("env/file", "")
    };
    for (arg, what) in [
        ("/", "the data folder"),
        ("--root=/var/absent/data/", "the data folder"),
        ("~/../../var", "the data folder"),
        ("file:///var", "the data folder"),
        ("/srv,/var:/mnt", "the data folder"),
        ("${userDir}/../../..", "the data folder"),
        (
            &format!("{}/link/absent", links.path().display()),
            "the data folder",
        ),
        (".", "a configuration file"),
        ("a.yaml", "a configuration file"),
        ("../env", "an `envFile`"),
        ("../tls/key", "the TLS key"),
    ] {
        check(case(arg).then("etc/b.yaml", KEYS), Fails(&[what]));
        check(case(arg), Gives(&["auth: None"]));
    }
    for arg in [
        "${userDir}",
        "--root=${userDir}/a",
        "",
        "docs",
        "/var/absent/data2",
        "https://host/",
    ] {
        check(
            case(arg).then("etc/b.yaml", KEYS),
            Gives(&[r#"running ["s"]"#]),
        );
    }
}

#[test]
fn login() {
    let file = |login: &str, auth: &str, top: &str| {
        let login = format!("login: {{ issuer: 'https://idp.example', clientId: a, {login} }}");
        yaml(&format!("auth: {{ {login}, {auth} }}\n{top}"))
    };
    let other = "jwt: [{ issuer: 'https://ci.example', audience: b }]";
    let same = "jwt: [{ issuer: 'https://idp.example', audience: b }]";
    let parts = [
        r#"audiences: ["a"]"#,
        "token_lifetime: 600s, refresh_grace: 30s",
    ];
    check(file("groupsPrefix: ''", other, ""), Gives(&parts));
    check(
        file("", same, "listen: 0.0.0.0:1\npublicUrl: https://a"),
        Gives(&parts),
    );
    for (login, auth, top, diagnostic) in [
        ("", other, "", "each other's groups"),
        ("userClaim: email", same, "", "needs the `userClaim`"),
        ("groupsClaim: roles", same, "", "needs the `groupsClaim`"),
        ("groupsPrefix: staff-", same, "", "needs the `groupsPrefix`"),
        ("", "", "listen: 0.0.0.0:1", "needs a `publicUrl`"),
        ("", "", "publicUrl: http://a", "needs a `publicUrl`"),
        ("parameters: { state: x }", "", "", "is set by the gateway"),
        ("accessTokenLifetime: 2h", "", "", "between `1s` and `60m`"),
        ("refreshGrace: 30", "", "", "between `1s` and `5m`"),
        ("clientSecret: ' '", "", "", "is empty"),
    ] {
        check(file(login, auth, top), Fails(&[diagnostic]));
    }
}
