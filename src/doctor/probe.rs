//! Tests each server, from its configuration to its tools.

use std::pin::pin;
use std::time::Duration;

use futures_util::stream::{self, Stream, StreamExt};
use itertools::Itertools;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::causes::*;
use super::errors::TestStep;
use super::report::{Finding, Report, Severity};
use super::target::{ClientPath, DoctorTarget, TargetStatus};
use super::transcript::Transcript;
use super::{alternatives, compatibility, credentials, errors, tools};
use crate::catalog::{ListKind, Listing, RawListing};
use crate::outbound::{OPTIONAL_STEP_TIMEOUT, Probe, ProbeSession, UpstreamError};
use crate::protocol::{Era, Object, meta};
use crate::sandbox::LandlockAbi;

/// How many servers are tested at a time.
const MAX_CONCURRENT_TESTS: usize = 32;
/// How long a gateway that has just started waits for a server before it lists without it.
const SLOW_START_THRESHOLD: Duration = Duration::from_secs(4);
/// How long a starting process keeps its permit, so that one that hangs does not block the others.
/// On a busy machine, a shorter time would start processes faster than they finish.
const MAX_START_PERMIT_HOLD: Duration = Duration::from_secs(15);
const SLOW_LIST_THRESHOLD: Duration = Duration::from_millis(1500);

/// Runs the tests of one `trunkline doctor` command.
pub struct Doctor {
    max_name_length: usize,
    keeps_frames: bool,
    /// Limits how many processes start at once. More would slow each other, and all be reported as
    /// slow.
    start_permits: Semaphore,
}

impl Doctor {
    pub fn new(max_name_length: usize, keeps_frames: bool) -> Doctor {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Doctor {
            max_name_length,
            keeps_frames,
            start_permits: Semaphore::new(2 * cores),
        }
    }

    /// Yields each report as it is finished, with the index of its target.
    pub fn test(&self, targets: Vec<DoctorTarget>) -> impl Stream<Item = (usize, Report)> {
        stream::iter(targets.into_iter().enumerate())
            .map(move |(index, target)| async move { (index, self.test_server(target).await) })
            .buffer_unordered(MAX_CONCURRENT_TESTS)
    }

    async fn test_server(&self, target: DoctorTarget) -> Report {
        let mut report = Report {
            server: target.label,
            ..Report::default()
        };
        if let Some(finding) = reason_not_to_start(target.status) {
            report.findings.push(finding);
            report.conclude();
            return report;
        }
        let permit = if target.context.is_process() {
            self.start_permits.acquire().await.ok()
        } else {
            None
        };
        let probe = Probe::new(target.context);
        let mut handshake = pin!(probe.handshake());

        let in_time = timeout(MAX_START_PERMIT_HOLD, &mut handshake).await;
        drop(permit);
        let outcome = match in_time {
            Ok(outcome) => outcome,
            Err(_) => handshake.await,
        };

        let mut test = ServerTest {
            doctor: self,
            probe: &probe,
            reach: target.reach,
            known_tools: target.known_tools,
            report,
        };
        match outcome {
            Ok(session) => test.check_session(&session).await,
            Err(error) => test.explain_failed_handshake(&error).await,
        }
        test.check_sandbox();
        test.finish()
    }
}

/// The finding for a server that the gateway would not start.
fn reason_not_to_start(status: TargetStatus) -> Option<Finding> {
    Some(match status {
        TargetStatus::Admitted => return None,
        TargetStatus::Disabled => DISABLED.skip("it is disabled, and was not started"),
        TargetStatus::Blocked(why) => BLOCKED.skip(format!("it was not started: {why}")),
        TargetStatus::AwaitsApproval => {
            AWAITS_APPROVAL.skip("it comes from an untrusted `include`, and was not started")
        }
        TargetStatus::Incomplete(missing) => {
            let cause = if missing.unset_variables.is_empty() {
                BAD_SETTING
            } else {
                UNSET_VARIABLE
            };
            let diagnostics = missing.errors.to_string();
            cause.failure_if_any(diagnostics.lines().map(String::from))?
        }
    })
}

/// The test of one server, and its report so far.
struct ServerTest<'a> {
    doctor: &'a Doctor,
    probe: &'a Probe,
    reach: ClientPath,
    known_tools: Vec<String>,
    report: Report,
}

