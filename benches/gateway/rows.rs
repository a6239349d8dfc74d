//! The rows of the table, as data.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};

use crate::era::Era::{self, Legacy, Modern};
use crate::process::Cores;
use crate::shape::Shape;
use crate::work::Work;
use crate::{Result, backend, token};

pub struct Row {
    /// What filters match.
    pub name: &'static str,
    pub title: &'static str,
    pub work: Work,
    pub client: Era,
    pub server: Era,
    pub transport: Transport,
    pub servers: usize,
    pub connections: usize,
    /// It is given the gateway's folder.
    pub setup: fn(&Path) -> Result<Setup>,

    pub yardstick: Yardstick,
    /// The most CPU time that the gateway should take, in yardsticks.
    pub target: Option<f64>,
    /// The most resident memory that the gateway should take, in MB.
    pub memory_target: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Transport {
    Http,
    Stdio,
}

impl Transport {
    /// A server's entry in a gateway's configuration.
    pub fn entry(self, backend: SocketAddr, cores: Cores, era: Era, server: &str) -> Result<Value> {
        match self {
            Self::Http => Ok(backend::http::entry(backend, era, server)),
            Self::Stdio => backend::stdio::entry(cores, era, server),
        }
    }
}

/// What nginx does while the gateway does the row's work.
#[derive(Clone, Copy)]
pub enum Yardstick {
    /// N in the table.
    SameWork,
    /// U in the table: for work that nginx cannot do.
    SmallCall,
}

/// How a row departs from the gateway's defaults.
pub struct Setup {
    /// Top-level members of the configuration.
    pub settings: Value,
    pub bearer_token: Option<String>,
}

impl Setup {
    fn of(settings: Value) -> Result<Self> {
        Ok(Self {
            settings,
            bearer_token: None,
        })
    }

    /// Every call has the same token, and is let through only by the rule's condition.
    fn jwt_and_rule(folder: &Path) -> Result<Self> {
        let (issuer, trusted) = token::Issuer::new(folder)?;
        let token = issuer.token("load", &["staff"])?;
        let rule = json!({ "allow": "*", "groups": ["staff"], "when": "args.tag != 'refused'" });
        Ok(Self {
            settings: json!({
                "auth": { "jwt": [trusted] },
                "policy": { "default": "deny", "rules": [rule] },
            }),
            bearer_token: Some(token),
        })
    }
}

/// Each is evaluated on every small call's arguments, and none holds.
pub fn conditions(count: usize) -> Value {
    let rule = |number| json!({ "deny": "*__small", "when": format!("args.tag.contains('refused {number}')") });
    json!({ "policy": { "rules": Value::from_iter((0..count).map(rule)) } })
}

/// The row that the others are variations of.
pub const SMALL_CALL: Row = Row {
    name: "small-legacy",
    title: "small call, legacy both sides",
    work: Work::SmallCall,
    client: Legacy,
    server: Legacy,
    transport: Transport::Http,
    servers: 2,
    connections: 32,
    setup: |_| Setup::of(json!({})),

    yardstick: Yardstick::SameWork,
    target: None,
    memory_target: None,
};

const ROWS: &[Row] = &[
    Row {
        target: Some(1.4),
        memory_target: Some(20.0),
        ..SMALL_CALL
    },
    Row {
        name: "small-modern",
        title: "small call, modern both sides",
        client: Modern,
        server: Modern,
        target: Some(1.5),
        ..SMALL_CALL
    },
    Row {
        name: "modern-to-legacy",
        title: "modern client, legacy server",
        client: Modern,
        yardstick: Yardstick::SmallCall,
        target: Some(1.5),
        ..SMALL_CALL
    },
    Row {
        name: "legacy-to-modern",
        title: "legacy client, modern server",
        server: Modern,
        yardstick: Yardstick::SmallCall,
        target: Some(1.5),
        ..SMALL_CALL
    },
    Row {
        name: "stdio-legacy",
        title: "stdio server, legacy",
        transport: Transport::Stdio,
        yardstick: Yardstick::SmallCall,
        target: Some(0.8),
        ..SMALL_CALL
    },
    Row {
        name: "stdio-modern",
        title: "stdio server, modern",
        client: Modern,
        server: Modern,
        transport: Transport::Stdio,
        yardstick: Yardstick::SmallCall,
        target: Some(0.8),
        ..SMALL_CALL
    },
    Row {
        name: "jwt",
        title: "RS256 JWT and a CEL rule",
        setup: Setup::jwt_and_rule,
        yardstick: Yardstick::SmallCall,
        target: Some(1.7),
        ..SMALL_CALL
    },
    Row {
        name: "text",
        title: "24 KB text result",
        work: Work::TextResult,
        target: Some(2.0),
        ..SMALL_CALL
    },
    Row {
        name: "structured",
        title: "300-row structured result",
        work: Work::RowsResult,
        target: Some(3.2),
        ..SMALL_CALL
    },
    Row {
        name: "arguments",
        title: "24 KB of arguments",
        work: Work::LargeArguments,
        target: Some(2.0),
        ..SMALL_CALL
    },
    Row {
        name: "megabyte",
        title: "1 MB text result, cap raised",
        work: Work::HugeResult,
        connections: 8,
        setup: |_| Setup::of(json!({ "output": { "maxBytes": 2 << 20 } })),
        target: Some(2.2),
        ..SMALL_CALL
    },
    Row {
        name: "list",
        title: "`tools/list`, 20 servers, 1,000 tools",
        work: Work::ListTools,
        servers: 20,
        connections: 8,
        yardstick: Yardstick::SmallCall,
        target: Some(12.0),
        ..SMALL_CALL
    },
    Row {
        name: "shape-chinese",
        title: "24 KB of Chinese",
        work: Work::Shaped(Shape::Chinese),
        target: Some(2.0),
        ..SMALL_CALL
    },
    Row {
        name: "shape-escaped",
        title: "24 KB of Chinese in `\\u` escapes",
        work: Work::Shaped(Shape::EscapedChinese),
        target: Some(2.0),
        ..SMALL_CALL
    },
    Row {
        name: "shape-quoted",
        title: "24 KB of JSON quoted as text",
        work: Work::Shaped(Shape::QuotedJson),
        target: Some(2.0),
        ..SMALL_CALL
    },
    Row {
        name: "shape-deep",
        title: "20 KB of objects, 100 levels deep",
        work: Work::Shaped(Shape::Deep),
        target: Some(3.2),
        ..SMALL_CALL
    },
    Row {
        name: "shape-image",
        title: "300 KB image in base64",
        work: Work::Shaped(Shape::Image),
        connections: 8,
        target: Some(2.2),
        ..SMALL_CALL
    },
];

/// The rows that any of `filters` names, or all of them when there is none.
pub fn matching(filters: &[String]) -> Result<Vec<&'static Row>> {
    let fits = |row: &Row, filter: &String| row.name.contains(filter.as_str());
    if let Some(filter) = filters
        .iter()
        .find(|filter| !ROWS.iter().any(|row| fits(row, filter)))
    {
        let names: Vec<_> = ROWS.iter().map(|row| row.name).collect();
        return Err(format!(
            "no row matches {filter:?}; the rows are {}",
            names.join(", ")
        )
        .into());
    }
    let wanted = |row: &&Row| filters.is_empty() || filters.iter().any(|filter| fits(row, filter));
    Ok(ROWS.iter().filter(wanted).collect())
}
