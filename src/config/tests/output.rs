//! `output`, and what a profile says of output and tools.

use super::*;

const BUCKET: &str = "output: { store: 's3://spills/team/a/' }";

#[test]
fn the_operators_cap_is_told_from_the_default() {
    let defaults = "quota_total: 21474836480, is_max_bytes_set: false, store: None";
    check(yaml(""), Gives(&[defaults]));
    let case = yaml("output: { maxBytes: 32KiB, quotaTotal: 1MB, store: spills }");
    let set = r#"1000000, is_max_bytes_set: true, store: Some(Folder("DIR/spills"))"#;
    check(case, Gives(&[set]));
}

#[test]
fn servers_and_profiles_have_their_own_caps() {
    let output = "output: { maxBytes: 4096, maxBinaryBytes: 0 }";
    let caps = "max_output_bytes: Some(4096), max_binary_bytes: Some(0)";
    check(server(&format!("command: x, {output}")), Gives(&[caps]));
    let profile = format!("profiles: {{ p: {{ tools: search, resourceTools: true, {output} }} }}");
    let tools = "searches_tools: true, resource_tools: true";
    check(yaml(&profile), Gives(&[caps, tools]));
    let misplaced = yaml("profiles: { p: { output: { store: a } } }");
    check(misplaced, Fails(&["unknown key `store`"]));
}

#[test]
fn a_buckets_keys_are_masked() {
    let case = yaml(BUCKET)
        .variable("AWS_ACCESS_KEY_ID", "key-id")
        .variable("AWS_SECRET_ACCESS_KEY", "secret-key")
        .variable("AWS_SESSION_TOKEN", "session-token")
        .variable("AWS_REGION", "eu-west-1");
    let masks = r#"masks ["session-token", "secret-key", "key-id"]"#;
    check(case, Gives(&[r#"name: "spills""#, r#""team/a""#, masks]));
}

#[test]
fn bad_stores() {
    let rows = [
        ("gs://spills", "must be a folder or `s3://bucket/prefix`"),
        ("s3://", "must have a bucket's name"),
        ("s3://id:53cr3t@spills", "must have a bucket's name"),
        ("s3://spills/a/../b", "`..` segment"),
        ("s3://spills/a?region=b", "cannot have a query"),
    ];
    check_each(|url| yaml(&format!("output: {{ store: '{url}' }}")), &rows);
    let case = yaml(BUCKET).variable("AWS_ENDPOINT_URL", "localhost:9000");
    check(case, Fails(&["`AWS_ENDPOINT_URL`, which must start with"]));
    let case = yaml(BUCKET).variable("AWS_SESSION_TOKEN", "53cr3t\n");
    check(case, Fails(&["has a control character"]));
}

#[test]
fn a_server_is_not_handed_the_stores_folder() {
    let text = "
auth: { keys: [{ user: ci, key: '${API_TOKEN}' }] }
output: { store: /var/absent/spills }
mcpServers: { files: { command: x, args: [/var/absent] } }";
    check(yaml(text), Fails(&["reach the folder of `output.store`"]));
}
