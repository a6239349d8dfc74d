//! Searching a spill by pattern and by pointer.

use super::*;

impl Harness {
    async fn search(&self, arguments: Value) -> Value {
        self.call(OWNER, "search_output", arguments).await
    }

    /// Follows a search to its end, and gives each matching line with its offset.
    async fn matches(&self, uri: &str, pattern: &str) -> Vec<(usize, String)> {
        let (mut matches, mut offset) = (Vec::new(), Some(0));
        while offset.is_some() {
            let result = self
                .search(json!({ "uri": uri, "pattern": pattern, "offset": offset }))
                .await;
            assert_eq!(result["isError"], Value::Null, "{result}");
            matches.extend(block_text(&result, 0).lines().filter_map(|line| {
                let (offset, text) = line.split_once(':')?;
                Some((offset.parse().ok()?, text.trim_matches('…').to_owned()))
            }));
            offset = result["_meta"]["trunkline/nextOffset"].as_u64();
        }
        matches
    }
}

#[tokio::test]
async fn a_match_comes_with_its_neighbours_and_their_offsets() {
    let harness = harness();
    let uri = harness
        .spill(&("a\nb\nhit\nHIT hit\nc\nd\n".to_owned() + &lines(3000)))
        .await;
    let result = harness
        .search(json!({ "uri": uri, "pattern": "(?i)^hit" }))
        .await;
    assert_eq!(block_text(&result, 0), "2-b\n4:hit\n8:HIT hit\n16-c\n");
    let result = harness
        .search(json!({ "uri": uri, "pattern": r"b\shit" }))
        .await;
    assert!(block_text(&result, 0).starts_with("No match. Searched to the end"));
}

#[tokio::test]
async fn going_on_finds_every_matching_line_once_under_any_cap() {
    let text = lines(50_000) + "line 700: unended";
    let mut offset = 0;
    let mut expected = Vec::new();
    for line in text.split('\n') {
        if line.contains("00:") {
            expected.push((offset, line.to_owned()));
        }
        offset += line.len() + 1;
    }
    for max_bytes in [2048, 32_768] {
        let harness = harness_with(|config| config.max_bytes = max_bytes);
        let uri = harness.spill(&text).await;
        assert_eq!(harness.matches(&uri, r"^line \d+00: .*$").await, expected);
    }
}

#[tokio::test]
async fn a_long_line_is_searched_across_its_pieces_and_shown_in_excerpts() {
    let harness = harness();
    let text: String = (0..200)
        .map(|n| format!("{}<needle {n}>", "語".repeat(4000 + n)))
        .collect();
    let uri = harness.spill(&text).await;
    let matches = harness.matches(&uri, r"<needle \d+>").await;
    assert_eq!(matches.len(), 200);
    for (n, (offset, excerpt)) in matches.iter().enumerate() {
        assert!(excerpt.contains(&format!("<needle {n}>")) && excerpt.len() < 500);
        assert!(text[*offset..].starts_with(excerpt));
    }
    assert_eq!(harness.matches(&uri, "^語|語$").await.len(), 1);
}

#[tokio::test]
async fn a_search_says_when_it_may_have_missed_a_long_match() {
    let harness = harness_with(|config| config.max_bytes = 2048);
    let line = |length: usize| format!("BEGIN{}END\n", "x".repeat(length));
    let long = harness.spill(&line(40_000)).await;
    let short = harness.spill(&line(16_000).repeat(3)).await;
    for (uri, pattern, opening, warns) in [
        (&long, "BEGIN.*END", "No match of up to 4 KiB.", true),
        (&long, "Nx{9,}E", "No match of up to 4 KiB.", true),
        (&long, "Nx+$", "0:BEGIN", true),
        (&long, "x{2}", "0:BEGIN", true),
        (&long, "BEGIN.?END", "No match. ", false),
        (&short, "BEGIN.*END", "0:BEGIN", false),
        (&short, "END.*BEGIN", "No match. ", false),
    ] {
        let arguments = json!({ "uri": uri, "pattern": pattern });
        let result = harness.search(arguments).await;
        assert!(block_text(&result, 0).starts_with(opening), "{result}");
        let text = result.to_string();
        assert!(text.len() as u64 <= 2048 - HEADROOM, "{text}");
        assert_eq!(text.contains("may have been missed"), warns, "{text}");
    }
}

