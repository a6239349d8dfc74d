//! Every cause that a finding can have: its layer, its name, and its usual fix.

use super::report::{Finding, Layer, Severity};

/// A kind of problem that the doctor can report.
pub struct Cause {
    pub layer: Layer,
    pub name: &'static str,
    pub fix: &'static str,
}

impl Cause {
    pub fn failure(&self, evidence: impl Into<String>) -> Finding {
        self.finding(Severity::Failure, evidence.into())
    }

    pub fn warning(&self, evidence: impl Into<String>) -> Finding {
        self.finding(Severity::Warning, evidence.into())
    }

    pub fn skip(&self, evidence: impl Into<String>) -> Finding {
        self.finding(Severity::Skip, evidence.into())
    }

    /// A failure with these lines of evidence, or `None` if there are none.
    pub fn failure_if_any(&self, mut lines: impl Iterator<Item = String>) -> Option<Finding> {
        Some(self.failure(lines.next()?).and(lines))
    }

    /// Like `failure_if_any`, for a warning.
    pub fn warning_if_any(&self, mut lines: impl Iterator<Item = String>) -> Option<Finding> {
        Some(self.warning(lines.next()?).and(lines))
    }

    fn finding(&self, severity: Severity, evidence: String) -> Finding {
        Finding {
            severity,
            layer: self.layer,
            cause: self.name,
            evidence: vec![evidence],
            fix: self.fix.to_owned(),
        }
    }
}

macro_rules! causes {
    ($($layer:ident { $($constant:ident $name:literal $fix:literal;)* })*) => {
        $($(pub const $constant: Cause = Cause { layer: Layer::$layer, name: $name, fix: $fix };)*)*

        #[cfg(test)]
        const ALL: &[Cause] = &[$($($constant),*),*];
    };
}

