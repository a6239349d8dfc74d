//! The rows of the table of features, as data.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use super::scene::{Job, Scene};
use super::secure::Version;
use super::{
    calls, catalogs, commands, dashboard, questions, replicas, secure, spills, stdio, users,
};
use crate::Result;
use crate::era::Era::{Legacy, Modern};
use crate::work::Work;

type Start = fn(&mut Scene) -> LocalBoxFuture<Result<Job>>;

pub struct Feature {
    /// What filters match.
    pub name: &'static str,
    pub title: &'static str,
    pub sizes: [&'static str; 2],
    pub start: Start,
    /// Whether `start` can also set up the same work without the feature.
    pub is_compared: bool,
    /// The most that it should add, in percent.
    pub most_added: Option<f64>,
    /// Whether a person waits for it, so that its wall time is shown too.
    pub is_waited_for: bool,
}

const fn row(
    name: &'static str,
    title: &'static str,
    sizes: [&'static str; 2],
    start: Start,
) -> Feature {
    Feature {
        name,
        title,
        sizes,
        start,
        is_compared: false,
        most_added: None,
        is_waited_for: false,
    }
}

impl Feature {
    const fn compared(self) -> Self {
        Self {
            is_compared: true,
            ..self
        }
    }

    const fn adding_at_most(self, percent: f64) -> Self {
        Self {
            most_added: Some(percent),
            ..self.compared()
        }
    }

    const fn waited_for(self) -> Self {
        Self {
            is_waited_for: true,
            ..self
        }
    }
}

const TEXT: [&str; 2] = ["2.4 KB", "24 KB"];
const CLIENTS: [&str; 2] = ["32 clients", "320"];
const FIELDS: [&str; 2] = ["3 fields", "30"];
const USERS: [&str; 2] = ["1,000 users", "10,000"];
const TOOLS: [&str; 2] = ["1,000 tools", "10,000"];
const SERVERS: [&str; 2] = ["20 servers", "200"];
const SPILL: [&str; 2] = ["1 MB", "10 MB"];

#[rustfmt::skip]
pub const FEATURES: &[Feature] = &[
    row("prompt", "`prompts/get`", TEXT, |scene| calls::plain(scene, Work::GetPrompt).boxed_local()),
    row("resource", "`resources/read`", TEXT, |scene| calls::plain(scene, Work::ReadResource).boxed_local()),
    row("question-parked", "call with a question: modern client, legacy server", FIELDS, |scene| questions::across(scene, Modern, Legacy).boxed_local()),
    row("question-repeated", "call with a question: legacy client, modern server", FIELDS, |scene| questions::across(scene, Legacy, Modern).boxed_local()),
    row("tls-http1", "call over TLS", TEXT, |scene| secure::from_clients(scene, Version::Http1).boxed_local()).compared(),
    row("tls-http2", "call over TLS and HTTP/2", TEXT, |scene| secure::from_clients(scene, Version::Http2).boxed_local()).compared(),
    row("tls-server", "call to a server over TLS", TEXT, |scene| secure::to_servers(scene).boxed_local()).compared(),
    row("api-key", "small call with an API key", USERS, |scene| calls::with_key(scene).boxed_local()).compared(),
    row("audit", "small call, audited to a file", USERS, |scene| calls::audited(scene, false).boxed_local()).adding_at_most(15.0),
    row("audit-arguments", "call audited with its arguments", ["a word", "24 KB"], |scene| calls::audited(scene, true).boxed_local()).compared(),
    row("token", "first call with an RS256 token, one at a time", ["10 groups", "100"], |scene| calls::with_new_tokens(scene).boxed_local()),
    row("traces", "small call, traced", USERS, |scene| calls::traced(scene).boxed_local()).compared(),
    row("rules-call", "small call under rules", ["500 rules", "5,000"], |scene| calls::under_rules(scene, Work::SmallCall).boxed_local()).compared(),
    row("rules-read", "`resources/read` under rules, at `/mcp/<server>`", ["500 rules", "5,000"], |scene| calls::under_rules(scene, Work::ReadResource).boxed_local()).compared(),
    row("conditions", "small call that meets conditions on its arguments", ["50 conditions", "500"], |scene| calls::under_conditions(scene).boxed_local()).compared(),
    row("users-first", "first list of 1,000 tools, different for each user", USERS, |scene| users::first_lists(scene).boxed_local()),
    row("users-list", "a later list", USERS, |scene| users::later_lists(scene).boxed_local()),
    row("users-call", "small call by each of those users in turn", USERS, |scene| users::calls(scene).boxed_local()),
    row("users-own", "call and list, where a server lists other tools for each user", ["100 users", "1,000"], |scene| users::own_listings(scene).boxed_local()),
    row("spill-text", "spilling text", SPILL, |scene| spills::writing(scene, Work::SmallCall).boxed_local()),
    row("spill-rows", "spilling a structured result", SPILL, |scene| spills::writing(scene, Work::RowsResult).boxed_local()),
    row("spill-page", "a page of a spill", SPILL, |scene| spills::paging(scene).boxed_local()),
    row("spill-pattern", "searching a whole spill by pattern", SPILL, |scene| spills::by_pattern(scene).boxed_local()),
    row("spill-pointer", "finding a spill's last row by pointer", SPILL, |scene| spills::by_pointer(scene).boxed_local()),
    row("search-tools", "tool search", TOOLS, |scene| catalogs::searching(scene).boxed_local()),
    row("search-first", "a user's first tool search", TOOLS, |scene| catalogs::first_searches(scene).boxed_local()),
    row("replicas", "call that crosses replicas, both together", TEXT, |scene| replicas::crossing(scene).boxed_local()).compared(),
    row("limit", "small call under a limit shared through Redis", CLIENTS, |scene| replicas::limited(scene).boxed_local()).compared(),
    row("reload", "reload, and the next list", ["20 servers, 500 rules and keys", "200, 5,000"], |scene| commands::reloading(scene).boxed_local()).waited_for(),
    row("stdio-call", "`trunkline stdio`: one call at a time", TEXT, |scene| stdio::calling(scene).boxed_local()),
    row("stdio-bridge", "the same with `--url`, the bridge alone", TEXT, |scene| stdio::bridging(scene).boxed_local()),
    row("stdio-start", "`trunkline stdio`: start, list and exit", SERVERS, |scene| stdio::starting(scene).boxed_local()).waited_for(),
    row("doctor", "`trunkline doctor`", ["100 servers", "1,000"], |scene| commands::doctor(scene).boxed_local()).waited_for(),
    row("dashboard-overview", "dashboard: refreshing the overview, all tools called", TOOLS, |scene| dashboard::overview(scene).boxed_local()),
    row("dashboard-tools", "dashboard: finding a tool", TOOLS, |scene| dashboard::finding(scene).boxed_local()),
    row("dashboard-calls", "small call while the dashboard shows live calls", USERS, |scene| dashboard::watching(scene).boxed_local()).compared(),
];
