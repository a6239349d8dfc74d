//! The report on one server. These types are also the output of `--json`.

use serde::Serialize;

/// The layers of a server, in the order in which they are tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Layer {
    Integration,
    Transport,
    Protocol,
    Tools,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Failure,
    /// The test could not go on, through no fault of the server's.
    Skip,
    Warning,
}

/// The overall result for a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    #[default]
    Healthy,
    Warning,
    Failed,
    /// Healthy as far as it can be tested without a user's credential.
    NeedsAuth,
    /// It was not started.
    Skipped,
}

/// One problem, with its evidence and its fix.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub layer: Layer,
    pub cause: &'static str,
    pub evidence: Vec<String>,
    pub fix: String,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub server: String,
    pub verdict: Health,
    /// The most severe first.
    pub findings: Vec<Finding>,
    pub transport: Option<&'static str>,
    pub revision: Option<&'static str>,
    /// The name and version that it gives itself.
    pub software: Option<String>,
    pub capabilities: Vec<String>,
    pub tools: Option<usize>,
    pub handshake_ms: Option<u128>,
    pub list_ms: Option<u128>,
    /// For a confined server, a sentence on what its sandbox cannot prevent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub frames: Option<Vec<TranscriptFrame>>,
}

/// One message or HTTP head that was sent or received, for `--frames`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TranscriptFrame {
    pub at_ms: u128,
    pub is_sent: bool,
    pub text: String,
}

/// How many lines of evidence a finding keeps.
const MAX_EVIDENCE: usize = 50;

impl Layer {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Finding {
    /// Adds lines of evidence, up to `MAX_EVIDENCE`.
    pub fn and(mut self, evidence: impl IntoIterator<Item = String>) -> Finding {
        let mut evidence = evidence.into_iter();
        let remaining = MAX_EVIDENCE.saturating_sub(self.evidence.len());
        self.evidence.extend(evidence.by_ref().take(remaining));
        let more = evidence.count();
        if more > 0 {
            self.evidence.push(format!("and {more} more"));
        }
        self
    }

    /// Replaces the cause's usual fix.
    pub fn with_fix(mut self, fix: impl Into<String>) -> Finding {
        self.fix = fix.into();
        self
    }
}

impl Report {
    /// Sorts the findings and sets the overall result. Findings in layers after the first that
    /// failed are dropped, since they may only be consequences.
    pub(super) fn conclude(&mut self) {
        self.findings
            .sort_by_key(|finding| (finding.severity, finding.layer));
        let Some(worst) = self.findings.first() else {
            return;
        };
        let layer = worst.layer;
        self.verdict = match worst.severity {
            Severity::Failure => Health::Failed,
            Severity::Skip if layer == Layer::Integration => Health::Skipped,
            Severity::Skip => Health::NeedsAuth,
            Severity::Warning => Health::Warning,
        };
        if self.verdict == Health::Failed {
            self.findings.retain(|finding| finding.layer <= layer);
        }
    }
}