causes! {
    Integration {
        DISABLED "disabled" "Remove `disabled` from the server's configuration.";
        BLOCKED "blocked" "Change `serverPolicy` to allow the server, or change the server's configuration.";
        AWAITS_APPROVAL "awaits-approval"
            "Review the server with `trunkline approve`, and approve it if you trust it.";
        UNSET_VARIABLE "unset-variable"
            "Set the variable where the gateway runs, or give a default as in `${NAME:-default}`.";
        BAD_SETTING "bad-setting" "Correct the file or variable named above.";
        COMMAND_NOT_FOUND "command-not-found"
            "Install the program, or set `command` to its full path. A service's PATH is often shorter than your shell's.";
        COMMAND_NOT_EXECUTABLE "command-not-executable"
            "Make the file executable, or put its interpreter in `command` and the script in `args`.";
        WRONG_FOLDER "wrong-folder"
            "Create the folder, or correct `cwd`. A relative path is resolved from the configuration file's folder.";
        NO_SANDBOX "no-sandbox" "Correct what is named above, or set `sandbox: false` to run the server unconfined.";
        SANDBOX_DENIED "sandbox-denied" "If the server needs this, add the line above to its entry.";
        INSTALL_FAILED "install-failed"
            "Check the package's name and version, and the npm or uv configuration of the account that runs the gateway.";
        EXITED "exited"
            "Check the server's stderr for the error. Servers start with a clean environment, so list the variables that it needs in `env` or `inheritEnv`.";
        START_TIMEOUT "start-timeout"
            "Check that the server uses the stdio transport and is not waiting at a prompt. If it is just slow, raise `startupTimeout`.";
        SLOW_START "slow-start"
            "Install the server instead of downloading it at each start. Each user's first call waits this long; if the server keeps no state, `isolation: shared` avoids the wait.";
    }
    Transport {
        DNS "dns" "Check the host's spelling, and that this machine's DNS or VPN can resolve it.";
        CONNECTION_REFUSED "connection-refused"
            "Start the server, or correct the port. In a container, localhost is the container itself.";
        UNREACHABLE "unreachable" "Check the firewall and the route, and whether HTTPS_PROXY should be set.";
        PROXY "proxy" "Check HTTPS_PROXY, HTTP_PROXY and ALL_PROXY, or add the host to NO_PROXY.";
        TLS_UNTRUSTED "tls-untrusted"
            "Put the CA certificate in `caFile` or SSL_CERT_FILE, or have the server send its full certificate chain.";
        TLS_WRONG_NAME "tls-wrong-name" "Use a host name that the certificate covers, or get a certificate for this name.";
        TLS_EXPIRED "tls-expired" "Renew the certificate, or correct this machine's clock.";
        NOT_TLS "not-tls" "This port does not use TLS. Correct the port, or the URL's scheme.";
        TLS "tls" "The server must support TLS 1.2 or 1.3, must not use a CA certificate as its own, and must not require a client certificate.";
        LOGS_ON_STDOUT "logs-on-stdout"
            "Make the server log to stderr. Stdout is only for JSON-RPC messages, one per line.";
        WRONG_TRANSPORT "wrong-transport" "Set `type` to the transport that the server uses.";
        WRONG_PATH "wrong-path"
            "Correct the URL's path. Most MCP endpoints end in /mcp or /sse, and `trunkline doctor URL` tries both.";
        REDIRECT "redirect"
            "Use the URL that it redirects to, if you trust it. A redirect to a login page means that credentials are missing.";
        BUFFERED_STREAM "buffered-stream"
            "Turn off buffering and compression of text/event-stream in every proxy in front of the server (nginx: `proxy_buffering off`).";
        SIGN_IN_NEEDED "sign-in-needed" "Configure `auth` for the server, or put a key in its `headers`.";
        CREDENTIALS_REFUSED "credentials-refused"
            "The key or token is wrong, has expired, or is meant for another server. Replace it.";
        NO_TOKEN "no-token"
            "Check that the client id, secret and `scopes` under `clientCredentials` match what the issuer has registered.";
        FORBIDDEN "forbidden"
            "Add the missing scope to the credential, or have the server allow this host name and address.";
        SESSION_LOST "session-lost"
            "The server did not recognise the session that it had just created. Route each session to one replica, and make sure that proxies forward Mcp-Session-Id.";
        BAD_GATEWAY "bad-gateway" "A proxy answered, but the server behind it did not. Check the proxy's upstream.";
        HTTP_ERROR "http-error" "Look for this request in the server's log.";
        CONNECTION_BROKE "connection-broke"
            "Check the server's log, and whether this port requires `https`.";
        NO_ANSWER "no-answer"
            "Check whether the request reaches the server, and whether a proxy is buffering the response.";
    }
    Protocol {
        NO_COMMON_REVISION "no-common-revision"
            "Use a version of the server that supports an MCP revision from 2024-11-05 to 2026-07-28.";
        HANDSHAKE_REFUSED "handshake-refused" "Fix the error that the server reports. `--frames` shows the request.";
        MALFORMED_HANDSHAKE "malformed-handshake"
            "Update the server, or report this to its maintainers. `--frames` shows its response.";
        NO_TOOLS_CAPABILITY "no-tools-capability"
            "Have the server declare `capabilities.tools`. Without that, clients do not ask for its tools.";
    }
    Tools {
        LIST_FAILED "list-failed" "Fix the error that the server reports. `--frames` shows its response.";
        SLOW_LIST "slow-list" "Have the server cache its tool list. Codex starts without a server's tools if listing them takes over 1.5 s.";
        EMPTY_LIST "empty-list"
            "Check the flags, variables and scopes that control which tools the server offers.";
        TOOLS_MISSING "tools-missing"
            "Check whether its token has lost a scope, or an update or flag has removed them. If that is intended, this finding goes away once the gateway has listed the server again.";
        CURSOR_LOOP "cursor-loop"
            "The server must leave out `nextCursor` on its last page. Until then, later pages may be lost.";
        INVALID_DEFINITION "invalid-definition"
            "Fix these definitions in the server. The gateway leaves them out, because one invalid tool makes some clients drop all tools.";
        REJECTED_NAME "rejected-name" "Use `rename` to give each tool a short name of letters, digits, `_` and `-`.";
        REJECTED_SCHEMA "rejected-schema"
            "Fix these schemas in the server, or `hide` the tools from the users of those clients.";
        TOO_MANY_TOOLS "too-many-tools" "Give such clients a profile with fewer tools, or with `tools: search`.";
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_every_cause() {
        let manual = include_str!("../../docs/troubleshooting.md");
        for cause in super::ALL {
            assert!(
                manual.contains(&format!("`{}`", cause.name)),
                "{}",
                cause.name
            );
        }
    }
}
