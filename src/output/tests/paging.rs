//! Reading a spill back.

use proptest::prelude::*;

use super::*;

#[tokio::test]
async fn a_page_has_10_kb_unless_asked_and_stays_within_the_cap() {
    let harness = harness();
    let uri = harness.spill(&"x".repeat(100_000)).await;
    for (length, sizes) in [
        (None, 10_000..=10_000),
        (Some(20_000), 20_000..=20_000),
        (Some(u64::MAX), 32_000..=32_768),
    ] {
        let page = harness
            .read_as(OWNER, json!({ "uri": uri, "length": length }))
            .await;
        assert!(sizes.contains(&block_text(&page, 0).len()));
    }
}

#[tokio::test]
async fn a_page_holds_whole_characters_and_at_least_one() {
    let harness = harness();
    let uri = harness.spill(&"🦀".repeat(10_000)).await;
    for (offset, length, next) in [(0, 1, 4), (0, 11, 8), (7, 1, 8), (5, 8, 12)] {
        let arguments = json!({ "uri": uri, "offset": offset, "length": length });
        let page = harness.read_as(OWNER, arguments).await;
        assert_eq!(page["_meta"]["trunkline/nextOffset"], next);
        assert_eq!(block_text(&page, 0), "🦀".repeat(next / 4 - offset / 4));
    }
    let end = harness
        .read_as(OWNER, json!({ "uri": uri, "offset": 40_000 }))
        .await;
    assert_eq!(end, text_result(""));
}

#[tokio::test]
async fn bad_arguments_are_explained() {
    let harness = harness();
    let uri = harness.spill(&"x".repeat(40_000)).await;
    for (arguments, cause) in [
        (json!(null), "missing field `uri`"),
        (json!({ "uri": uri, "offset": -1 }), "whole numbers"),
        (
            json!({ "uri": uri, "offset": "\u{1}".repeat(90_000) }),
            "whole numbers",
        ),
        (json!({ "uri": uri, "start": 1 }), "unknown field `start`"),
        (json!({ "uri": uri, "length": 0 }), "at least 1"),
        (json!({ "uri": uri, "offset": u64::MAX }), "has 40000 bytes"),
        (json!({ "uri": &uri[..uri.len() - 1] }), "unknown output"),
        (
            json!({ "uri": "trunkline://output/../unfinished" }),
            "unknown output",
        ),
    ] {
        let text = harness.failure(OWNER, arguments).await;
        assert!(text.contains(cause), "{text}");
    }
    assert!(
        harness
            .output
            .call_tool(OWNER, "other", None, 32_768)
            .await
            .is_true("isError")
    );
}

#[tokio::test]
async fn a_large_resource_is_whole_but_not_in_memory() {
    let (harness, text) = (harness(), lines(60_000));
    let uri = harness.spill(&text).await;
    let result = harness
        .output
        .read_resource(OWNER, &uri, u64::MAX, 0)
        .await
        .unwrap();
    assert!(matches!(result.get("contents"), Some(Raw::Spooled(_))));
    assert!(
        harness.resource(&uri).await
            == json!({ "uri": uri, "mimeType": "text/plain", "text": text })
    );
}

/// A character, and one of the ways to write it in JSON.
fn spelled_character() -> impl Strategy<Value = (char, String)> {
    let awkward = prop::sample::select(vec!['\\', '"', 'u', '\n', '\0', 'é', '한', '🦀']);
    (prop_oneof![awkward, any::<char>()], any::<bool>()).prop_map(|(character, escaped)| {
        let spelling = if escaped {
            let mut units = [0; 2];
            let units = character.encode_utf16(&mut units).iter();
            units.map(|unit| format!("\\u{unit:04x}")).collect()
        } else {
            let quoted = json!(character).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        (character, spelling)
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    /// The text is long enough to be decoded in pieces, and the padding moves their edges.
    #[test]
    fn the_pages_of_any_spilled_text_join_to_the_original(
        pattern in prop::collection::vec(spelled_character(), 1..12),
        padding in 0..64usize,
        length in prop::option::of(500..50_000u64),
        max_bytes in 2048..40_000u64,
        spools: bool,
    ) {
        let (text, spelling): (String, String) = pattern.into_iter().unzip();
        let (count, padding) = (140_000 / spelling.len(), "x".repeat(padding));
        let (text, spelling) = (text.repeat(count), spelling.repeat(count));
        let harness = Harness { spools, ..harness_with(|config| config.max_bytes = max_bytes) };
        let sent = format!(r#"{{"content":[{{"type":"text","text":"{padding}{spelling}"}}]}}"#);
        let uris = links(&block_on(harness.cap(sent)));
        prop_assert_eq!(uris.len(), 1);
        prop_assert!(block_on(harness.pages(&uris[0], length)) == padding + &text);
    }
}
