//! A changed server's old version serves until the new one is healthy.

use super::alive;
use crate::harness::*;

const IS_CURRENT: &str = "trunkline_config_last_reload_successful";

/// Runs a mock as the package `mock@VERSION`, whose version is the mock's port.
fn package(version: impl std::fmt::Display) -> Value {
    let script = r#"[ "$1" = mock@9.9.9 ] && echo no version 9.9.9 >&2 && exit 1
        exec "$0" "127.0.0.1:$${1#mock@}""#;
    let relay = Mock::new(LEGACY_STDIO).entry()["command"].take();
    json!({"command": "sh", "args": ["-c", script, relay, format!("mock@{version}")]})
}

/// A version that says why it cannot start.
fn broken() -> Value {
    package("9.9.9")
}

/// A mock whose entry differs from that of another only in the package's version or the URL's port.
fn version(kind: Kind) -> Mock {
    let mock = Mock::new(kind);
    match kind.transport {
        Transport::Stdio => mock.settings(package(mock.address().port())),
        _ => mock,
    }
}

fn entry(entry: Value) -> Value {
    json!({"mcpServers": {"mock": entry}})
}

/// Another version of `mock`, with a tool of its own.
fn next_version(kind: Kind) -> Mock {
    version(kind).tools(&["echo", "added"])
}

#[tokio::test]
async fn a_version_that_cannot_start_fails_no_call_and_shows_everywhere() {
    let mock = version(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).team().await;
    let (client, before) = (
        gateway.client(Modern).user("author"),
        gateway.setup.written(),
    );
    let rules = json!({"policy": {"rules": [{"deny": "mock__work"}]}});
    let calling = async {
        loop {
            client.reaches(&mock).await;
        }
    };
    tokio::select! {
        () = calling => {}
        () = gateway.reload_expecting_failure(merged(entry(broken()), rules)) => {}
    }
    client.reaches(&mock).await;
    assert!(client.call("mock__work", json!({})).await.failed());
    gateway.client(Modern).user("guest").reaches(&mock).await;

    assert_eq!(gateway.reloads("ok").await, 0.0);
    assert_eq!(gateway.metric(IS_CURRENT, &[]).await, 0.0);
    gateway.state("mock", "connected").await;
    let instances = gateway.metric("trunkline_server_instances", &[]).await;
    assert_eq!(instances, 2.0);
    let status = gateway.status().await;
    assert_contains(string(&status["reload"]["error"]), "no version 9.9.9");
    assert_eq!(status["servers"][0]["newVersion"]["state"], "failed");
    for words in [&["status"][..], &["status", "mock"]] {
        let printed = gateway.command_prints(words).await;
        assert_contains(&printed, "no version 9.9.9");
        assert_contains(&printed, "trunkline reconnect mock");
    }

    // Another change does not hide the failure, and going back restarts nothing.
    gateway
        .reload_expecting_failure(json!({"maxNameLength": 50}))
        .await;
    gateway.reload_with(|config| *config = before).await;
    client.reaches(&mock).await;
    assert_eq!(mock.instances().len(), 2);
    assert_eq!(gateway.metric(IS_CURRENT, &[]).await, 1.0);
    let status = gateway.status().await;
    assert_eq!(status["reload"]["error"], Value::Null);
    assert_eq!(status["servers"][0]["newVersion"], Value::Null);
}

#[tokio::test]
async fn the_old_version_serves_while_new_ones_start_and_the_last_takes_over() {
    let (old, skipped, new) = (
        version(LEGACY_STDIO),
        version(LEGACY_STDIO).holds("initialize"),
        next_version(LEGACY_STDIO).holds("initialize"),
    );
    let gateway = Gateway::before([&old]).await;
    let client = gateway.client(Modern);
    let mut stream = client.watch(&[]).await;
    let change = |extra| gateway.setup.edit(|config| merge(config, extra));
    change(entry(skipped.entry()));
    let abandoned = skipped.next("initialize").await;
    change(entry(new.entry()));
    let greeting = new.next("initialize").await;
    abandoned.instance.gone().await;

    change(json!({"policy": {"rules": [{"hide": "mock__work"}]}}));
    stream.until("notifications/tools/list_changed").await;
    assert_eq!(client.tools().await, ["mock__echo"]);
    client.reaches(&old).await;
    assert_eq!(gateway.reloads("ok").await, 0.0);
    let status = gateway.status().await;
    assert_eq!(status["servers"][0]["newVersion"]["state"], "pending");

    gateway.reloads_after("ok", || greeting.proceed()).await;
    stream.until("notifications/tools/list_changed").await;
    assert_eq!(client.call("mock__added", json!({})).await.text(), "added");
    old.instances()[0].gone().await;
    assert_eq!(new.instances().len(), 1);
}

