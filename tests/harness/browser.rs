//! As much of a browser as the gateway's pages need: cookies, and forms posted from the same site.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::*;

#[derive(Clone)]
pub struct Browser {
    pub address: SocketAddr,
    /// The gateway's `publicUrl`, whose path a proxy would take off.
    pub base: String,
    pub cookies: BTreeMap<String, String>,
}

impl Browser {
    /// `url` is a path of the gateway, or a whole URL of it. No redirect is followed.
    pub async fn get(&mut self, url: &str) -> Message {
        self.send(self.request("GET", url)).await
    }

    pub async fn post(&mut self, url: &str, form: Value) -> Message {
        self.send(self.form(url, form).header("sec-fetch-site", "same-origin"))
            .await
    }

    /// A form that does not say where it comes from.
    pub fn form(&self, url: &str, form: Value) -> HttpRequest {
        let request = self
            .request("POST", url)
            .header("content-type", "application/x-www-form-urlencoded");
        request.body(serde_urlencoded::to_string(form).unwrap())
    }

    fn request(&self, method: &'static str, url: &str) -> HttpRequest {
        let cookies: Vec<_> = self
            .cookies
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let path = url.strip_prefix(&self.base).unwrap_or(url);
        assert!(path.starts_with('/'), "{url} is not the gateway's");
        HttpRequest::new(method, self.address, path).header("cookie", &cookies.join("; "))
    }

    async fn send(&mut self, request: HttpRequest) -> Message {
        let answer = request.answer().await;
        for header in answer.headers.get_all("set-cookie") {
            let cookie = cookie::Cookie::parse(header.to_str().unwrap()).unwrap();
            match cookie.value() {
                "" => self.cookies.remove(cookie.name()),
                value => self.cookies.insert(cookie.name().into(), value.into()),
            };
        }
        answer
    }
}

impl Message {
    /// Where a redirect leads.
    pub fn location(&self) -> &str {
        self.header("location")
            .unwrap_or_else(|| panic!("no redirect, but {}: {}", self.status, self.raw))
    }
}
