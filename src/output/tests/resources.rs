//! Capping `resources/read`, reading a spill as a resource, and what is for the host.

use super::*;

impl Harness {
    async fn cap_resource(&self, json: &Value) -> Value {
        value_of(
            &self
                .output
                .cap_resource(OWNER, self.sent(json), self.cap)
                .await
                .result,
        )
    }

    /// Reads on by `resources/read` alone, as each page says to.
    async fn resource_pages(&self, uri: &str, member: &str) -> Vec<String> {
        let Cap {
            max_bytes,
            max_binary_bytes,
            ..
        } = self.cap;
        let (mut pages, mut uri) = (Vec::new(), uri.to_owned());
        loop {
            let result = self
                .output
                .read_resource(OWNER, &uri, max_bytes, max_binary_bytes);
            let result = result.await.unwrap();
            let contents = value_of(&result)["contents"].take();
            let blob = contents[0]["blob"].as_str().map_or(0, str::len) as u64;
            assert!(result.size() - blob <= max_bytes - HEADROOM);
            assert!(blob <= base64_size(max_binary_bytes));
            pages.push(contents[0][member].as_str().unwrap().to_owned());
            let note = contents[1]["text"].as_str().unwrap_or_default();
            match note.split(' ').find(|word| is_spill_uri(word)) {
                Some(next) => uri = next.to_owned(),
                None => return pages,
            }
        }
    }
}

fn notice_uri(result: &Value) -> &str {
    result["contents"][0]["uri"].as_str().unwrap()
}

#[tokio::test]
async fn a_large_text_becomes_a_notice_and_its_pages_join_to_the_original() {
    let text = lines(5000);
    let item = json!({ "uri": "file:///log", "mimeType": "text/x-log", "text": text });
    let sent = json!({ "contents": [item], "ttlMs": 1_000_000_000, "cacheScope": "public" });
    for (max_bytes, spools) in [(2048, false), (32_768, true)] {
        let harness = Harness {
            spools,
            ..harness_with(|config| config.max_bytes = max_bytes)
        };
        let result = harness.cap_resource(&sent).await;
        assert!(result.to_string().len() as u64 <= max_bytes - HEADROOM);
        assert_eq!(result.as_object().unwrap().len(), 1, "{result}");
        let notice = &result["contents"][0];
        let words = notice["text"].as_str().unwrap();
        assert!(words.contains("only a preview") && words.contains("line 4999"));
        assert_eq!(
            notice["_meta"]["trunkline/replaces"],
            json!([{ "uri": "file:///log", "mimeType": "text/x-log" }])
        );
        assert!(
            harness
                .resource_pages(notice_uri(&result), "text")
                .await
                .concat()
                == text
        );
    }
}

#[tokio::test]
async fn several_items_are_also_kept_as_they_were_sent() {
    let harness = harness();
    let item = |uri| json!({ "uri": uri, "text": lines(1000) });
    let sent = json!({ "contents": [item("file:///a"), item("file:///b")] });
    let result = harness.cap_resource(&sent).await;
    let words = result["contents"][0]["text"].as_str().unwrap();
    let line = words
        .lines()
        .find(|line| line.starts_with("- original JSON"));
    let uri = line.unwrap().rsplit(' ').next().unwrap();
    assert!(harness.json(uri).await == sent);
}

#[tokio::test]
async fn a_blob_passes_within_its_own_cap_and_is_stored_whole_past_it() {
    let harness = harness();
    let sent = |blob: &str| json!({ "contents": [{ "uri": "file:///a", "blob": blob }] });
    let (small, large) = ("QUJD".repeat(100_000), "QUJD".repeat(100_001));
    assert!(harness.cap_resource(&sent(&small)).await == sent(&small));
    let result = harness.cap_resource(&sent(&large)).await;
    let uri = notice_uri(&result);
    assert!(harness.resource(uri).await["blob"] == large);
    assert!(harness.resource_pages(uri, "blob").await == [&*small, "QUJD"]);
}

#[tokio::test]
async fn text_that_only_its_escapes_take_past_the_cap_is_paged() {
    let (harness, text) = (harness(), "\u{1}".repeat(10_000));
    let pages = harness
        .resource_pages(&harness.spill(&text).await, "text")
        .await;
    assert!(pages.len() == 2 && pages.concat() == text);
}

#[tokio::test]
async fn what_is_for_the_host_stays_whole_and_does_not_count() {
    for (size, spools) in [(100_000, false), (9 << 20, true)] {
        let harness = Harness {
            spools,
            ..harness()
        };
        let page = json!({ "uri": "ui://app/main", "text": "x".repeat(size) });
        let read = json!({ "contents": [page], "ttlMs": 5 });
        assert!(harness.cap_resource(&read).await == read);

        let embedded = json!({ "type": "resource", "resource": page });
        let beside = |text| json!({ "content": [{ "type": "text", "text": text }, embedded] });
        assert!(harness.cap(beside(lines(9))).await == beside(lines(9)));
        let result = harness.cap(beside(lines(3000))).await;
        assert!(result["content"].as_array().unwrap().last() == Some(&embedded));
        assert_eq!(links(&result).len(), 1);
        assert!(harness.pages(&links(&result)[0], None).await == lines(3000));
    }
}
