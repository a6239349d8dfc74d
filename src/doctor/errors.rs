//! Maps an upstream error to the layer and cause of a finding.

use http::StatusCode;
use http::header::LOCATION;

use super::causes::*;
use super::credentials;
use super::report::Finding;
use super::target::ClientPath;
use super::transcript::Transcript;
use crate::config::TransportConfig;
use crate::net::ConnectErrorKind;
use crate::outbound::{Probe, Symptom, UpstreamError, UpstreamErrorKind};

/// The step of the test at which an error occurred.
#[derive(Clone, Copy, PartialEq)]
pub enum TestStep {
    Handshake,
    List,
}

pub async fn explain(
    probe: &Probe,
    error: &UpstreamError,
    step: TestStep,
    reach: ClientPath,
) -> Finding {
    let (transcript, is_process) = (Transcript::of(probe), probe.server().is_process());
    let failure = |cause: Cause| cause.failure(&error.cause);
    let with_stderr = |cause: Cause| {
        let (what, lines) = probe.split_stderr(error);
        let lines = lines.iter().map(|line| format!("| {line}"));
        cause.failure(what).and(lines)
    };
    let is_listing = step == TestStep::List;
    // Such a process is given its user's token as it starts.
    if is_process && probe.server().config.auth.is_per_user() && error.symptom.is_none() {
        let finding = credentials::per_user_credentials(probe.server()).await;
        return finding.and([format!("without a token, {}", error.cause)]);
    }
    let is_forbidden = transcript.has_status(StatusCode::FORBIDDEN);
    if let Some(symptom) = error.symptom {
        return match symptom {
            Symptom::NoCommand => failure(COMMAND_NOT_FOUND).and(command_hint(probe)),
            Symptom::NoFolder => failure(WRONG_FOLDER),
            Symptom::NotStartable => failure(COMMAND_NOT_EXECUTABLE),
            Symptom::NoSandbox => failure(NO_SANDBOX),
            Symptom::NotInstalled => failure(INSTALL_FAILED),
            Symptom::Blocked(kind) => failure(connect_cause(kind)),
            Symptom::Redirect => {
                let target = transcript.last_header(LOCATION);
                failure(REDIRECT).and(target.map(|to| format!("Location: {to}")))
            }
            // An error with the request's id may still come with the status of a refused credential.
            Symptom::NoToken | Symptom::RefusedHandshake if is_forbidden => failure(FORBIDDEN),
            Symptom::NoToken => failure(NO_TOKEN),
            Symptom::SilentStream => failure(BUFFERED_STREAM),
            Symptom::BadList => failure(LIST_FAILED),
            Symptom::UnreadableAnswer | Symptom::NotThisTransport if is_listing => {
                failure(LIST_FAILED)
            }
            Symptom::UnreadableAnswer if is_process || transcript.has_json_rpc() => {
                failure(MALFORMED_HANDSHAKE)
            }
            Symptom::UnreadableAnswer | Symptom::NotThisTransport => failure(WRONG_PATH),
            Symptom::MalformedHandshake => failure(MALFORMED_HANDSHAKE),
            Symptom::NoCommonRevision => failure(NO_COMMON_REVISION),
            Symptom::RefusedHandshake => failure(HANDSHAKE_REFUSED),
        };
    }
    match error.kind {
        UpstreamErrorKind::Unauthorized => credentials::explain(probe.server(), &transcript, error, reach).await,
        UpstreamErrorKind::Status(StatusCode::FORBIDDEN) => failure(FORBIDDEN).and(credentials::challenge(&transcript)),
        UpstreamErrorKind::Status(StatusCode::PROXY_AUTHENTICATION_REQUIRED) => failure(PROXY),
        UpstreamErrorKind::Closed if probe.server().config.is_sandboxed() => with_stderr(EXITED).with_fix(format!(
            "{} It ran in the sandbox, where it has its own working folder unless it has a `cwd`; try `sandbox: false` to see whether that is the cause.",
            EXITED.fix
        )),
        UpstreamErrorKind::Closed if is_process => with_stderr(EXITED),
        UpstreamErrorKind::TimedOut if is_listing => failure(LIST_FAILED),
        UpstreamErrorKind::TimedOut if is_process => match probe.stray_output() {
            lines if lines.is_empty() => with_stderr(START_TIMEOUT),
            lines => LOGS_ON_STDOUT
                .failure("it never responded, and wrote text that is not JSON-RPC to stdout")
                .and(lines.into_iter().map(on_stdout))
                .with_fix(format!("{} If it is listening on a port, pass its flag for stdio, or configure it with `url`.", LOGS_ON_STDOUT.fix)),
        },
        _ if transcript.awaits_first_event() => failure(BUFFERED_STREAM).and(["the GET for its event stream got no event".into()]),
        UpstreamErrorKind::TimedOut => failure(NO_ANSWER),
        UpstreamErrorKind::Expired if transcript.completed_handshake() => failure(SESSION_LOST),
        UpstreamErrorKind::Expired => failure(WRONG_PATH),
        UpstreamErrorKind::Status(status) => failure(match status.as_u16() {
            404 | 405 | 410 if !transcript.completed_handshake() => WRONG_PATH,
            502..=504 => BAD_GATEWAY,
            _ => HTTP_ERROR,
        }),
        UpstreamErrorKind::Changed => failure(NO_COMMON_REVISION),
        _ if !is_process => failure(CONNECTION_BROKE),
        _ if is_listing => failure(LIST_FAILED),
        _ => failure(HANDSHAKE_REFUSED),
    }
}

pub fn on_stdout(line: String) -> String {
    format!("on stdout: {line}")
}

fn connect_cause(kind: ConnectErrorKind) -> Cause {
    match kind {
        ConnectErrorKind::Dns => DNS,
        ConnectErrorKind::Refused => CONNECTION_REFUSED,
        ConnectErrorKind::Proxy => PROXY,
        ConnectErrorKind::UnknownIssuer => TLS_UNTRUSTED,
        ConnectErrorKind::WrongName => TLS_WRONG_NAME,
        ConnectErrorKind::OutOfDate => TLS_EXPIRED,
        ConnectErrorKind::NotTls => NOT_TLS,
        ConnectErrorKind::OtherTls => TLS,
        ConnectErrorKind::Other => UNREACHABLE,
    }
}

fn command_hint(probe: &Probe) -> Option<String> {
    let TransportConfig::Process(process) = &probe.server().config.transport else {
        return None;
    };
    let (command, path) = (&process.command, std::path::Path::new(&process.command));
    Some(if path.is_absolute() && path.is_file() {
        "the file exists, so either the interpreter in its #! line is missing or that line ends in CRLF".into()
    } else if command.contains(' ') {
        "`command` must be only the program; its arguments go in `args`".into()
    } else if command.contains('/') {
        return None;
    } else if process.env.iter().any(|(name, _)| name == "PATH") {
        "it was looked for in the PATH of its `env`".into()
    } else {
        format!("PATH is {}", std::env::var("PATH").ok()?)
    })
}
