//! What a result over its cap turns into.

use proptest::prelude::*;

use super::*;

fn image(base64_size: usize) -> Value {
    json!({ "type": "image", "data": "QUJD".repeat(base64_size / 4), "mimeType": "image/png" })
}

#[tokio::test]
async fn long_text_becomes_a_notice_a_preview_and_a_link() {
    let (harness, text) = (harness(), lines(5000));
    let mut sent = text_result(&text);
    (sent["_meta"], sent["unknown"]) = (json!({ "trace": 7 }), json!([1]));
    let result = harness.cap(&sent).await;
    let notice = block_text(&result, 0);
    assert!(notice.starts_with("The call succeeded.") && notice.contains("trunkline__read_output"));
    assert!(notice.contains(&format!("{} bytes", sent.to_string().len())));
    let preview = block_text(&result, 1);
    assert!(preview.starts_with("line 0:") && preview.ends_with("line 4999: \"é\" 語 🦀\n"));
    assert!((3000..=4096).contains(&preview.len()));
    assert_eq!(
        (&result["_meta"], &result["unknown"]),
        (&sent["_meta"], &sent["unknown"])
    );
    assert!(result.get("structuredContent").is_none() && result.get("isError").is_none());
    let [uri] = &links(&result)[..] else {
        panic!("{result}")
    };
    assert!(harness.pages(uri, None).await == text);
}

#[tokio::test]
async fn an_error_stays_an_error() {
    let mut sent = text_result(&lines(5000));
    sent["isError"] = true.into();
    let result = harness().cap(sent).await;
    assert!(result["isError"] == true && block_text(&result, 0).starts_with("The call failed."));
}

#[tokio::test]
async fn text_that_is_repeated_in_structured_content_is_still_the_first_link() {
    let (harness, text) = (
        Harness {
            spools: true,
            ..harness()
        },
        lines(5000),
    );
    let mut sent = text_result(&text);
    sent["structuredContent"] = json!({ "content": text });
    let result = harness.cap(&sent).await;
    let [first, second] = &links(&result)[..] else {
        panic!("{result}")
    };
    assert!(harness.pages(first, None).await == text);
    assert!(harness.json(second).await == sent["structuredContent"]);
    assert!(block_text(&result, 0).contains(second));
    let expected = json!({
        "trunkline/spilled": true,
        "notice": block_text(&result, 0),
        "preview": block_text(&result, 1),
        "uri": first,
    });
    assert_eq!(result["structuredContent"], expected);
}

#[tokio::test]
async fn a_tool_with_an_output_schema_always_gets_structured_content() {
    let mut harness = harness();
    harness.cap.has_output_schema = true;
    let result = harness.cap(text_result(&lines(5000))).await;
    assert_eq!(
        result["structuredContent"]["notice"],
        block_text(&result, 0)
    );
}

#[tokio::test]
async fn json_is_previewed_by_its_shape_and_first_items() {
    let rows: Vec<_> = (0..3000)
        .map(|n| json!({ "id": n, "name": "row" }))
        .collect();
    let data = json!({ "rows": rows, "next": "page-2" });
    let outline = r#"{"rows": [{"id":0,"name":"row"}, {"id":1,"name":"row"}, {"id":2,"name":"row"}, … 3000 items in all], "next": "page-2"}"#;
    for sent in [
        json!({ "content": [], "structuredContent": data }),
        text_result(&data.to_string()),
    ] {
        let result = harness().cap(sent).await;
        assert!(block_text(&result, 1).ends_with(outline), "{result}");
    }
}

#[tokio::test]
async fn every_block_and_large_member_can_be_recovered() {
    let mut blocks: Vec<_> = (0..2000)
        .map(|n| json!({ "type": "text", "text": format!("block {n}") }))
        .collect();
    let link = json!({ "type": "resource_link", "uri": "file:///a", "name": "a" });
    let embedded =
        json!({ "type": "resource", "resource": { "uri": "file:///b", "text": "inside" } });
    blocks.extend([
        link.clone(),
        embedded,
        json!({ "type": "hologram", "x": lines(900) }),
        json!(7),
    ]);
    let sent = json!({ "_meta": { "large": lines(900) }, "content": blocks });
    let harness = Harness {
        spools: true,
        ..harness()
    };
    let result = harness.cap(&sent).await;
    let [text, original] = &links(&result)[..] else {
        panic!("{result}")
    };
    let text = harness.pages(text, None).await;
    assert!(text.starts_with("block 0\nblock 1\n") && text.ends_with("block 1999\ninside"));
    assert!(harness.json(original).await == sent);
    assert_eq!(result["content"].as_array().unwrap().last(), Some(&link));
}

