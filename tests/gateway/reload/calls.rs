//! What is under way when a reload comes finishes, whatever becomes of its server.

use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::{restarting, revoke};
use crate::harness::*;

#[derive(Clone, Copy, Debug)]
enum Fate {
    Changed,
    Removed,
}

const FATES: [Fate; 2] = [Fate::Changed, Fate::Removed];

/// Returns once an idle process that the same reload retired has ended.
async fn befall(gateway: &Gateway, mock: &Mock, idle: &Mock, fate: Fate) {
    match fate {
        Fate::Changed => gateway.reload(restarting(mock, 1)).await,
        Fate::Removed => gateway.remove_server(mock).await,
    }
    gateway.remove_server(idle).await;
    idle.instances()[0].gone().await;
}

#[tokio::test]
async fn a_running_call_finishes_and_then_its_old_process_ends() {
    for fate in FATES {
        each(pairs(STANDARD), async |(era, kind)| {
            let (idle, mock) = (Mock::named("idle", LEGACY_STDIO), Mock::new(kind));
            let gateway = Gateway::before([&idle, &mock]).await;
            let (call, request) = gateway.client(era).await.work(&mock).await;
            befall(&gateway, &mock, &idle, fate).await;
            request.say("done");
            assert_eq!(call.finish().await.text(), "done");
            if kind != MODERN_HTTP {
                request.instance.gone().await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn an_open_question_is_answered_and_so_is_the_next() {
    let eras = [
        (Legacy, LEGACY_STDIO),
        (Legacy, MODERN_STDIO),
        (Modern, LEGACY_STDIO),
    ];
    let places = [("/mcp", "mock__work"), ("/mcp/mock", "work")];
    for fate in FATES {
        let rows = eras
            .into_iter()
            .flat_map(|eras| places.map(|place| (eras, place)));
        each(rows, async |((era, kind), (path, name))| {
            let (idle, mock) = (Mock::named("idle", LEGACY_STDIO), Mock::new(kind));
            let gateway = Gateway::before([&idle, &mock]).await;
            let client = gateway.client(era).at(path).await;
            let (mut call, mut request) = client.work_with(&mock, json!({"name": name})).await;
            let process = request.instance.number;
            let server = async {
                for question in ["First?", "Second?"] {
                    assert_eq!(request.ask(&[form(question)]).await, [accept("yes")]);
                    assert_eq!(request.instance.number, process);
                }
                request.say("thanks");
            };
            let person = async {
                let asked = call.next().await;
                befall(&gateway, &mock, &idle, fate).await;
                if era == Modern {
                    call = client.send(client.retry(&call.message, &asked, |_| accept("yes")));
                } else {
                    let answer =
                        json!({"jsonrpc": "2.0", "id": asked["id"], "result": accept("yes")});
                    client.tell(&answer).await;
                }
                call.finish_answering(|_| accept("yes")).await
            };
            assert_eq!(tokio::join!(person, server).0.text(), "thanks");
            if matches!((fate, path), (Fate::Removed, "/mcp/mock")) {
                assert_eq!(client.call("echo", json!({})).await.status, 404);
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_call_that_ended_while_parked_gives_its_result_after_any_reloads() {
    each([false, true], async |is_removed| {
        let [first, mock] = ["first", "mock"].map(|name| Mock::named(name, LEGACY_STDIO));
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("audit");
        mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
        let mut audit = pipe::OpenOptions::new().open_receiver(&pipe).unwrap();
        let setup = Gateway::before([&first, &mock]).config(json!({"audit": {"to": pipe}}));
        let gateway = setup.with_clock().await;
        let client = gateway.client(Modern).at("/mcp/mock");
        let (mut call, request) = client.work_with(&mock, json!({"name": "work"})).await;
        request.put_question(&form("Sure?"));
        let asked = call.next().await;
        request.say("went ahead");
        gateway
            .counts("trunkline_requests_in_flight", &[], 0.0)
            .await;
        // Its endpoint gets another number, and then a sweep comes.
        gateway.remove_server(&first).await;
        gateway
            .reload(json!({"audit": {"to": "later.jsonl"}}))
            .await;
        gateway.skip_to("1m").await;
        // Only the first configurations write to the pipe.
        promptly("the pipe to be closed", audit.read_to_end(&mut Vec::new()))
            .await
            .unwrap();
        if is_removed {
            gateway.remove_server(&mock).await;
            gateway.skip_to("2m").await;
        }
        let retry = client.retry(&call.message, &asked, |_| accept("yes"));
        assert_eq!(client.post(&retry).answer().await.text(), "went ahead");
    })
    .await;
}

#[tokio::test]
async fn a_revoked_key_cannot_resume_its_parked_call() {
    let mock = Mock::new(LEGACY_STDIO);
    let gateway = Gateway::before([&mock]).team().await;
    let client = gateway.client(Modern).user("author");
    let (mut call, request) = client.work(&mock).await;
    request.put_question(&form("Sure?"));
    let asked = call.next().await;
    gateway.reload_with(|config| revoke(config, "author")).await;
    let retry = client.retry(&call.message, &asked, |_| accept("yes"));
    assert_eq!(client.post(&retry).answer().await.status, 401);
    assert!(mock.received("").is_empty());
}

#[tokio::test]
async fn a_confirmation_counts_only_if_the_new_rules_would_ask_no_more() {
    let rows = [
        (json!({"ask": "mock", "reason": "Another reason."}), true),
        (json!({"deny": "mock__echo"}), false),
        (json!({"ask": "mock", "approvers": ["leads"]}), false),
    ];
    each(rows, async |(rule, is_run)| {
        let mock = Mock::new(LEGACY_STDIO);
        let gateway = Gateway::before([&mock])
            .team()
            .rules(json!([{"ask": "mock"}]))
            .await;
        let client = gateway.client(Modern).user("author");
        let mut call = client.start("mock__echo", json!({}));
        let asked = call.next().await;
        gateway.reload(json!({"policy": {"rules": [rule]}})).await;
        let yes = |_: &Value| json!({"action": "accept", "content": {"confirm": true}});
        let answer = client
            .post(&client.retry(&call.message, &asked, yes))
            .answer()
            .await;
        assert_eq!(
            (!answer.failed(), mock.calls().len()),
            (is_run, is_run.into())
        );
    })
    .await;
}
