//! The main table: each row's CPU time beside nginx's and the peer's.

use crate::measure::{self, Figures, Plan};
use crate::report::{Table, cell, verdict};
use crate::rows::{Row, Yardstick};
use crate::{Result, chart};

/// The table, and its chart as SVG.
pub async fn run(rows: &[&Row], plan: &Plan) -> Result<(Table, String)> {
    let columns = [
        "Work",
        "nginx",
        "mcp-proxy",
        "Trunkline",
        "Half of mcp-proxy",
        "Ratio",
        "Target",
    ];
    let (mut table, mut measured) = (Table::new("cpu", &columns), Vec::new());
    for &row in rows {
        let figures = measure::row(row, plan).await;
        let figures = figures.map_err(|error| format!("row {}: {error}", row.name))?;
        table.row(&cells(row, &figures, plan.peer.is_some()));
        measured.push((row, figures));
    }
    for (row, figures) in &measured {
        let Some(target) = row.memory_target else {
            continue;
        };
        let peak = figures.gateway.peak_memory;
        let peers = (figures.peer.as_ref())
            .map(|peer| format!(" mcp-proxy's is {:.1} MB.", peer.peak_memory));
        table.note(&format!(
            "Peak memory on the small call is {peak:.1} MB (target {target} MB, {}).{}",
            verdict(peak, target),
            peers.unwrap_or_default()
        ));
    }
    Ok((table, chart::draw(&measured)))
}

fn cells(row: &Row, figures: &Figures, has_peer: bool) -> [String; 7] {
    let unit = match row.yardstick {
        Yardstick::SameWork => 'N',
        Yardstick::SmallCall => 'U',
    };
    let ratio = figures.gateway.costs.median / figures.nginx.costs.median;
    let target = row
        .target
        .map(|target| format!("{target:.1} {unit}, {}", verdict(ratio, target)));
    let share = figures.share_of_peer();
    [
        row.title.to_owned(),
        cell(&figures.nginx.costs),
        match &figures.peer {
            Some(peer) => cell(&peer.costs),
            None if has_peer => "cannot".to_owned(),
            None => String::new(),
        },
        cell(&figures.gateway.costs),
        share.map_or_else(String::new, |share| {
            format!("{:.0}%, {}", share * 100.0, verdict(share, 0.5))
        }),
        format!("{ratio:.2} {unit}"),
        target.unwrap_or_default(),
    ]
}
