//! Pins, and approvals of changed tools.

use std::cell::RefCell;

use super::*;

fn tools(count: usize, description: &str) -> Value {
    let described = |number| {
        merged(
            tool(&format!("t{number}")),
            json!({"description": description}),
        )
    };
    (0..count).map(described).collect()
}

fn pinned(tools: Value) -> Mock {
    Mock::new(MODERN_HTTP)
        .list("tools", tools)
        .settings(json!({"pin": true}))
}

async fn call(gateway: &Gateway, tool: &str) -> Message {
    gateway
        .client(Modern)
        .call(&format!("mock__{tool}"), json!({}))
        .await
}

async fn held(gateway: &Gateway, count: usize) -> Vec<Value> {
    eventually("the held tools", async || {
        Some(gateway.api_list("approvals").await).filter(|held| held.len() == count)
    })
    .await
}

#[tokio::test]
async fn a_tool_that_has_been_listed_is_pinned_however_soon_the_kill_comes() {
    for _ in 0..3 {
        // So many that storing them takes a while.
        let mock = pinned(tools(500, "first"));
        let gateway = Gateway::before([&mock]).listening().await;
        let client = gateway.client(Modern);
        let is_listed = async || {
            client
                .request("tools/list", json!({}))
                .await
                .raw
                .contains("first")
        };
        until("the listing", is_listed).await;
        let setup = gateway.kill();
        mock.list("tools", tools(1, "second"));
        call(&setup.await, "t0").await.failure("Held");
    }
}

#[tokio::test]
async fn a_kill_loses_no_approval_of_a_changed_tool() {
    const TOOLS: usize = 40;
    let mock = pinned(tools(TOOLS, "first"));
    let mut gateway = Gateway::before([&mock]).await;
    for round in 0..3 {
        mock.list("tools", tools(TOOLS, &format!("change {round}")));
        gateway = gateway.kill().await;
        let is_new = |held: &Value| {
            string(&held["detail"]).contains(&format!("+  \"description\": \"change {round}"))
        };
        let waiting = eventually("the held tools", async || {
            let new: Vec<_> = gateway
                .api_list("approvals")
                .await
                .into_iter()
                .filter(is_new)
                .collect();
            (new.len() == TOOLS).then_some(new)
        });
        let (waiting, approved) = (RefCell::new(waiting.await), RefCell::new(Vec::new()));
        let admin = gateway.api("POST", "", &gateway.admin_token());
        let approve = async |_| {
            let Some(next) = waiting.borrow_mut().pop() else {
                return std::future::pending().await;
            };
            approving(&admin, string(&next["id"])).await;
            approved.borrow_mut().push(next);
        };
        gateway = gateway.kill_during(2, approve).await.await;
        for one in approved.take() {
            let is_released = async || !call(&gateway, string(&one["name"])).await.failed();
            until("an approved tool", is_released).await;
        }
        for one in waiting.take() {
            call(&gateway, string(&one["name"])).await.failure("Held");
        }
    }
}

#[tokio::test]
async fn on_a_full_disk_a_tool_is_not_served_until_its_pin_is_stored() {
    Disk::apart(async || {
        let mock = pinned(tools(1, "first")).holds("tools/list");
        let setup = Gateway::before([&mock]);
        let disk = Disk::under(&setup);
        let gateway = setup.listening().await;
        let listing = mock.next("tools/list").await;
        disk.fill();
        let listed = std::sync::Arc::new(parking_lot::Mutex::new(tools(1, "first")));
        let current = listed.clone();
        mock.on("tools/list", move |request| {
            request.reply(json!({"tools": *current.lock()}))
        });
        listing.reply(json!({"tools": *listed.lock()}));
        gateway.state("mock", "connected").await;
        assert_contains(call(&gateway, "t0").await.failure(""), STORE_FAILED);
        assert!(mock.calls().is_empty());

        disk.make_room();
        until("the tool", async || !call(&gateway, "t0").await.failed()).await;
        let setup = gateway.kill();
        *listed.lock() = tools(1, "second");
        let gateway = setup.await;
        let change = held(&gateway, 1).await.remove(0);

        disk.fill();
        let (token, id) = (gateway.admin_token(), string(&change["id"]));
        assert_eq!(gateway.approve_with(&token, id).await, 503);
        call(&gateway, "t0").await.failure("Held");
        disk.make_room();
        gateway.approve(id).await;
        assert_eq!(call(&gateway, "t0").await.text(), "t0");
    })
    .await;
}
