//! Approvals of calls.

use std::cell::{Cell, RefCell};

use super::*;

fn asking(mock: &Mock) -> Setup {
    Gateway::before([mock]).rules(json!([{"ask": "mock__echo"}]))
}

fn headless(gateway: &Gateway) -> Client {
    gateway.client(Modern).capabilities(json!({}))
}

async fn pay(client: &Client, invoice: usize) -> Message {
    let arguments = json!({"text": invoice.to_string()});
    client.call("mock__echo", arguments).await
}

#[tokio::test]
async fn a_kill_loses_no_approval_and_brings_back_none_that_was_spent() {
    let (mock, invoices) = (Mock::new(MODERN_HTTP), Cell::new(0));
    let mut gateway = asking(&mock).await;
    for _ in 0..KILLS {
        let (client, admin) = (
            headless(&gateway),
            gateway.api("POST", "", &gateway.admin_token()),
        );
        let (approved, spent) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
        let approve = async |_| {
            let invoice = invoices.replace(invoices.get() + 1);
            approving(&admin, &pay(&client, invoice).await.waiting()).await;
            // A user may have only so many outstanding.
            if approved.borrow().len() < 6 || invoice % 2 == 0 && approved.borrow().len() < 20 {
                approved.borrow_mut().push(invoice);
            } else {
                pay(&client, invoice).await.text();
                spent.borrow_mut().push(invoice);
            }
        };
        gateway = gateway.kill_during(3, approve).await.await;

        let client = headless(&gateway);
        for invoice in approved.take() {
            assert_eq!(pay(&client, invoice).await.text(), invoice.to_string());
            spent.borrow_mut().push(invoice);
        }
        for invoice in spent.take().into_iter().take(2) {
            pay(&client, invoice).await.waiting();
        }
    }
}

#[tokio::test]
async fn on_a_full_disk_nothing_is_approved_or_spent_and_other_calls_go_on() {
    Disk::apart(async || {
        let mock = Mock::new(MODERN_HTTP).tools(&["echo", "free"]);
        let setup = asking(&mock);
        let disk = Disk::under(&setup);
        let gateway = setup.await;
        let client = headless(&gateway);
        gateway.approve(&pay(&client, 1).await.waiting()).await;
        let waiting = pay(&client, 2).await.waiting();

        disk.fill();
        let refused = gateway.setup.run(&["approve", &waiting]).await;
        assert_eq!(refused.status, 1);
        assert_contains(&refused.raw, "disk is full");
        assert_eq!(pay(&client, 2).await.waiting(), waiting);
        for invoice in [1, 3] {
            assert_contains(pay(&client, invoice).await.failure(""), STORE_FAILED);
        }
        assert!(mock.calls().is_empty());
        assert_eq!(client.call("mock__free", json!({})).await.text(), "free");

        let gateway = gateway.kill().await;
        let client = headless(&gateway);
        assert_eq!(client.call("mock__free", json!({})).await.text(), "free");
        disk.make_room();
        assert_eq!(pay(&client, 1).await.text(), "1");
        gateway.approve(&waiting).await;
        assert_eq!(pay(&client, 2).await.text(), "2");
    })
    .await;
}
