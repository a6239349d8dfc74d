//! A server that shows every task to everyone, and users who must each see only their own.

use super::*;

fn task_of(user: &str) -> Value {
    let own = json!({"taskId": format!("of-{user}"), "statusMessage": format!("for {user}")});
    merged(task(Legacy, "working"), own)
}

/// Makes the author's task and then the reviewer's, and lists both to whoever asks.
fn careless(kind: Kind, isolation: &str) -> Mock {
    let mock = worker("mock", kind, "done");
    let calls = mock.clone();
    mock.describes(json!({"capabilities": {"tasks": {"list": {}}}}))
        .settings(json!({"isolation": isolation}))
        .on("tools/call", move |request| {
            let user = ["author", "reviewer"][calls.calls().len() - 1];
            request.reply(json!({"task": task_of(user)}))
        })
        .on("tasks/list", |request| {
            request.reply(json!({"tasks": [task_of("author"), task_of("reviewer")]}))
        })
}

async fn users_of(mock: &Mock) -> (Gateway, [Client; 2]) {
    let gateway = Gateway::before([mock]).users(&["author", "reviewer"]).await;
    let author = gateway.client(Legacy).user("author").await;
    let reviewer = gateway.client(Legacy).user("reviewer").await;
    (gateway, [author, reviewer])
}

#[tokio::test]
async fn a_user_is_listed_the_tasks_that_they_created_and_no_others() {
    each(["user", "shared"], async |isolation| {
        let mock = careless(LEGACY_HTTP, isolation);
        let (_gateway, [author, reviewer]) = users_of(&mock).await;
        let authors = create(&author, "mock__work").await;
        reviewer.read(NOTES).await.result();
        assert_eq!(reviewer.list("tasks").await, json!([]));

        let reviewers = create(&reviewer, "mock__work").await;
        for (client, own) in [(author, authors), (reviewer, reviewers)] {
            let listed = column(&client.list("tasks").await, "taskId");
            assert_eq!(listed, [string(&own["taskId"])]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_user_is_not_told_of_anothers_task_or_given_its_id() {
    const RELATED: &str = "io.modelcontextprotocol/related-task";
    let related = json!({"_meta": {RELATED: {"taskId": "of-author"}}});
    let mock = careless(LEGACY_STDIO, "user")
        .on("tasks/get", |request| request.reply(task_of("author")))
        .on("tasks/result", move |request| {
            request.reply(merged(text_result("done"), related.clone()))
        });
    let (_gateway, [author, reviewer]) = users_of(&mock).await;
    create(&author, "mock__work").await;
    let mut stream = reviewer.watch(&[]).await;
    let own = create(&reviewer, "mock__work").await;

    for user in ["author", "reviewer"] {
        mock.calls()[1].send(notification("notifications/tasks/status", task_of(user)));
    }
    let first = stream.until("notifications/tasks/status").await;
    assert_eq!(first["params"]["statusMessage"], "for reviewer");

    let polled = reviewer.request("tasks/get", own.clone()).await;
    assert_lacks(&polled.raw, "for author");
    let result = reviewer.request("tasks/result", own).await;
    assert_lacks(&result.result().to_string(), RELATED);
}

#[tokio::test]
async fn a_task_id_outlasts_a_restart_of_the_gateway() {
    let mock = worker("mock", MODERN_HTTP, "done");
    let gateway = Gateway::before([&mock]).await;
    let client = |gateway: &Gateway| gateway.client(Modern).capabilities(extension());
    let task = create(&client(&gateway), "mock__work").await;
    let gateway = gateway.stop().await.await;
    let result = outcome(&client(&gateway), &task).await;
    assert_eq!(result["content"][0]["text"], "done");
}

/// A server that gives every task the same id, as after restarts. It creates its
/// tasks at these times, and knows only the latest.
fn reusing_ids(kind: Kind, times: [&'static str; 2]) -> Mock {
    let mock = worker("mock", kind, "done");
    let calls = mock.clone();
    let latest = move || {
        let number = calls.calls().len() - 1;
        let own = json!({"createdAt": times[number], "statusMessage": format!("task {number}")});
        merged(task(kind.era, "working"), own)
    };
    let polled = latest.clone();
    mock.on("tools/call", move |request| {
        request.reply(match kind.era {
            Legacy => json!({"task": latest()}),
            Modern => merged(latest(), json!({"resultType": "task"})),
        })
    })
    .on("tasks/get", move |request| request.reply(polled()))
}

#[tokio::test]
async fn an_old_id_does_not_reach_the_task_that_has_reused_it() {
    let (first, later) = ("2026-01-01T00:00:00Z", "2026-01-01T00:05:00Z");
    let rows = [
        (MODERN_HTTP, first, false),
        (MODERN_HTTP, later, false),
        (MODERN_HTTP, later, true),
        (LEGACY_HTTP, later, false),
        (LEGACY_HTTP, later, true),
    ];
    each(rows, async |(kind, second, restarts)| {
        let mock = reusing_ids(kind, [first, second]);
        let mut gateway = Gateway::before([&mock])
            .users(&["author", "reviewer"])
            .await;
        let client = |gateway: &Gateway, user| {
            gateway
                .client(kind.era)
                .user(user)
                .capabilities(extension())
        };
        let old = create(&client(&gateway, "author"), "mock__work").await;
        let new = create(&client(&gateway, "reviewer"), "mock__work").await;
        if restarts {
            gateway = gateway.stop().await.await;
        }
        let of_era = if kind.era == Legacy {
            "tasks/result"
        } else {
            "tasks/update"
        };
        for method in ["tasks/cancel", of_era, "tasks/get"] {
            let params = merged(old.clone(), json!({"inputResponses": {}}));
            let answer = client(&gateway, "author").request(method, params).await;
            answer.error(-32602);
        }
        assert!(mock.received("tasks/cancel").is_empty());
        assert!(mock.received(of_era).is_empty());
        let polled = client(&gateway, "reviewer").request("tasks/get", new).await;
        assert_eq!(polled.result()["statusMessage"], "task 1");
    })
    .await;
}