#[tokio::test]
async fn patterns_that_match_nothing_at_all_or_would_backtrack_come_to_an_end() {
    let harness = harness_with(|config| config.max_bytes = 2048);
    let uri = harness.spill(&("a".repeat(5000) + "\n\n\u{1}é\r\n")).await;
    assert_eq!(harness.matches(&uri, "(a+)+b").await, []);
    assert_eq!(harness.matches(&uri, "é$").await, [(5002, "\u{1}é".into())]);
    assert!(
        harness
            .matches(&uri, "x*")
            .await
            .contains(&(5001, String::new()))
    );
}

#[tokio::test]
async fn a_pointer_gives_a_value_or_the_shape_of_a_large_one_and_where_it_lies() {
    let harness = harness();
    let rows: Vec<_> = (0..9000).map(|id| json!({ "id": id })).collect();
    let rows = json!(rows).to_string();
    let text = format!(r#" {{"a/b~": 0, "rows": {rows}, "a\/b~": {{"": 1.10}}}} "#);
    let uri = harness.spill(&text).await;
    for (pointer, value) in [("/rows/8999", r#"{"id":8999}"#), ("/a~1b~0/", "1.10")] {
        let result = harness
            .search(json!({ "uri": uri, "pointer": pointer }))
            .await;
        assert_eq!(block_text(&result, 0), value);
        let position = format!(
            "offset {}, length {}",
            text.find(value).unwrap(),
            value.len()
        );
        assert!(block_text(&result, 1).contains(&position), "{result}");
    }
    let result = harness
        .search(json!({ "uri": uri, "pointer": "/rows" }))
        .await;
    assert!(block_text(&result, 0).contains(&format!("offset 21, length {}", rows.len())));
    assert!(block_text(&result, 1).contains("9000 items in all"));
}

#[tokio::test]
async fn bad_searches_are_explained() {
    let harness = harness();
    let prose = harness.spill(&lines(3000)).await;
    let uri = harness
        .spill(&json!({ "rows": vec![1; 30_000] }).to_string())
        .await;
    for (arguments, cause) in [
        (json!({ "uri": uri }), "either pattern"),
        (
            json!({ "uri": uri, "pattern": "a", "pointer": "/a" }),
            "either pattern",
        ),
        (json!({ "uri": uri, "pattern": "(a" }), "unclosed group"),
        (json!({ "uri": uri, "pattern": "(?=a)" }), "look-around"),
        (
            json!({ "uri": uri, "pattern": "a{1000}{1000}" }),
            "size limit",
        ),
        (
            json!({ "uri": uri, "pattern": "a".repeat(1001) }),
            "longer than",
        ),
        (
            json!({ "uri": uri, "pattern": "a", "offset": u64::MAX }),
            "past the end",
        ),
        (json!({ "uri": uri, "pointer": "rows" }), "start with /"),
        (
            json!({ "uri": uri, "pointer": "/rows/30000" }),
            "30000 items in all",
        ),
        (json!({ "uri": uri, "pointer": "/rows/01" }), "step 2"),
        (json!({ "uri": uri, "pointer": "/".repeat(65) }), "64 steps"),
        (json!({ "uri": prose, "pointer": "" }), "not JSON"),
    ] {
        let result = harness.search(arguments).await;
        assert_eq!(result["isError"], true);
        assert!(block_text(&result, 0).contains(cause), "{result}");
    }
    let foreign = json!({ "uri": uri, "pattern": "1" });
    let result = harness.call("stranger", "search_output", foreign).await;
    assert!(block_text(&result, 0).contains("unknown output"));
}

#[tokio::test]
async fn a_class_can_be_repeated_for_the_length_of_a_hash() {
    let harness = harness();
    let hash = "f".repeat(128);
    let uri = harness
        .spill(&format!("{hash}\n{}", "-\n".repeat(20_000)))
        .await;
    for pattern in [r"\w{64}", r"^\w{128}$"] {
        assert_eq!(harness.matches(&uri, pattern).await, [(0, hash.clone())]);
    }
}

#[tokio::test]
async fn a_search_whose_call_has_ended_stops() {
    let harness = harness();
    let uri = harness.spill(&json!(vec![1; 30_000]).to_string()).await;
    for (key, value) in [("pattern", "2"), ("pointer", "/0")] {
        let arguments = Raw::of(&json!({ "uri": uri, key: value }));
        let search = harness.output.with_store(OWNER, move |store, user| {
            let (name, cancellation) = (page::SEARCH_OUTPUT, CancellationToken::new());
            cancellation.cancel();
            tools::call(store, user, name, Some(&arguments), 9000, &cancellation)
        });
        assert!(search.await.unwrap_err().to_string().contains("cancelled"));
    }
}
