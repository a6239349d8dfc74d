//! `trunkline why` says what the gateway does, and names the cause.

use crate::harness::*;

#[tokio::test]
async fn its_verdict_is_the_gateways_and_names_the_rule() {
    let mock = Mock::new(MODERN_HTTP).tools(&["read", "write", "wipe", "move", "unnamed"]);
    let rules = json!([
        {"allow": ["mock__read", "mock__write", "mock__move"], "groups": ["eng"]},
        {"deny": "mock__write", "when": "!pathWithin(args.path, '/srv')"},
        {"deny": "mock__wipe", "reason": "Ask the platform team."},
        {"hide": "mock__move"},
    ]);
    let gateway = Gateway::before([&mock])
        .team()
        .config(json!({"policy": {"default": "deny", "rules": rules}}))
        .await;
    let rows = [
        ("author", "mock__read", "/srv/a", "allow mock__read"),
        ("guest", "mock__read", "/srv/a", "default"),
        ("author", "mock__write", "/srv/a", "allow mock__write"),
        ("author", "mock__write", "/srv/../a", "deny mock__write"),
        ("author", "mock__wipe", "/srv/a", "Ask the platform team."),
        ("author", "mock__move", "/srv/a", "hide mock__move"),
        ("author", "mock__unnamed", "/srv/a", "default"),
        ("author", "mock__raed", "/srv/a", "does not offer"),
        ("author", "other__read", "/srv/a", "mock"),
    ];
    for (user, tool, path, cause) in rows {
        let (client, arguments) = (gateway.client(Modern).user(user), json!({"path": path}));
        let said = gateway
            .setup
            .run(&[
                "why",
                tool,
                "--user",
                user,
                "--args",
                &arguments.to_string(),
                "--json",
            ])
            .await;
        assert_eq!(
            said["listed"],
            client.tools().await.contains(&tool.to_owned()),
            "{said:?}"
        );
        assert_eq!(
            said["callable"],
            !client.call(tool, arguments).await.failed(),
            "{said:?}"
        );
        assert_contains(string(&said["verdict"]), cause);
    }
    assert_eq!(mock.calls().len(), 2);
}

#[tokio::test]
async fn it_needs_no_gateway_and_starts_no_server() {
    let [mock, banned, off] = ["mock", "banned", "off"].map(|name| Mock::named(name, LEGACY_STDIO));
    off.settings(json!({"disabled": true}));
    let setup = Gateway::before([&mock, &banned, &off])
        .team()
        .rules(json!([{"ask": "mock__echo", "approvers": ["leads"]}]))
        .config(json!({"serverPolicy": {"deny": [{"name": "banned"}]}}));
    for (tool, cause) in [
        ("mock__echo", "approver"),
        ("mock__echo", "config.json:"),
        ("banned__echo", "serverPolicy"),
        ("off__echo", "disabled"),
    ] {
        assert_contains(
            &setup.prints(&["why", tool, "--user", "author"]).await,
            cause,
        );
    }
    for usage in [["--user", "nobody"], ["--args", "[1"]] {
        assert_eq!(
            setup
                .run(&["why", "mock__echo", usage[0], usage[1]])
                .await
                .status,
            2
        );
    }
    assert_eq!([mock, banned, off].map(|mock| mock.connections()), [0; 3]);
}

#[tokio::test]
async fn it_knows_of_held_tools_and_failed_servers() {
    let mock = Mock::new(MODERN_HTTP).settings(json!({"pin": true}));
    let broken = json!({"command": "sh", "args": ["-c", "echo no licence >&2; exit 3"]});
    let setup = Gateway::before([&mock])
        .config(json!({"mcpServers": {"broken": broken}}))
        .await
        .stop()
        .await;
    mock.tools(&["echo", "added"]);
    let gateway = setup.await;
    until("the tool to be shown as held", async || {
        gateway
            .setup
            .prints(&["why", "mock__added"])
            .await
            .contains("held by `pin`")
    })
    .await;
    gateway.state("broken", "failed").await;
    let said = gateway.setup.run(&["why", "broken__echo", "--json"]).await;
    assert_contains(&said.raw, "no licence");
    assert!(
        gateway
            .client(Modern)
            .tools()
            .await
            .iter()
            .all(|name| !name.starts_with("broken"))
    );
    assert_eq!(
        (&said["listed"], &said["callable"]),
        (&json!(false), &json!(false)),
        "{said:?}"
    );
}
