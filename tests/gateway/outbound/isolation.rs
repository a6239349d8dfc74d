//! Who shares an instance with whom, and how many instances there are for how long.

use std::path::Path;

use crate::harness::*;

const USERS: [&str; 3] = ["author", "reviewer", "editor"];

async fn instance_of(client: &Client, mock: &Mock) -> Instance {
    client.reaches(mock).await;
    mock.last_used()
}

#[tokio::test]
async fn each_isolation_decides_who_shares() {
    // The instances of: a legacy session, another of that user, two modern calls of that user, and
    // another user.
    let rows = [
        (None, [0, 0, 0, 0, 1]),
        (Some("session"), [0, 1, 2, 2, 3]),
        (Some("shared"), [0; 5]),
    ];
    let kinds = [LEGACY_STDIO, MODERN_STDIO, LEGACY_HTTP, LEGACY_WS];
    each(
        kinds
            .into_iter()
            .flat_map(|kind| rows.map(|row| (kind, row))),
        async |(kind, (isolation, expected))| {
            let mock = Mock::new(kind)
                .settings(isolation.map_or(json!({}), |isolation| json!({"isolation": isolation})));
            let gateway = Gateway::before([&mock]).users(&USERS).await;
            let mut numbers = Vec::new();
            for (era, user) in [
                (Legacy, "author"),
                (Legacy, "author"),
                (Modern, "author"),
                (Modern, "author"),
                (Modern, "reviewer"),
            ] {
                numbers.push(
                    instance_of(&gateway.client(era).user(user).await, &mock)
                        .await
                        .number,
                );
            }
            assert_eq!(numbers, expected);
            gateway
                .counts(
                    "trunkline_server_instances",
                    &[("server", "mock")],
                    expected[4] as f64 + 1.0,
                )
                .await;
        },
    )
    .await;
}

#[tokio::test]
async fn a_modern_http_server_is_discovered_once_for_all_users() {
    let mock = Mock::new(MODERN_HTTP);
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    for user in USERS {
        gateway.client(Modern).user(user).reaches(&mock).await;
    }
    assert_eq!(mock.received("server/discover").len(), 1);
}

#[tokio::test]
async fn listing_starts_no_instance_and_first_calls_at_once_start_one() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    gateway.client(Modern).user("author").reaches(&mock).await;
    let reviewer = gateway.client(Legacy).user("reviewer").await;
    assert_eq!(reviewer.tools().await, ["mock__echo", "mock__work"]);
    assert_eq!(mock.instances().len(), 1);
    each(0..10, async |_| drop(reviewer.reaches(&mock).await)).await;
    assert_eq!(mock.instances().len(), 2);
}

#[tokio::test]
async fn a_listing_belongs_to_its_instance_and_never_becomes_the_baseline() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let author = gateway.client(Modern).user("author");
    let instance = instance_of(&author, &mock).await;
    mock.on("tools/list", |request| {
        let names = if request.instance.number == 0 {
            ["echo", "private"]
        } else {
            ["echo", "work"]
        };
        request.reply(json!({"tools": names.map(tool)}));
    });
    instance.announce("tools");
    until("the author's own tool", async || {
        author.tools().await == ["mock__echo", "mock__private"]
    })
    .await;

    let reviewer = gateway.client(Modern).user("reviewer");
    assert_eq!(reviewer.tools().await, ["mock__echo", "mock__work"]);
    reviewer
        .call("mock__private", json!({}))
        .await
        .error(-32602);

    let setup = gateway.stop().await;
    mock.holds("initialize");
    let gateway = setup.listening().await;
    assert_eq!(
        gateway.client(Modern).user("editor").tools().await,
        ["mock__echo", "mock__work"]
    );
}

#[tokio::test]
async fn one_users_crash_costs_the_others_nothing() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let (author, reviewer) = (
        gateway.client(Modern).user("author"),
        gateway.client(Modern).user("reviewer"),
    );
    let (bystander, held) = reviewer.work(&mock).await;
    mock.on("tools/call", |request| {
        match request["params"]["name"].as_str() {
            Some("work") => request.instance.exit(1),
            _ => request.proceed(),
        }
    });
    until("the crash budget to run out", async || {
        author
            .call("mock__work", json!({}))
            .await
            .failure("")
            .starts_with("Not run")
    })
    .await;
    held.say("unharmed");
    assert_eq!(bystander.finish().await.text(), "unharmed");
    assert_lacks(&reviewer.reaches(&mock).await.raw, "stateLost");
    gateway.client(Modern).user("editor").reaches(&mock).await;
}

