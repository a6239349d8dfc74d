//! `trunkline approve`.

use std::io::{Write, stdout};
use std::path::Path;

use http::Method;
use serde_json::{Value, json};
use url::Url;

use super::{Error, Files};
use crate::admin::Remote;
use crate::app;
use crate::approvals::{Approval, Approvals, Approver, Kind};
use crate::config::{self, Config};
use crate::protocol::canonical::visible;

/// List what waits for approval, or approve one call, server or tool
#[derive(clap::Args)]
#[command(
    after_help = "You act as the user whose key or token is in TRUNKLINE_KEY, or else as the operator of the data folder."
)]
pub struct Approve {
    /// What to approve; without it, all that waits is listed
    id: Option<String>,
    #[command(flatten)]
    files: Files,
    /// Decline the call instead
    #[arg(long, requires = "id")]
    decline: bool,
    /// The admin listener of a gateway that runs elsewhere
    #[arg(long, value_name = "URL")]
    admin: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Approve {
    pub(super) fn run(mut self) -> Result<(), Error> {
        let sources = std::mem::take(&mut self.files).or_default();
        let failed = |why: String| Error::Failed(visible(&why));
        let answer = match super::block_on(self.ask_gateway(&config::data_dir(&sources)))?
            .map_err(failed)?
        {
            Some(answer) => answer,
            None => super::block_on(self.in_store(&config::load(&sources)?))?
                .map_err(|error| failed(error.to_string()))?,
        };
        if self.json {
            return Ok(writeln!(stdout(), "{answer}")?);
        }
        let unreadable = |_| Error::Failed("the gateway's answer is not an approval".into());
        if self.id.is_some() {
            let settled = serde_json::from_value(answer).map_err(unreadable)?;
            return Ok(writeln!(
                stdout(),
                "{} {}",
                if self.decline { "Declined" } else { "Approved" },
                describe(&settled)
            )?);
        }
        let waiting: Vec<Approval> =
            serde_json::from_value(answer["approvals"].clone()).map_err(unreadable)?;
        for approval in &waiting {
            writeln!(stdout(), "{}", describe(approval))?;
        }
        let last = if waiting.is_empty() {
            "Nothing is waiting."
        } else {
            "Approve one with `trunkline approve ID`."
        };
        Ok(writeln!(stdout(), "{last}")?)
    }

    /// `None` if there is no gateway to ask, and the store will do.
    async fn ask_gateway(&self, data_dir: &Path) -> Result<Option<Value>, String> {
        let key = super::key_from_environment();
        let needs_gateway = key.is_some() || self.admin.is_some();
        let (method, path) = match &self.id {
            Some(id) => (
                Method::POST,
                vec![
                    "approvals",
                    id,
                    if self.decline { "decline" } else { "approve" },
                ],
            ),
            None => (Method::GET, vec!["approvals"]),
        };
        let unreached = match Remote::find(self.admin.clone(), key, data_dir)? {
            Some(gateway) => match gateway.send(method, &path).await {
                Ok(answer) => return answer.map(Some),
                Err(cause) => cause,
            },
            None => "no gateway is running in the data folder to check TRUNKLINE_KEY; give --admin, or unset it".into(),
        };
        if needs_gateway {
            Err(unreached)
        } else {
            Ok(None)
        }
    }

    /// A gateway on stdio has no listener, and a server can be approved before any gateway runs.
    async fn in_store(&self, config: &Config) -> Result<Value, Box<dyn std::error::Error>> {
        let approvals = Approvals(app::open_store(config)?);
        if let Some(id) = &self.id {
            return Ok(json!(
                approvals
                    .settle(id, Approver::Operator, !self.decline)
                    .await?
            ));
        }
        for (key, request) in config.servers.iter().filter_map(Approval::of_server) {
            approvals.file(&key, &request).await?;
        }
        Ok(json!({"approvals": approvals.waiting(Approver::Operator).await?}))
    }
}

fn describe(approval: &Approval) -> String {
    let Approval {
        id,
        server,
        name,
        user,
        ..
    } = approval;
    let (name, user) = (
        name.as_deref().unwrap_or_default(),
        user.as_deref().unwrap_or_default(),
    );
    let mut heading = match approval.kind {
        Kind::Call => format!("{id}  a call of `{name}` on `{server}` by {user}"),
        Kind::Server => format!("{id}  the server `{server}`"),
        Kind::Tool => format!("{id}  the tool `{name}` of `{server}`"),
    };
    heading.extend(
        approval
            .approvers
            .iter()
            .map(|groups| format!(", for an approver of {}", groups.join(" or "))),
    );
    approval
        .detail
        .lines()
        .fold(visible(&heading) + "\n", |all, line| {
            all + "    " + &visible(line) + "\n"
        })
}