#[tokio::test]
async fn a_lone_surrogate_loses_nothing() {
    let filler = "x".repeat(40_000);
    let sent = format!(r#"{{"content":[{{"type":"text","text":"\udc00{filler}\ud83d"}}]}}"#);
    let harness = harness();
    let uris = links(&harness.cap(&sent).await);
    assert!(harness.pages(&uris[0], None).await == format!("\u{fffd}{filler}\u{fffd}"));
    assert!(harness.pages(&uris[1], None).await == sent);
}

#[tokio::test]
async fn a_screenshot_with_a_caption_passes_unchanged() {
    let sent = json!({ "content": [{ "type": "text", "text": "The page" }, image(400_000)] });
    for spools in [false, true] {
        assert!(
            Harness {
                spools,
                ..harness()
            }
            .cap(&sent)
            .await
                == sent
        );
    }
}

#[tokio::test]
async fn an_image_stays_beside_spilled_text() {
    let sent = json!({ "content": [image(200_000), { "type": "text", "text": lines(5000) }] });
    let result = Harness {
        spools: true,
        ..harness()
    }
    .cap(&sent)
    .await;
    assert!(links(&result).len() == 1 && result["content"][3] == sent["content"][0]);
}

#[tokio::test]
async fn many_links_do_not_crowd_out_an_image() {
    let mut blocks = vec![json!({ "type": "resource_link", "uri": "a:", "name": "a" }); 2000];
    blocks.push(image(200_000));
    let result = harness().cap(json!({ "content": blocks })).await;
    assert!(result["content"].as_array().unwrap().last() == blocks.last());
}

#[tokio::test]
async fn under_a_caption_the_first_link_is_the_data() {
    let (harness, mut sent) = (harness(), text_result("Found 9000 rows"));
    sent["structuredContent"] = json!({ "rows": vec![123; 9000] });
    let result = harness.cap(&sent).await;
    assert!(block_text(&result, 1).starts_with("Found 9000 rows\n"));
    assert!(harness.json(&links(&result)[0]).await == sent["structuredContent"]);
}

#[tokio::test]
async fn a_spool_that_cannot_be_read_still_tells_that_the_call_ran() {
    let (harness, content) = (harness(), spooled(&json!([lines(5000)]).to_string()));
    if let Raw::Spooled(span) = &content {
        span.file.set_len(10).unwrap();
    }
    let result = Object::new().with("content", content);
    let result = value_of(&harness.output.cap(OWNER, result, harness.cap).await.result);
    assert!(block_text(&result, 0).starts_with("The call ran and succeeded"));
}

#[tokio::test]
async fn binary_data_past_its_cap_is_stored_whole() {
    let harness = harness();
    let blob = json!({ "type": "resource", "resource": { "uri": "file:///a", "blob": "QUJD".repeat(300_000) } });
    let sent = json!({ "content": [image(300_000), image(200_000), blob] });
    let result = harness.cap(&sent).await;
    let [second, third, original] = &links(&result)[..] else {
        panic!("{result}")
    };
    assert!(result["content"].as_array().unwrap().last() == Some(&sent["content"][0]));
    let expected =
        json!({ "uri": second, "mimeType": "image/png", "blob": sent["content"][1]["data"] });
    assert!(harness.resource(second).await == expected);
    assert!(harness.resource(third).await["blob"] == blob["resource"]["blob"]);
    assert!(harness.json(original).await == sent);
}

#[tokio::test]
async fn extreme_nesting_is_stored_like_anything_else() {
    let (harness, deep) = (harness(), "[".repeat(100_000) + &"]".repeat(100_000));
    let result = harness
        .cap(format!(r#"{{"structuredContent":{deep}}}"#))
        .await;
    assert!(harness.pages(&links(&result)[0], Some(30_000)).await == deep);
}

fn any_block() -> impl Strategy<Value = Value> {
    prop_oneof![
        (r#"[a\x01"\n語]{1,4}"#, 0..3000usize)
            .prop_map(|(text, count)| json!({ "type": "text", "text": text.repeat(count) })),
        (0..900usize).prop_map(|size| json!({ "type": "resource_link", "uri": "x".repeat(size) })),
        (0..120usize).prop_map(
            |size| json!({ "type": "audio", "data": "QUJD", "mimeType": "x".repeat(size) })
        ),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_spilled_result_is_within_its_cap(
        max_bytes in prop_oneof![Just(2048u64), 2048..12_000u64],
        blocks in prop::collection::vec(any_block(), 0..30),
        structured in prop::option::of(0..2000usize),
        meta in 0..3000usize,
    ) {
        let harness = harness_with(|config| (config.max_bytes, config.max_binary_bytes) = (max_bytes, 0));
        let sent = json!({
            "content": blocks,
            "structuredContent": structured.map(|count| vec!["\"\\"; count]),
            "_meta": { "m": "m".repeat(meta) },
            "large": "x".repeat(12_000),
            "isError": false,
            "resultType": "complete",
        });
        let result = block_on(harness.cap(sent));
        prop_assert!(result.to_string().len() as u64 <= max_bytes - HEADROOM, "{result}");
        prop_assert!(result["isError"] == false && result["resultType"] == "complete");
        prop_assert!(!links(&result).is_empty());
    }
}
