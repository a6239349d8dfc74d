//! Telling public addresses from private ones, to keep requests for untrusted URLs out of this
//! host's networks.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use url::{Host, Position, Url};

const MAX_ADDRESSES: usize = 4;

/// IANA's special-purpose ranges that are not globally reachable, multicast, and the address at
/// which Azure's hosts reach their platform.
const PRIVATE_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

/// Resolves a name with the system's resolver.
pub async fn resolve(name: String) -> Vec<IpAddr> {
    let found = tokio::net::lookup_host((name, 0)).await;
    found.into_iter().flatten().map(|one| one.ip()).collect()
}

/// The addresses of a URL's host, all public unless `may_be_private`. Connect to these and not to
/// the name, since DNS may answer differently the next time.
pub async fn addresses<F: Future<Output = Vec<IpAddr>>>(
    url: &Url,
    may_be_private: bool,
    resolve: impl FnOnce(String) -> F,
) -> Result<Vec<SocketAddr>, &'static str> {
    let found = look_up(url, resolve).await;
    // Use one message for both cases, so that strangers cannot learn which private names exist.
    if found.is_empty() || !(may_be_private || found.iter().all(|found| is_public(found.ip()))) {
        return Err("its host has no address, or one that is not public");
    }
    Ok(found.into_iter().take(MAX_ADDRESSES).collect())
}

/// Every address of a URL's host, public or not.
pub async fn look_up<F: Future<Output = Vec<IpAddr>>>(
    url: &Url,
    resolve: impl FnOnce(String) -> F,
) -> Vec<SocketAddr> {
    let found = match url.host() {
        Some(Host::Domain(name)) => resolve(name.to_owned()).await,
        Some(Host::Ipv4(address)) => vec![address.into()],
        Some(Host::Ipv6(address)) => vec![address.into()],
        None => Vec::new(),
    };
    let port = url.port_or_known_default().unwrap_or_default();
    found.into_iter().map(|ip| (ip, port).into()).collect()
}

/// Whether a URL's host is one of `hosts`, each of which may have a port.
pub fn matches_host(url: &Url, hosts: &[String]) -> bool {
    let name = &url[Position::BeforeHost..Position::AfterHost];
    let port = url.port_or_known_default();
    let with_port = port.map(|port| format!("{name}:{port}"));
    hosts.iter().any(|host| host == name) || with_port.is_some_and(|host| hosts.contains(&host))
}

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !PRIVATE_V4.iter().any(|&(range, bits)| {
            (address.to_bits() ^ u32::from_be_bytes(range)) >> (32 - bits) == 0
        }),
        IpAddr::V6(address) => match address.segments() {
            // NAT64, by which a host with only IPv6 reaches the rest.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
            }
            // Teredo and other protocols, documentation, and 6to4.
            [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::net::HttpClient;

    /// Runs only the check: no resolver is asked, and nothing connects.
    async fn is_admitted(host: &str, answers: &[&str]) -> bool {
        let url = Url::parse(&format!("https://{host}/client.json")).unwrap();
        let resolver = async |_| answers.iter().map(|text| text.parse().unwrap()).collect();
        addresses(&url, false, resolver).await.is_ok()
    }

    #[tokio::test]
    async fn a_name_with_any_private_address_is_refused() {
        let public = [
            "11.0.0.1",
            "172.32.0.1",
            "100.128.0.1",
            "2a00::1",
            "64:ff9b::b00:1",
        ];
        assert!(is_admitted("app.example", &public).await);
        assert!(!is_admitted("app.example", &[]).await);
        let private = "0.0.0.0 10.1.2.3 100.127.0.1 127.9.9.9 169.254.0.1 172.31.0.1 192.168.0.1 198.19.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1 \
            fc00::1 fe80::1 ff02::1";
        for address in private.split_whitespace() {
            assert!(
                !is_admitted("app.example", &[public[0], address]).await,
                "{address}"
            );
        }
    }

    #[tokio::test]
    async fn an_address_is_checked_however_it_is_spelled() {
        for host in ["127.1", "0x7f000001", "2130706433", "[::ffff:7f00:1]"] {
            assert!(!is_admitted(host, &["11.0.0.1"]).await, "{host}");
        }
    }

    #[tokio::test]
    async fn the_request_goes_to_the_address_that_was_checked() {
        let checked = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = checked.local_addr().unwrap().port();
        // No real resolver knows this name, so the request can only reach the stub's address.
        let url = Url::parse(&format!("http://app.invalid:{port}/client.json")).unwrap();
        let resolver = async |_| vec![checked.local_addr().unwrap().ip()];
        let found = addresses(&url, true, resolver).await.unwrap();
        let client = HttpClient::at(&found, &url, Default::default(), &[]).unwrap();
        tokio::spawn(async move {
            let (mut socket, _) = checked.accept().await.unwrap();
            let mut head = [0; 512];
            let length = socket.read(&mut head).await.unwrap();
            assert!(String::from_utf8_lossy(&head[..length]).contains("host: app.invalid:"));
            socket
                .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                .await
                .unwrap();
        });
        let sent = client.send(
            http::Method::GET,
            Default::default(),
            0,
            Duration::from_secs(30),
        );
        assert_eq!(sent.await.unwrap().status(), 204);
    }
}
