//! Explaining and classifying the errors of opening a connection.

use std::error::Error;
use std::io;

use itertools::Itertools;
use rustls::CertificateError;

/// An error and its sources in one line, since the outermost alone often says only "client error".
pub fn explain(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .map(ToString::to_string)
        .filter(|part| !part.starts_with("client error"))
        .dedup()
        .join(": ")
}

/// Why a connection could not be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectErrorKind {
    Dns,
    Refused,
    Proxy,
    UnknownIssuer,
    WrongName,
    OutOfDate,
    /// What answered the TLS handshake does not speak TLS.
    NotTls,
    OtherTls,
    Other,
}

/// Marks a failure of DNS or of the proxy, whose libraries' errors cannot be told from others by
/// type.
#[derive(Debug, thiserror::Error)]
pub enum ConnectStepError {
    #[error(transparent)]
    Lookup(io::Error),
    #[error("the proxy failed: {0}")]
    Proxy(String),
}

impl ConnectErrorKind {
    pub fn of(error: &(dyn Error + 'static)) -> ConnectErrorKind {
        let mut chain = std::iter::successors(Some(error), |error| inner(*error));
        chain.find_map(classify).unwrap_or(ConnectErrorKind::Other)
    }
}

/// The next error in a chain. The `source` of an I/O error would skip the error that it wraps.
fn inner<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}

fn classify(error: &(dyn Error + 'static)) -> Option<ConnectErrorKind> {
    if let Some(step) = error.downcast_ref() {
        return Some(match step {
            ConnectStepError::Lookup(_) => ConnectErrorKind::Dns,
            ConnectStepError::Proxy(_) => ConnectErrorKind::Proxy,
        });
    } else if let Some(error) = error.downcast_ref::<io::Error>() {
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        return is_refused.then_some(ConnectErrorKind::Refused);
    }
    Some(match error.downcast_ref()? {
        rustls::Error::InvalidCertificate(reason) => match reason {
            CertificateError::UnknownIssuer => ConnectErrorKind::UnknownIssuer,
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                ConnectErrorKind::WrongName
            }
            CertificateError::Expired
            | CertificateError::ExpiredContext { .. }
            | CertificateError::NotValidYet
            | CertificateError::NotValidYetContext { .. } => ConnectErrorKind::OutOfDate,
            _ => ConnectErrorKind::OtherTls,
        },
        rustls::Error::InvalidMessage(_) => ConnectErrorKind::NotTls,
        _ => ConnectErrorKind::OtherTls,
    })
}
