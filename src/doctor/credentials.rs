//! Explains authentication problems: missing or refused credentials, and per-user sign-in.

use http::header::WWW_AUTHENTICATE;

use super::causes::{CREDENTIALS_REFUSED, SIGN_IN_NEEDED};
use super::report::Finding;
use super::target::ClientPath;
use super::transcript::Transcript;
use crate::config::ServerAuth;
use crate::outbound::{ServerContext, UpstreamError};

const NO_FIX_NEEDED: &str = "Nothing to fix. Each user connects their account at /account, and `trunkline why TOOL --user USER` shows whether they have.";

/// Explains an HTTP 401. It is not a failure if each user is meant to sign in, and can.
pub async fn explain(
    context: &ServerContext,
    transcript: &Transcript<'_>,
    error: &UpstreamError,
    reach: ClientPath,
) -> Finding {
    let finding = match &context.config.auth {
        _ if error.sign_in.is_some() => SIGN_IN_NEEDED.skip(&error.cause).with_fix(NO_FIX_NEEDED),
        ServerAuth::TokenExchange(_) | ServerAuth::UserToken(_) => {
            per_user_credentials(context).await
        }
        ServerAuth::Oauth(_) => without_issuer(&error.cause),
        _ if transcript.has_sent_credentials() => {
            let refused = CREDENTIALS_REFUSED.failure(&error.cause);
            return refused.and(challenge(transcript));
        }
        _ => SIGN_IN_NEEDED.failure(&error.cause),
    };
    let finding = finding.and(challenge(transcript));
    match reach {
        ClientPath::ThroughGateway => finding,
        ClientPath::Direct { is_key_withheld: true } => {
            finding.with_fix("TRUNKLINE_KEY was not sent to this host. To send it, add --send-key.")
        }
        ClientPath::Direct { .. } => {
            finding.with_fix("To test further, put a key or an access token for it in TRUNKLINE_KEY, and add --send-key.")
        }
    }
}

/// The finding for a server at which each user has their own credential, which the doctor never
/// uses.
pub async fn per_user_credentials(context: &ServerContext) -> Finding {
    let how = match &context.config.auth {
        ServerAuth::UserToken(_) => "each user enters a token for it".to_owned(),
        ServerAuth::TokenExchange(_) => {
            let exchanged = "each user's sign-in is exchanged for its token";
            match context.credentials.find_issuer().await {
                Ok(issuer) => format!("{exchanged}, and it names the issuer {issuer}"),
                Err(_) => exchanged.to_owned(),
            }
        }
        _ => match context.credentials.find_issuer().await {
            Ok(issuer) => format!("each user signs in to it, at {issuer}"),
            Err(why) => {
                let why = context.masked_excerpt(&why);
                return without_issuer(&format!("nobody can sign in to it, since {why}"));
            }
        },
    };
    SIGN_IN_NEEDED.skip(how).with_fix(NO_FIX_NEEDED)
}

fn without_issuer(evidence: &str) -> Finding {
    let fix = "Set `issuer` under `oauth`, or have the server's metadata name one that works.";
    SIGN_IN_NEEDED.failure(evidence).with_fix(fix)
}

pub fn challenge(transcript: &Transcript) -> Option<String> {
    let challenge = transcript.last_header(WWW_AUTHENTICATE)?;
    Some(format!("WWW-Authenticate: {challenge}"))
}
