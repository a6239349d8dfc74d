//! Prints the results as Markdown, a row as soon as it is measured.

use crate::measure::{Costs, Figures, Plan};
use crate::rows::{Row, Yardstick};

pub fn print_heading(plan: &Plan) {
    if cfg!(debug_assertions) {
        eprintln!("warning: this load generator is unoptimised, so the proxies wait and cost more");
    }
    println!(
        "CPU time for each right answer, in µs: the median (and range) of {} rounds of {:?}.\n",
        plan.rounds, plan.round_time
    );
    println!("| Work | nginx | Trunkline | Ratio | Target |");
    println!("|---|--:|--:|--:|---|");
}

pub fn print_row(row: &Row, figures: &Figures) {
    let unit = match row.yardstick {
        Yardstick::SameWork => 'N',
        Yardstick::SmallCall => 'U',
    };
    let ratio = figures.gateway.median / figures.nginx.median;
    let target = row
        .target
        .map(|target| format!("{target:.1} {unit}, {}", verdict(ratio, target)));
    println!(
        "| {} | {} | {} | {ratio:.2} {unit} | {} |",
        row.title,
        cell(&figures.nginx),
        cell(&figures.gateway),
        target.unwrap_or_default()
    );
}

/// `peak_memory` is the figure and its target, if the row that has one was run.
pub fn print_footing(peak_memory: Option<(f64, f64)>) {
    println!("\nN is nginx's cost on the same work, U its cost on the small legacy call.");
    if let Some((peak, target)) = peak_memory {
        let verdict = verdict(peak, target);
        println!("Peak memory on the small call: {peak:.1} MB (target {target} MB, {verdict}).");
    }
}

fn cell(costs: &Costs) -> String {
    format!("{:.1} ({:.0}–{:.0})", costs.median, costs.least, costs.most)
}

pub fn verdict(figure: f64, target: f64) -> &'static str {
    if figure <= target {
        "met"
    } else {
        "**missed**"
    }
}
