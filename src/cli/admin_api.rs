//! The options and helpers of the commands that use a running gateway's admin API.

use bytes::Bytes;
use http::StatusCode;
use serde_json::Value;
use url::Url;

use super::terminal::{Cell, Tone, safe};
use super::{CliError, ConfigArgs, failure};
use crate::admin::{AdminClient, AdminClientError, AdminRequest, data_dir_in_use};
use crate::config::{self, Sources};

pub const AUTH_HELP: &str = "Authenticates with the key or token in TRUNKLINE_KEY, or else with the admin token in the data folder.";

#[derive(clap::Args)]
pub struct AdminArgs {
    #[command(flatten)]
    files: ConfigArgs,
    /// The admin listener of a gateway that runs elsewhere
    #[arg(long, value_name = "URL")]
    pub admin: Option<Url>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The options that choose whose view to show.
#[derive(clap::Args)]
pub struct ViewerArgs {
    /// Show this user's view; their groups come from their key or latest token
    #[arg(long)]
    pub user: Option<String>,
    /// Add a group to the user's; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    pub groups: Vec<String>,
    /// Use this profile, as served at /mcp/NAME
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
}

impl AdminArgs {
    pub(super) fn sources(&self) -> Sources {
        self.files.clone().or_default()
    }

    pub(super) fn request(&self, request: AdminRequest) -> Result<Value, CliError> {
        json(&self.send(request)??)
    }

    /// Like `request`, but returns `None` if no gateway is running and neither `--admin` nor a key
    /// was given.
    pub(super) fn request_if_running(
        &self,
        request: AdminRequest,
    ) -> Result<Option<Value>, CliError> {
        let needs_gateway = self.admin.is_some() || super::key_from_environment().is_some();
        match self.send(request)? {
            Ok(response) => json(&response).map(Some),
            Err(AdminClientError::Unreachable(_)) if !needs_gateway => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) fn send(
        &self,
        request: AdminRequest,
    ) -> Result<Result<Bytes, AdminClientError>, CliError> {
        let (sources, key) = (self.sources(), super::key_from_environment());
        if let (Some(url), Some(key)) = (&self.admin, &key) {
            let gateway = AdminClient::at(url.clone(), key).map_err(CliError::Failed)?;
            return Ok(super::block_on(gateway.send(request))?);
        }
        let data_dir = config::data_dir(&sources, data_dir_in_use(&sources))?;
        match AdminClient::find(self.admin.clone(), key, &data_dir).map_err(CliError::Failed)? {
            Some(gateway) => Ok(super::block_on(gateway.send(request))?),
            None => Ok(Err(AdminClientError::Unreachable(format!(
                "no gateway is running in the data folder {}; start `trunkline serve`, name its configuration with -c, or give --admin",
                data_dir.display()
            )))),
        }
    }
}

impl From<AdminClientError> for CliError {
    fn from(error: AdminClientError) -> CliError {
        use AdminClientError::{Refused, Unreachable};
        let has_key = super::key_from_environment().is_some();
        match error {
            Refused(StatusCode::BAD_REQUEST, cause) => CliError::Usage(safe(&cause)),
            Refused(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, cause) if has_key => {
                CliError::Failed(format!("{} (as the user of TRUNKLINE_KEY)", safe(&cause)))
            }
            Refused(_, cause) | Unreachable(cause) => CliError::Failed(safe(&cause)),
        }
    }
}

pub fn json<T: serde::de::DeserializeOwned>(response: &[u8]) -> Result<T, CliError> {
    let message = "the gateway's response cannot be read; is it the same version as this command?";
    serde_json::from_slice(response).or_else(|_| failure(message))
}

/// A JSON value as text: a string without its quotes, and null as nothing.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

pub fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or(0) as usize
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A server's state or a tool's access, as a coloured table cell.
pub fn state_cell(value: &Value) -> Cell {
    let tone = match value.as_str() {
        Some("connected" | "allowed") => Tone::Good,
        Some("failed" | "withheld" | "denied") => Tone::Bad,
        Some("disabled" | "hidden") => Tone::Faint,
        _ => Tone::Warning,
    };
    Cell::toned(tone, text(value))
}
