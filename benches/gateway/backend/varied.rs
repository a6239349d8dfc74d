//! Servers whose listings differ: from each other's, or from one session to the next.

use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use serde_json::{Value, json};

use super::Message;
use crate::work::Work;

pub const TOOLS_PER_SERVER: usize = 50;
/// Lists `small`, and a tool that it lists for nobody else.
pub const PERSONAL: &str = "personal";
const WORDY: &str = "varied";

const VERBS: &str = "get list create update delete search move copy export review merge close";
const NOUNS: &str = "file issue page message user branch table invoice event task comment report \
    channel ticket folder image order release metric alert";
const SYLLABLES: [&str; 12] = [
    "ka", "lo", "mi", "ren", "tu", "bar", "vo", "sel", "ni", "dor", "pa", "xu",
];

static LISTINGS: AtomicUsize = AtomicUsize::new(0);

pub fn server_names(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{WORDY}{index}")).collect()
}

/// The same in every run. Any of them can be called, and answers like `small`.
pub fn tools(server: &str) -> Vec<Value> {
    let seed = server
        .strip_prefix(WORDY)
        .and_then(|index| index.parse().ok());
    let mut random = Rng::with_seed(seed.unwrap_or(0));
    let tool = |number| {
        let (verb, noun) = (pick(&mut random, VERBS), pick(&mut random, NOUNS));
        let mut about =
            |count| json!({ "type": "string", "description": words(&mut random, count) });
        let properties = json!({ "tag": about(6), noun: about(8), "cursor": about(6) });
        json!({
            "name": format!("{verb}_{noun}_{number}"),
            "description": format!("Can {verb} the {noun}: {}.", words(&mut random, 20)),
            "inputSchema": { "type": "object", "properties": properties },
        })
    };
    (0..TOOLS_PER_SERVER).map(tool).collect()
}

fn pick(random: &mut Rng, words: &'static str) -> &'static str {
    let words: Vec<_> = words.split_whitespace().collect();
    words[random.usize(..words.len())]
}

/// As in real text, a few words are common and most are rare.
fn words(random: &mut Rng, count: usize) -> String {
    let word = |_| match random.u8(..4) {
        0 => pick(random, NOUNS).to_owned(),
        _ => {
            let rank = 10_000f64.powf(random.f64()) as usize;
            let syllable = |place| SYLLABLES[rank / SYLLABLES.len().pow(place) % SYLLABLES.len()];
            (0..4).map(syllable).collect()
        }
    };
    (0..count).map(word).collect::<Vec<_>>().join(" ")
}

/// The members of the result, where it is not that of any other server.
pub(super) fn result(server: &str, request: &Message) -> Option<String> {
    let tools = match request.method {
        "tools/call" if server.starts_with(WORDY) => {
            return Some(Work::SmallCall.result(server, request.params.arguments.tag));
        }
        "tools/list" if server.starts_with(WORDY) => tools(server),
        "tools/list" if server == PERSONAL => {
            let own = format!("own_{}", LISTINGS.fetch_add(1, Ordering::Relaxed));
            let tool = |name: &str| json!({ "name": name, "inputSchema": { "type": "object" } });
            vec![tool("small"), tool(&own)]
        }
        _ => return None,
    };
    Some(format!(r#""tools":{}"#, Value::from(tools)))
}
