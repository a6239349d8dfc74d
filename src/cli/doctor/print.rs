//! The doctor's reports as text.

use std::fmt::Write;

use itertools::Itertools;

use crate::cli::terminal::{Cell, Screen, Tone, counted, safe};
use crate::doctor::{Health, Report, Severity};

/// A server's findings and frames, ending in an empty line; or nothing, if it has neither.
pub fn details(screen: Screen, report: &Report) -> String {
    let (mut text, server) = (String::new(), screen.paint(Tone::Strong, &report.server));
    if let Some(frames) = &report.frames {
        let _ = writeln!(text, "{server}: messages");
        for frame in frames {
            let arrow = if frame.is_sent { "->" } else { "<-" };
            let time = screen.paint(Tone::Faint, &format!("{:>6} ms", frame.at_ms));
            let _ = writeln!(text, "{time} {arrow} {}", safe(&frame.text));
        }
        text.push('\n');
    }
    for finding in &report.findings {
        let (tone, word) = match finding.severity {
            Severity::Failure => (Tone::Bad, "failed"),
            Severity::Skip => (Tone::Faint, "skipped"),
            Severity::Warning => (Tone::Warning, "warning"),
        };
        let (word, layer) = (screen.paint(tone, word), finding.layer.as_str());
        let _ = writeln!(text, "{server}: {word} at {layer}: {}", finding.cause);
        for line in &finding.evidence {
            let _ = writeln!(text, "  {}", safe(line));
        }
        let label = screen.paint(Tone::Good, "Fix:");
        let _ = writeln!(text, "  {label} {}\n", safe(&finding.fix));
    }
    text
}

pub fn summary(screen: Screen, reports: &[Report]) -> String {
    let headings = [
        "SERVER",
        "RESULT",
        "REVISION",
        "TOOLS",
        "HANDSHAKE",
        "LIST",
        "DETAILS",
    ];
    if reports.is_empty() {
        return "No test has finished.".into();
    }
    let verdicts = reports.iter().map(|report| report.verdict);
    let verdicts = verdicts.sorted_by_key(|health| *health as u8);
    let mut counts = verdicts
        .dedup_with_count()
        .map(|(count, health)| match health {
            Health::Warning => format!("{count} with warnings"),
            _ => format!("{count} {}", health_label(health).1),
        });
    let gaps = reports.iter().find_map(|report| report.sandbox.as_ref());
    let gaps = gaps.map_or(String::new(), |gaps| format!("{gaps}\n\n"));
    let table = screen.table(&headings, reports.iter().map(row));
    let servers = counted(reports.len(), "server");
    format!("{table}\n\n{gaps}{servers}: {}.", counts.join(", "))
}

fn health_label(health: Health) -> (Tone, &'static str) {
    match health {
        Health::Healthy => (Tone::Good, "healthy"),
        Health::Warning => (Tone::Warning, "warning"),
        Health::Failed => (Tone::Bad, "failed"),
        Health::NeedsAuth => (Tone::Faint, "needs-auth"),
        Health::Skipped => (Tone::Faint, "skipped"),
    }
}

fn row(report: &Report) -> [Cell; 7] {
    let or_dash = |value: Option<String>| Cell::from(value.as_deref().unwrap_or("-"));
    let time = |ms: Option<u128>| or_dash(ms.map(|ms| format!("{ms} ms")));
    let (tone, health) = health_label(report.verdict);
    let last = match (report.verdict, report.findings.first()) {
        (Health::Failed | Health::NeedsAuth | Health::Skipped, Some(finding)) => Cell::toned(
            tone,
            format!("{}: {}", finding.layer.as_str(), finding.cause),
        ),
        _ => report.capabilities.join(", ").into(),
    };
    [
        (&report.server).into(),
        Cell::toned(tone, health),
        or_dash(report.revision.map(String::from)),
        or_dash(report.tools.map(|count| count.to_string())),
        time(report.handshake_ms),
        time(report.list_ms),
        last,
    ]
}
