//! Explaining why a tool is or is not listed and callable. It asks the catalog and the rules that
//! serve calls, with or without a running gateway, and starts no server.

mod find;
mod gates;
mod server;
mod tool;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::viewer::{UserView, Viewer};
use crate::catalog::Catalog;
use crate::catalog::built_in::AUTHENTICATE;
use crate::config::Config;
use crate::gateway::Gateway;
use crate::protocol::{Raw, strict};
use crate::state::{Store, StoreResult};
use crate::telemetry::Mask;
use find::WhySubject;

/// A request to explain a tool or a server, as one user sees it.
#[derive(Serialize, Deserialize)]
pub struct WhyRequest {
    pub name: String,
    pub arguments: Option<WhyArguments>,
    #[serde(flatten)]
    pub viewer: Viewer,
}

/// Whether a tool is listed and callable, and why.
#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub listed: bool,
    pub callable: bool,
    /// Whether a running gateway gave it.
    pub live: bool,
    /// The conclusion, in one sentence.
    pub verdict: String,
    /// What each gate had to say, from the configuration onward.
    pub findings: Vec<WhyStep>,
    /// Present if the tool is listed and its definition is known.
    pub definition: Option<Value>,
}

/// What one gate says.
#[derive(Serialize, Deserialize)]
pub struct WhyStep {
    pub gate: String,
    pub says: String,
    pub stops: bool,
}

/// What the explanation is drawn from.
pub struct WhyContext<'a> {
    pub config: &'a Config,
    pub catalog: &'a Catalog,
    pub mask: &'a Mask,
    pub store: &'a Store,
    /// `None` when only the stored listings are known.
    pub gateway: Option<&'a Gateway>,
    pub user_view: UserView,
}

/// How a gate stops a tool, most lasting first. The most lasting gives the verdict.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StopKind {
    Unlisted,
    Refused,
    Temporary,
}

/// Collects what each gate says, and derives the verdict.
#[derive(Default)]
struct ExplanationBuilder {
    findings: Vec<WhyStep>,
    worst: Option<(StopKind, String)>,
    /// The tool's exposed name, if it was asked about under another.
    alias: Option<String>,
    /// Whether the endpoint offers its tools through search instead of the list.
    is_searched: bool,
    /// How the verdict ends if nothing stops the tool.
    passes: String,
    definition: Option<Raw>,
}

/// A call's arguments. They travel as text, and so reach the rules as they were written.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct WhyArguments(pub Raw);

impl TryFrom<String> for WhyArguments {
    type Error = &'static str;

    fn try_from(text: String) -> Result<WhyArguments, Self::Error> {
        let raw = Raw::Memory(text.trim_start_matches('\u{feff}').trim().to_owned().into());
        match raw.bytes() {
            Some(json) if raw.object().is_some() && !strict::nests_too_deep(json) => {
                Ok(WhyArguments(raw))
            }
            _ => Err("the arguments must be a JSON object"),
        }
    }
}

impl From<WhyArguments> for String {
    fn from(WhyArguments(raw): WhyArguments) -> String {
        raw.json().unwrap_or_default().to_owned()
    }
}

impl WhyContext<'_> {
    pub async fn explain(
        &self,
        name: &str,
        arguments: Option<&WhyArguments>,
    ) -> StoreResult<Explanation> {
        let (user, mut builder) = (&self.user_view.user, ExplanationBuilder::default());
        let groups = match user.groups[..] {
            [] => "no group".into(),
            _ => user.groups.join(", "),
        };
        builder.pass("user", format!("{}, in {groups}", user.name));
        match self.find(name, &mut builder) {
            None => {}
            Some(WhySubject::Server(server)) => {
                let passes = self.server_gates(server, &mut builder).await?;
                if passes {
                    self.summarize(server, &mut builder);
                }
            }
            Some(WhySubject::Tool(server, original))
                if original == AUTHENTICATE && self.user_view.view.needs_sign_in(server) =>
            {
                let says = "the gateway offers it until this user has connected";
                builder.pass("sign-in", says);
                builder.passes = " and callable, whatever the rules say".into();
                let offer = self.user_view.view.tool_accesses(server, user).next();
                builder.definition = offer.and_then(|offer| offer.exposed());
            }
            Some(WhySubject::Tool(server, original)) => {
                let passes = self.server_gates(server, &mut builder).await?;
                if passes {
                    let arguments = arguments.map(|given| &given.0);
                    self.tool_gates(server, &original, arguments, &mut builder)
                        .await;
                }
            }
        }
        // Causes and names quote servers, which may have echoed a secret.
        let mut explanation = builder.build(self.gateway.is_some());
        let findings = explanation.findings.iter_mut().map(|one| &mut one.says);
        for text in findings.chain([&mut explanation.verdict]) {
            *text = self.mask.apply(text);
        }
        Ok(explanation)
    }
}

impl ExplanationBuilder {
    fn pass(&mut self, gate: &str, says: impl Into<String>) {
        self.note(gate, says.into(), false);
    }

    /// Records a gate that stops the tool. `verdict` is the clause that ends the verdict if no
    /// other stop outlasts it.
    fn stop(
        &mut self,
        gate: &str,
        says: impl Into<String>,
        how: StopKind,
        verdict: impl Into<String>,
    ) {
        self.note(gate, says.into(), true);
        if self.worst.as_ref().is_none_or(|(worst, _)| how < *worst) {
            self.worst = Some((how, verdict.into()));
        }
    }

    /// Records a gate that keeps the tool out of the list.
    fn unlisted(&mut self, gate: &str, says: impl Into<String>, verdict: impl Into<String>) {
        self.stop(gate, says, StopKind::Unlisted, verdict);
    }

    fn note(&mut self, gate: &str, says: String, stops: bool) {
        let gate = gate.to_owned();
        self.findings.push(WhyStep { gate, says, stops });
    }

    fn build(self, live: bool) -> Explanation {
        let is_offered = !matches!(self.worst, Some((StopKind::Unlisted, _)));
        let how = if self.is_searched {
            "Found by search"
        } else {
            "Listed"
        };
        let alias = self.alias.map(|name| format!(" as `{name}`"));
        let listed = format!("{how}{}", alias.unwrap_or_default());
        let verdict = match &self.worst {
            Some((StopKind::Unlisted, why)) => format!("Not listed: {why}"),
            Some((_, why)) => format!("{listed}, but {why}"),
            None => format!("{listed}{}", self.passes),
        };
        let definition = self.definition.filter(|_| is_offered);
        Explanation {
            listed: is_offered && !self.is_searched,
            callable: self.worst.is_none(),
            live,
            verdict: format!("{}.", verdict.trim_end_matches('.')),
            findings: self.findings,
            definition: definition.and_then(|raw| raw.parse()),
        }
    }
}
