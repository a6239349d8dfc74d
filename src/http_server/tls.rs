//! TLS toward clients, with a certificate that is reloaded when its files change.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::config::TlsConfig;

/// How often the files are read. Their contents are compared, since renewals swap links and folders
/// and may keep modification times.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Loads the certificate and starts watching its files. The error says what is wrong with them.
pub async fn acceptor(files: &TlsConfig) -> Result<TlsAcceptor, String> {
    let pem = PemFiles::read(files).await?;
    let current = Arc::new(CurrentCertificate(Mutex::new(pem.parse(files)?)));
    let watched = Arc::downgrade(&current);
    tokio::spawn(reload_on_change(files.clone(), pem, watched));
    let mut config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(current);
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

#[derive(Debug)]
struct CurrentCertificate(Mutex<Arc<CertifiedKey>>);

impl ResolvesServerCert for CurrentCertificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

async fn reload_on_change(files: TlsConfig, first: PemFiles, current: Weak<CurrentCertificate>) {
    let mut seen = Ok(first);
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(current) = current.upgrade() else {
            return;
        };
        let read = PemFiles::read(&files).await;
        if read == seen {
            continue;
        }
        seen = read;
        let pem = seen.as_ref().map_err(String::clone);
        match pem.and_then(|pem| pem.parse(&files)) {
            Ok(certified) => {
                *current.0.lock() = certified;
                tracing::info!("the certificate was renewed");
            }
            Err(cause) => tracing::warn!(cause, "the last good certificate stays in use"),
        }
    }
}

/// The contents of the two files.
#[derive(PartialEq)]
struct PemFiles {
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl PemFiles {
    async fn read(files: &TlsConfig) -> Result<PemFiles, String> {
        Ok(PemFiles {
            cert: read(&files.cert).await?,
            key: read(&files.key).await?,
        })
    }

    /// Parses the certificate chain and the key. The PEM parser's messages are left out of the
    /// error, since they can quote a line of the key.
    fn parse(&self, files: &TlsConfig) -> Result<Arc<CertifiedKey>, String> {
        let (cert_file, key_file) = (files.cert.display(), files.key.display());
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.cert).collect();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain =
            chain.ok_or_else(|| format!("{cert_file} is not a chain of PEM certificates"))?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| format!("{key_file} has no unencrypted private key in PEM"))?;
        match CertifiedKey::from_der(chain, key, &default_provider()) {
            Ok(certified) => Ok(Arc::new(certified)),
            Err(rustls::Error::InconsistentKeys(_)) => Err(format!(
                "{key_file} is not the key of the first certificate in {cert_file}"
            )),
            Err(error) => Err(format!("{cert_file} with {key_file}: {error}")),
        }
    }
}

async fn read(path: &Path) -> Result<Vec<u8>, String> {
    let read = tokio::fs::read(path).await;
    read.map_err(|error| format!("{}: {error}", path.display()))
}

pub fn scheme(is_tls: bool) -> &'static str {
    if is_tls { "https" } else { "http" }
}