impl ServerTest<'_> {
    fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.report.findings.extend(findings);
    }

    /// Reports what the sandbox denied, and what it cannot deny on this kernel.
    fn check_sandbox(&mut self) {
        let denials = self.probe.denials().into_iter();
        let denied = if (self.report.findings.iter()).any(|it| it.severity == Severity::Failure) {
            SANDBOX_DENIED.failure_if_any(denials)
        } else {
            SANDBOX_DENIED.warning_if_any(denials)
        };
        self.report.findings.splice(..0, denied);
        let is_sandboxed = self.probe.server().config.is_sandboxed();
        let abi = LandlockAbi::detect().ok().filter(|_| is_sandboxed);
        self.report.sandbox = abi.map(LandlockAbi::describe_gaps);
    }

    async fn explain_failed_handshake(&mut self, error: &UpstreamError) {
        let (probe, reach) = (self.probe, self.reach);
        let finding = match alternatives::find_working_settings(probe, error, reach).await {
            Some(finding) => finding,
            None => errors::explain(probe, error, TestStep::Handshake, reach).await,
        };
        self.add_findings([finding]);
    }

    async fn check_session(&mut self, session: &ProbeSession) {
        self.record_handshake(session);
        let context = self.probe.server();
        // What it lists without a user's credential says nothing about its users' lists.
        if context.config.auth.is_per_user() {
            return self.add_findings([credentials::per_user_credentials(context).await]);
        }
        let (discovered, is_stuck) =
            tokio::join!(self.read_lists(session), session.is_stream_stuck());
        self.add_findings(is_stuck.then(|| stuck_stream(session.revision().era())));
        let Some(discovered) = discovered else {
            return;
        };
        let listing = Listing::new(discovered);
        self.report.tools = Some(listing.tool_count());
        if !listing.capabilities().tools {
            self.add_findings(tools::undeclared(session).await);
        }
        self.add_findings(tools::missing_tools(&listing, &self.known_tools));
        let (config, max_length) = (&context.config, self.doctor.max_name_length);
        let warnings = compatibility::warnings(&listing, config, max_length, self.reach);
        self.add_findings(warnings);
    }

    fn record_handshake(&mut self, session: &ProbeSession) {
        let (took, era) = (self.probe.elapsed(), session.revision().era());
        let handshake = self.probe.recording().handshake.unwrap_or_default();
        let own_meta = handshake.object("_meta").unwrap_or_default();
        let software = match era {
            Era::Legacy => handshake.object("serverInfo"),
            Era::Modern => own_meta.object(meta::SERVER_INFO),
        };
        let quote = |text: &str| self.probe.server().masked_excerpt(text);
        let declared = handshake.object("capabilities").unwrap_or_default();
        self.report.capabilities = declared
            .iter()
            .filter(|(_, value)| value.is_object() || value.is("true"))
            .take(32)
            .map(|(name, _)| quote(&name.name()))
            .collect();
        self.report.software = software.as_ref().map(|info| {
            let parts = ["name", "version"].map(|part| info.string(part));
            quote(&parts.iter().flatten().join(" "))
        });
        self.report.transport = Some(session.transport());
        self.report.revision = Some(session.revision().as_str());
        self.report.handshake_ms = Some(took.as_millis());

        if took > SLOW_START_THRESHOLD {
            let slow = SLOW_START.warning(format!("its handshake took {took:.1?}"));
            self.add_findings([if self.probe.server().is_process() {
                slow
            } else {
                slow.with_fix("Avoid cold starts of the server, and check the network path to it.")
            }]);
        }
        if era == Era::Legacy {
            self.add_findings(MALFORMED_HANDSHAKE.warning_if_any(missing_members(&handshake)));
        }
    }

    /// Fetches all lists. Returns `None` if the gateway would mark the server as failed because of
    /// them.
    async fn read_lists(&mut self, session: &ProbeSession) -> Option<RawListing> {
        let mut discovered = RawListing {
            description: session.description().clone(),
            ..RawListing::default()
        };
        for (list, took, fetched) in session.lists().await {
            let is_tools = list == ListKind::Tools;
            let fetched = match fetched {
                Ok(fetched) => fetched,
                Err(error) if is_tools || error.breaks_link() => {
                    let finding = errors::explain(self.probe, &error, TestStep::List, self.reach);
                    self.add_findings([finding.await]);
                    return None;
                }
                Err(error) if error.sign_in.is_some() => continue,
                Err(error) => {
                    self.add_findings([LIST_FAILED.warning(error.cause)]);
                    continue;
                }
            };
            if is_tools && list.is_offered(session.description().capabilities) {
                self.report.list_ms = Some(took.as_millis());
                // Only direct clients wait for this, since the gateway lists from its cache.
                if took > SLOW_LIST_THRESHOLD && self.reach != ClientPath::ThroughGateway {
                    let slow = SLOW_LIST.warning(format!("its `tools/list` took {took:.1?}"));
                    self.add_findings([slow]);
                }
            }
            let ending = fetched.ending;
            fetched.put_in(list, &mut discovered);
            self.add_findings(tools::pagination_finding(list, ending, &discovered));
        }
        Some(discovered)
    }

    fn finish(mut self) -> Report {
        let is_noted = |finding: &Finding| finding.cause == LOGS_ON_STDOUT.name;
        if !self.report.findings.iter().any(is_noted) {
            let lines = self.probe.stray_output().into_iter();
            self.add_findings(LOGS_ON_STDOUT.warning_if_any(lines.map(errors::on_stdout)));
        }
        let (transcript, mut report) = (Transcript::of(self.probe), self.report);
        report.conclude();
        let findings = report.findings.iter_mut();
        let evidence = findings.flat_map(|one| one.evidence.iter_mut().chain([&mut one.fix]));
        for text in evidence.chain(&mut report.software) {
            *text = transcript.mask(text);
        }
        report.frames = self.doctor.keeps_frames.then(|| transcript.frames());
        report
    }
}

/// A line for each missing member of an `initialize` result that the SDKs' clients require and the
/// gateway does not.
fn missing_members(handshake: &Object) -> impl Iterator<Item = String> {
    let info = handshake.object("serverInfo").unwrap_or_default();
    let required = [
        ("capabilities", handshake.object("capabilities").is_some()),
        ("serverInfo.name", info.string("name").is_some()),
        ("serverInfo.version", info.string("version").is_some()),
    ];
    let missing = required.into_iter().filter(|(_, is_there)| !is_there);
    missing.map(|(name, _)| {
        format!("its handshake has no valid `{name}`, which the SDKs' clients require")
    })
}

fn stuck_stream(era: Era) -> Finding {
    match era {
        Era::Modern => BUFFERED_STREAM.failure(format!(
            "requests are answered, but the first event of `subscriptions/listen` did not come within {OPTIONAL_STEP_TIMEOUT:?}, \
             so progress, input requests and tool changes are delayed too"
        )),
        // A legacy server need not send a first event, and may hold back the headers until it does.
        Era::Legacy => BUFFERED_STREAM.warning(format!(
            "requests are answered, but the headers of its GET stream did not arrive within {OPTIONAL_STEP_TIMEOUT:?}"
        )),
    }
}
