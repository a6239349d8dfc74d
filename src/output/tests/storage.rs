//! Ownership, expiry, the quota, and a store that fails.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::*;

/// The SHA-256 of `OWNER`.
const OWNER_HASH: &str = "4c1029697ee358715d3a14a2add817c4b01651440de808371f78165ac90dc581";

impl Harness {
    fn path(&self, within: &str) -> PathBuf {
        self.folder.path().join("output").join(within)
    }

    fn objects(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.path("v1").join(OWNER_HASH)).unwrap();
        files.map(|file| file.unwrap().path()).collect()
    }
}

#[tokio::test]
async fn another_users_spill_looks_unknown() {
    let harness = harness();
    let uri = harness.spill(&lines(5000)).await;
    let made_up = format!("{}{}", &uri[..uri.len() - 16], "0".repeat(16));
    let foreign = harness.failure("../stranger", json!({ "uri": uri })).await;
    assert_eq!(
        foreign,
        harness.failure(OWNER, json!({ "uri": made_up })).await
    );
    assert_eq!(
        harness
            .output
            .read_resource("../stranger", &uri, 32_768, 0)
            .await
            .unwrap_err(),
        foreign
    );
}

#[tokio::test]
async fn files_are_private() {
    let harness = harness();
    harness.spill(&lines(5000)).await;
    let object = harness.objects().remove(0);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let modes: Vec<_> = object.ancestors().take(4).map(mode).collect();
    assert_eq!(modes, [0o600, 0o700, 0o700, 0o700]);
}

#[tokio::test]
async fn an_object_in_the_documented_layout_opens() {
    let harness = harness_with(|config| config.keep_for = Duration::MAX);
    let (id, folder) = (
        "0665a0c0ffee00000102030405060708090a0b0c0d0e0f",
        harness.path("v1").join(OWNER_HASH),
    );
    fs::create_dir(&folder).unwrap();
    let object = "{\"mimeType\":\"text/plain\",\"encoding\":\"text\",\"later\":1}\nfirst\nsecond";
    fs::write(folder.join(id), object).unwrap();
    assert_eq!(
        harness
            .pages(&format!("trunkline://output/{id}"), None)
            .await,
        "first\nsecond"
    );
}

#[tokio::test]
async fn an_expired_spill_says_so_before_and_after_the_sweep() {
    let harness = harness_with(|config| config.keep_for = Duration::from_millis(1));
    let arguments = json!({ "uri": harness.spill(&lines(5000)).await });
    tokio::time::sleep(Duration::from_millis(5)).await;
    assert!(
        harness
            .failure(OWNER, arguments.clone())
            .await
            .contains("expired")
    );
    assert_eq!(harness.objects().len(), 1);
    harness.output.sweep().await;
    assert_eq!(harness.objects().len(), 0);
    assert!(harness.failure(OWNER, arguments).await.contains("expired"));
}

#[tokio::test]
async fn the_sweep_removes_what_a_crash_left_but_not_work_in_progress() {
    let harness = harness();
    harness.spill(&lines(5000)).await;
    let (abandoned, running) = (
        harness.path("unfinished/.tmpa"),
        harness.path("unfinished/.tmpb"),
    );
    let yesterday = SystemTime::now() - Duration::from_secs(86_400);
    File::create(&abandoned)
        .unwrap()
        .set_modified(yesterday)
        .unwrap();
    File::create(&running).unwrap();
    harness.output.sweep().await;
    assert!(!abandoned.exists() && running.exists() && harness.objects().len() == 1);
}

#[tokio::test]
async fn the_quota_takes_a_users_oldest_spills_whichever_process_wrote_them() {
    let mut harness = harness_with(|config| config.quota_per_user = 250_000);
    let text = "x".repeat(100_000);
    let result = Raw::of(&text_result(&text)).object().unwrap();
    let neighbour = harness.output.cap("neighbour", result, harness.cap).await;
    assert_eq!(neighbour.spilled_bytes, 100_000);
    let (oldest, older) = (harness.spill(&text).await, harness.spill(&text).await);
    harness.output = Output::open(&harness.config, harness.folder.path()).unwrap();
    let newest = harness.spill(&text).await;
    assert!(
        harness
            .failure(OWNER, json!({ "uri": oldest }))
            .await
            .contains("make room")
    );
    assert!(
        harness.pages(&older, None).await == text && harness.pages(&newest, None).await == text
    );
    let uri = links(&value_of(&neighbour.result)).remove(0);
    assert!(
        harness
            .output
            .read_resource("neighbour", &uri, 32_768, 0)
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn a_part_past_the_quota_costs_no_other_part() {
    let harness = harness_with(|config| config.quota_per_user = 150_000);
    let text = "x".repeat(100_000);
    let mut sent = text_result(&text);
    sent["structuredContent"] = json!({ "content": text });
    let result = harness.cap(sent).await;
    assert!(
        block_text(&result, 0).ends_with("structuredContent (100014 bytes): could not be kept")
    );
    assert!(harness.pages(&links(&result)[0], None).await == text);
    assert_eq!(fs::read_dir(harness.path("unfinished")).unwrap().count(), 0);
}

#[tokio::test]
async fn when_storage_fails_the_model_is_told_and_gets_the_preview() {
    let harness = harness();
    fs::remove_dir(harness.path("v1")).unwrap();
    fs::write(harness.path("v1"), "in the way").unwrap();
    let result = harness.cap(text_result(&lines(5000))).await;
    let notice = block_text(&result, 0);
    assert!(
        notice.starts_with("The call ran and succeeded") && notice.contains("could not be kept")
    );
    assert!(block_text(&result, 1).contains("line 4999"));
    assert!(links(&result).is_empty() && result.get("isError").is_none());
}