#[tokio::test]
async fn a_version_that_becomes_healthy_late_takes_over() {
    each([LEGACY_STDIO, MODERN_HTTP], async |kind| {
        let (old, new) = (version(kind), next_version(kind));
        let gateway = Gateway::before([&old]).await;
        let client = gateway.client(Modern);
        new.stop().await;
        gateway.reload_expecting_failure(entry(new.entry())).await;
        client.reaches(&old).await;
        gateway.reloads_after("ok", || new.start()).await;
        client.reaches(&new).await;
        assert_eq!(gateway.metric(IS_CURRENT, &[]).await, 1.0);
    })
    .await;
}

#[tokio::test]
async fn a_change_that_takes_rights_away_ends_the_old_version_at_once() {
    let changes = [
        json!({"isolation": "session"}),
        json!({"clientFeatures": []}),
        json!({"pin": true}),
        json!({"auth": {"userToken": {"env": "TOKEN"}}}),
        json!({"env": {"API_TOKEN": "one-that-only-reads"}}),
        json!({"env": {"HOME": "${userDir}"}}),
        json!({"env": {"READ_ONLY": "true"}}),
        json!({"inheritEnv": []}),
        json!({"cwd": "/usr"}),
        json!({"args": []}),
        json!({"args": ["ADDRESS", "/usr", "--read-only"]}),
        json!({"args": ["ADDRESS", "/usr/share"]}),
    ];
    each(changes, async |mut change| {
        let settings = json!({"env": {"API_TOKEN": "one-that-writes"}, "inheritEnv": ["AWS_*"]});
        let mock = Mock::new(LEGACY_STDIO).args(&["/usr"]).settings(settings);
        if let Some(address) = change.pointer_mut("/args/0") {
            *address = json!(mock.address());
        }
        let gateway = Gateway::before([&mock]).await;
        let client = gateway.client(Modern).without_links();
        client.reaches(&mock).await;
        let cannot_start = json!({"command": "/absent"});
        gateway.reload(entry(merged(change, cannot_start))).await;
        assert!(client.call("mock__echo", json!({})).await.failed());
        mock.instances()[0].gone().await;
        assert_eq!(mock.calls().len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_remote_server_whose_headers_change_loses_the_old_ones_at_once() {
    let changes = [
        json!({"authorization": "Bearer new", "x-scope": "all"}),
        json!({"authorization": "Bearer old", "x-scope": "read"}),
        json!({"authorization": "Bearer old"}),
    ];
    each(changes, async |headers| {
        let settings = json!({"headers": {"authorization": "Bearer old", "x-scope": "all"}});
        let (old, new) = (
            Mock::new(MODERN_HTTP).settings(settings),
            Mock::new(MODERN_HTTP).settings(json!({"headers": headers})),
        );
        let gateway = Gateway::before([&old]).await;
        new.stop().await;
        gateway
            .reload_with(|config| config["mcpServers"]["mock"] = new.entry())
            .await;
        let client = gateway.client(Modern);
        assert!(client.call("mock__echo", json!({})).await.failed());
        assert!(old.calls().is_empty());
    })
    .await;
}

#[tokio::test]
async fn rights_that_go_while_a_version_waits_end_the_old_one_too() {
    let mock = version(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    gateway.reload_expecting_failure(entry(broken())).await;
    gateway.reload(entry(json!({"pin": true}))).await;
    mock.instances()[0].gone().await;
    assert_contains(&gateway.failure_of("mock").await, "no version 9.9.9");
}

#[tokio::test]
async fn a_version_that_the_new_server_policy_denies_does_not_go_on() {
    let mock = version(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    gateway.reload_expecting_failure(entry(broken())).await;
    let denied = json!([{"command": format!("* mock@{}", mock.address().port())}]);
    gateway
        .reload(json!({"serverPolicy": {"deny": denied}}))
        .await;
    mock.instances()[0].gone().await;
    assert_contains(&gateway.failure_of("mock").await, "no version 9.9.9");
}

#[tokio::test]
async fn a_version_that_was_not_working_is_replaced_at_once() {
    let new = version(LEGACY_STDIO).holds("initialize");
    let gateway = Gateway::before([]).config(entry(broken())).await;
    gateway.reload(entry(new.entry())).await;
    let call = gateway
        .client(Modern)
        .start("mock__echo", json!({"text": "waited"}));
    new.next("initialize").await.proceed();
    assert_eq!(call.finish().await.text(), "waited");
}

#[tokio::test]
async fn reconnect_starts_a_version_that_cannot_run_beside_the_old_one() {
    let mock = Mock::new(LEGACY_STDIO);
    let (relay, address) = (mock.entry()["command"].take(), mock.address());
    let locking = |package| {
        entry(json!({"command": "flock", "args": ["-n", "lock", relay, address, package]}))
    };
    let gateway = Gateway::before([]).config(locking("mock@1")).await;
    let client = gateway.client(Modern);
    gateway.reload_expecting_failure(locking("mock@2")).await;
    client.reaches(&mock).await;

    let printed = gateway.command_prints(&["reconnect", "mock"]).await;
    assert_contains(&printed, "connected");
    client.reaches(&mock).await;
    assert_eq!(mock.last_used().process["args"][0], "mock@2");
    assert_eq!(gateway.metric(IS_CURRENT, &[]).await, 1.0);
}

#[tokio::test]
async fn a_tool_that_is_approved_while_a_version_waits_stays_approved() {
    let old = version(LEGACY_STDIO).settings(json!({"pin": true}));
    let new = next_version(LEGACY_STDIO).holds("initialize");
    let gateway = Gateway::before([&old]).await;
    let client = gateway.client(Modern);
    gateway
        .setup
        .edit(|config| merge(config, entry(new.entry())));
    let greeting = new.next("initialize").await;
    old.tools(&["echo", "added"]).announce("tools").await;
    let waiting = async || gateway.api_list("approvals").await.pop();
    let held = eventually("a held tool", waiting).await;
    gateway.approve(string(&held["id"])).await;

    new.tools(&["echo", "added", "wipe"]);
    gateway.reloads_after("ok", || greeting.proceed()).await;
    assert_eq!(client.call("mock__added", json!({})).await.text(), "added");
    assert!(client.call("mock__wipe", json!({})).await.failed());
    assert_eq!(new.calls().len(), 1);
}

#[tokio::test]
async fn a_version_for_which_users_sign_in_is_tried_as_a_user_of_the_old_one() {
    let auth = json!({"auth": {"userToken": {"env": "TOKEN"}}});
    let (old, new) = (
        version(LEGACY_STDIO).settings(auth),
        next_version(LEGACY_STDIO),
    );
    let gateway = Gateway::before([&old]).users(&["author"]).await;
    let client = gateway.client(Modern).user("author").without_links();
    let asked = client.call("mock__authenticate", json!({})).await;
    let link = string(&asked["result"]["_meta"]["trunkline/signIn"]);
    let mut browser = gateway.browser_of("author").await;
    browser
        .post(link, json!({"token": "a-token-of-mine"}))
        .await;
    client.reaches(&old).await;

    new.stop().await;
    gateway.reload_expecting_failure(entry(new.entry())).await;
    client.reaches(&old).await;
    gateway.reloads_after("ok", || new.start()).await;
    client.reaches(&new).await;
    assert_eq!(new.last_used().process["env"]["TOKEN"], "a-token-of-mine");
}

#[tokio::test]
async fn shutdown_ends_both_versions() {
    let (old, new) = (
        version(LEGACY_STDIO),
        version(LEGACY_STDIO).holds("initialize"),
    );
    let mut gateway = Gateway::before([&old]).await;
    gateway
        .setup
        .edit(|config| merge(config, entry(new.entry())));
    new.next("initialize").await;
    gateway.client(Modern).reaches(&old).await;
    gateway.terminate();
    assert!(gateway.exit().await.success());
    until("both to end", async || alive(&old) + alive(&new) == 0).await;
}

#[tokio::test]
async fn commands_find_a_gateway_whose_file_no_longer_names_its_data_folder() {
    let mock = version(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).await;
    for (text, error) in [("{\"mcpServers\": [", "config.json:1"), ("", "config.json")] {
        let breaking = || gateway.setup.save("config.json", text);
        gateway.reloads_after("failed", breaking).await;
        let printed = gateway.command_prints(&["status"]).await;
        assert_contains(&printed, "still serving");
        assert_contains(&printed, error);
        assert_contains(&gateway.command_prints(&["tools"]).await, "mock__echo");
    }

    // With no gateway to ask, the mistake is the answer.
    gateway.setup.save("config.json", "{\"mcpServers\": [");
    let mut gateway = gateway;
    gateway.terminate();
    gateway.exit().await;
    assert_contains(&gateway.command_prints(&["status"]).await, "config.json:1");
}
