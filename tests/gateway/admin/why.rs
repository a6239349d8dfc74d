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

#[tokio::test]
async fn it_names_the_gate_that_stops_a_tool() {
    let named = |name, settings| Mock::named(name, MODERN_HTTP).settings(settings);
    let tools = ["echo", "moved", "secret", "wipe", "counted", "twin"].map(tool);
    let mock = named("mock", json!({"rename": {"moved": "arrived"}})).list(
        "tools",
        tools.into_iter().chain([json!({"name": "bare"})]).collect(),
    );
    let rival = named("rival", json!({"prefix": "mock"})).tools(&["twin"]);
    let (off, spare) = (
        named("off", json!({"disabled": true})),
        named("spare", json!({})),
    );
    let (banned, theirs, locked) = (
        named("banned", json!({})),
        named("theirs", json!({})),
        named("locked", json!({})),
    );
    locked.gate(|_| Some(response(401, &[], "who are you")));
    let hook = Mock::hook(|_| json!({"action": "allow"}));
    let only = [
        "mock", "rival", "off", "banned", "theirs", "locked", "broken",
    ]
    .map(|name| ["--only", name]);
    let mut gateway = Gateway::before([&mock, &rival, &off, &spare, &banned, &locked])
        .file("theirs.json", &json!({"mcpServers": {"theirs": theirs.entry()}}).to_string())
        .config(json!({
            "include": ["theirs.json"],
            "mcpServers": {"broken": {"command": "false"}},
            "serverPolicy": {"deny": [{"name": "banned"}]},
            "profiles": {"few": {"include": ["mock__wipe"]}, "search": {"include": ["mock"], "tools": "search"}},
            "policy": {"limits": [{"match": "mock__counted", "calls": 1, "every": "1h"}]},
        }))
        .rules(json!([{"hide": "mock__secret"}, {"deny": "mock__wipe"}]))
        .hooks(json!([hook.hook_on("call")]))
        .args(only.as_flattened())
        .await;
    gateway.setup = gateway.setup.clone().without_args();
    gateway
        .client(Modern)
        .call("mock__counted", json!({}))
        .await
        .text();

    let rows = [
        ("mokc__echo", "", Some("config"), "the servers are mock,"),
        ("off__echo", "", Some("config"), "its server is disabled"),
        ("spare__echo", "", Some("config"), "left out by --only"),
        ("banned__echo", "", Some("admission"), "serverPolicy"),
        ("theirs__echo", "", Some("approval"), "waits for approval"),
        ("broken__echo", "", Some("server"), "not connected"),
        ("broken", "", Some("server"), "not connected"),
        ("locked__echo", "", Some("sign-in"), "needs a sign-in"),
        ("mock__ehco", "", Some("listing"), "does not offer"),
        ("mock__bare", "", Some("definition"), "inputSchema"),
        ("mock__twin", "", Some("name"), "would both have this name"),
        ("mock__echo", "few", Some("profile"), "not part of `few`"),
        (
            "trunkline__call_tool",
            "",
            Some("profile"),
            "does not offer it",
        ),
        (
            "mock__secret",
            "",
            Some("rule"),
            "hidden by the rule `hide mock__secret`",
        ),
        (
            "mock__wipe",
            "",
            Some("rule"),
            "Listed, but this call is denied",
        ),
        (
            "mock__counted",
            "",
            Some("limit"),
            "Listed, but a limit is used up",
        ),
        (
            "mock__moved",
            "",
            None,
            "Listed as `mock__arrived` and callable",
        ),
        ("mock__echo", "search", None, "Found by search and callable"),
        ("mcp__gw__mock__echo", "", None, "Listed and callable"),
        ("echo", "", None, "Listed as `mock__echo`"),
        ("mock", "", None, "4 of its 7 tools"),
    ];
    for (name, profile, gate, verdict) in rows {
        let said = gateway
            .setup
            .run(&["why", name, "--profile", profile, "--json"])
            .await;
        let findings = said["findings"]
            .as_array()
            .unwrap_or_else(|| panic!("{said:?}"));
        let stop = findings.iter().find(|finding| finding["stops"] == true);
        assert_eq!(
            stop.map(|finding| string(&finding["gate"])),
            gate,
            "{said:?}"
        );
        assert_eq!(said["callable"], gate.is_none(), "{said:?}");
        assert_contains(string(&said["verdict"]), verdict);
    }
    assert_contains(
        &gateway.setup.prints(&["why", "mock__echo"]).await,
        "may deny or change its call",
    );
    let by_the_files = gateway
        .setup
        .prints(&["why", "spare__echo", "--offline"])
        .await;
    assert_contains(&by_the_files, "no running gateway was reached");
}

#[tokio::test]
async fn a_key_that_is_no_admins_still_gets_the_answer_of_the_files() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).team().await;
    for (user, is_live) in [("admin", true), ("author", false)] {
        let setup = gateway.setup.clone().env("TRUNKLINE_KEY", &key_of(user));
        let said = setup.run(&["why", "mock__echo", "--json"]).await;
        assert_eq!(
            (&said["callable"], &said["live"]),
            (&json!(true), &json!(is_live)),
            "{said:?}"
        );
    }
}

#[tokio::test]
async fn a_bare_name_that_several_servers_have_names_the_others() {
    let [first, second] = ["first", "second"].map(|name| Mock::named(name, MODERN_HTTP));
    let gateway = Gateway::before([&first, &second]).await;
    gateway.client(Modern).reaches(&first).await;
    gateway.client(Modern).reaches(&second).await;
    let said = gateway.setup.prints(&["why", "echo"]).await;
    assert_contains(&said, "`second__echo`");
    let said = gateway.setup.prints(&["why", "first__echo"]).await;
    assert_lacks(&said, "second");
}