#[tokio::test]
async fn an_idle_instance_ends_and_a_busy_one_does_not() {
    each([LEGACY_STDIO, LEGACY_HTTP], async |kind| {
        let mock = Mock::new(kind).settings(json!({"idleTimeout": 500}));
        let gateway = Gateway::before([&mock]).users(&USERS).await;
        let (busy, held) = gateway.client(Modern).user("author").work(&mock).await;
        let reviewer = gateway.client(Modern).user("reviewer");
        let idle = instance_of(&reviewer, &mock).await;
        idle.gone().await;

        assert!(held.instance.is_alive());
        held.say("done");
        assert_eq!(busy.finish().await.text(), "done");
        assert_eq!(reviewer.tools().await, ["mock__echo", "mock__work"]);
        assert_ne!(instance_of(&reviewer, &mock).await, idle);
    })
    .await;
}

#[tokio::test]
async fn ending_a_session_ends_its_own_instance() {
    let mock = Mock::new(LEGACY_STDIO).settings(json!({"isolation": "session"}));
    let gateway = Gateway::before([&mock]).await;
    let (leaving, staying) = (gateway.client(Legacy).await, gateway.client(Legacy).await);
    let (ended, kept) = (
        instance_of(&leaving, &mock).await,
        instance_of(&staying, &mock).await,
    );
    leaving.http("DELETE").send().await;
    ended.gone().await;
    assert_eq!(instance_of(&staying, &mock).await, kept);
}

#[tokio::test]
async fn at_the_cap_a_newcomer_is_refused_and_the_others_keep_their_state() {
    let mock = Mock::new(LEGACY_STDIO).settings(json!({"maxInstances": 2}));
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let [author, reviewer, editor] = USERS.map(|user| gateway.client(Modern).user(user));
    let authors = instance_of(&author, &mock).await;
    let reviewers = instance_of(&reviewer, &mock).await;
    let refusal = editor.call("mock__echo", json!({})).await;
    assert_contains(refusal.failure("Not run"), "maxInstances of 2");
    let message = "an instance was refused";
    gateway.cause(message, &[("user", "editor")]).await;
    let refused = "trunkline_instances_refused_total";
    gateway.counts(refused, &[("server", "mock")], 1.0).await;
    assert_eq!(instance_of(&author, &mock).await, authors);
    assert_eq!(instance_of(&reviewer, &mock).await, reviewers);

    // A process that has ended holds no state.
    reviewers.exit(1);
    gateway.counts("trunkline_reconnects_total", &[], 1.0).await;
    until("the newcomer to be served", async || {
        !editor.call("mock__echo", json!({})).await.failed()
    })
    .await;
    assert_eq!(instance_of(&author, &mock).await, authors);
}

#[tokio::test]
async fn each_user_has_a_lasting_folder_of_their_own_inside_the_data_folder() {
    let users = ["author", "Author", "../outside"];
    let mock = Mock::new(LEGACY_STDIO)
        .args(&["${userDir}"])
        .settings(json!({"env": {"FILE": "${userDir}/memory.json"}}));
    let folders = async |gateway: &Gateway| {
        let mut folders = Vec::new();
        for user in users {
            let process = instance_of(&gateway.client(Modern).user(user), &mock)
                .await
                .process;
            let folder = string(&process["args"][0]);
            assert_eq!(process["env"]["FILE"], format!("{folder}/memory.json"));
            folders.push(Path::new(folder).canonicalize().unwrap());
        }
        folders
    };
    let gateway = Gateway::before([&mock]).users(&users).await;
    let first = folders(&gateway).await;
    let data = gateway.setup.path("data").canonicalize().unwrap();
    for (index, folder) in first.iter().enumerate() {
        assert!(
            folder.starts_with(&data) && !first[..index].contains(folder),
            "{first:?}"
        );
        std::fs::write(folder.join("memory.json"), "{}").unwrap();
    }
    assert!(
        mock.calls().iter().all(|call| call.instance.number != 0),
        "the discovering process has no user"
    );

    let gateway = gateway.stop().await.await;
    assert_eq!(folders(&gateway).await, first);
    assert!(
        first
            .iter()
            .all(|folder| folder.join("memory.json").exists())
    );
}

#[tokio::test]
async fn a_user_with_many_sessions_makes_room_among_their_own_first() {
    let mock = Mock::new(LEGACY_STDIO).settings(json!({"isolation": "session", "maxInstances": 2}));
    let gateway = Gateway::before([&mock]).users(&USERS).await;
    let reviewer = gateway.client(Legacy).user("reviewer").await;
    let kept = instance_of(&reviewer, &mock).await;
    for _ in 0..3 {
        gateway
            .client(Legacy)
            .user("author")
            .await
            .reaches(&mock)
            .await;
    }
    assert_eq!(instance_of(&reviewer, &mock).await, kept);
}
