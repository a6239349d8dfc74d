//! Which changes to an entry let the old version of a server go on.

use super::*;

/// Whether the change from the first to the second choice of each `«old|new»` revokes access.
fn revokes(change: &str) -> bool {
    let choices = regex::Regex::new("«(.*?)[|](.*?)»").unwrap();
    let [old, new] = ["$1", "$2"].map(|choice| {
        let settings = choices.replace_all(change, choice);
        // Each load has another temporary folder, which is the default `cwd`.
        let cwd = if change.contains("url:") {
            ""
        } else {
            "cwd: /, "
        };
        server(&format!("{cwd}{settings}")).load().0.unwrap()
    });
    old.revokes_access(&old.servers[0], &new.servers[0])
}

#[test]
fn another_version_command_package_or_host_is_harmless() {
    for change in [
        "command: npx, args: [-y, '@scope/pkg@«1.2.3|9.9.9»', /srv]",
        "command: npx, args: [-y, '«pkg|pgk»', /srv], env: {A: b}",
        "command: npx, args: [--registry, 'https://r', 'pkg«|@latest»']",
        "command: «npx|npz», args: [-y, pkg]",
        "command: /usr/bin/uvx, args: [«pkg|pgk»]",
        "command: uvx, args: [--python, '3.12', 'pkg[cli]==«1.0|2.0rc1»']",
        "command: docker, args: [run, -i, --rm, «image:main|imgae:edge»]",
        "command: docker, args: [run, -e, A, 'registry:5000/a/image:«latest|v1.2-alpine»']",
        "command: docker, args: [run, -e, A, 'a/image«:1|@sha256:0a1b»']",
        "url: 'https://«example.com|exmaple.com:8443»/mcp?a=b', headers: {X-A: b}",
        "url: 'https://a'«|, type: sse, timeout: 1s, protocol: legacy, maxInstances: 1»",
        "command: x«, pin: true, isolation: session, clientFeatures: []|»",
    ] {
        assert!(!revokes(change), "{change}");
    }
}

#[test]
fn any_other_change_to_what_a_server_is_given_revokes_access() {
    for change in [
        "command: npx, args: [-y, pkg«|, --read-only»]",
        "command: npx, args: [-y, 'pkg@«1|2»', /srv«|/docs»]",
        "command: npx, args: [«--write|--read-only», pkg]",
        "command: npx, args: [pkg, «write|read»]",
        "command: x, args: [«write|read»]",
        "command: x, args: [--scope, 'repo:«write|read»']",
        "command: x, args: [--level, 'repo:«2|1»']",
        "command: x, args: [--password, 'swordfish@«1|2»']",
        "command: x, env: {«|READ_ONLY: true»}",
        "command: x, env: {READ_ONLY: «false|true»}",
        "command: docker, args: [run, -v, 'data:/data«|:ro»', image]",
        "command: docker, args: [run, -u, '0:«0|1000»', image]",
        "command: docker, args: [run, -e, 'MODE=«write|read»', image]",
        "url: 'https://«${API_TOKEN}|other».example.com/mcp'",
        "url: 'https://a/mcp«|/readonly»'",
        "url: 'https://a/mcp«|?read_only=true»'",
        "url: '«http|https»://a/mcp'",
        "url: 'https://«admin|guest»:pw@a/mcp'",
        "url: 'https://a', headers: {X-Scope: «all|read»}",
        "url: 'https://a', headers: {«|X-Read-Only: true»}",
        "«url: 'https://a'|command: x»",
    ] {
        assert!(revokes(change), "{change}");
    }
}
