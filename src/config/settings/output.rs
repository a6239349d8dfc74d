//! `output`: the caps of the gateway, of a server or of a profile, and where spills are kept.

use std::time::Duration;

use object_store::aws::AmazonS3ConfigKey;
use object_store::path::Path;
use secrecy::SecretString;

use crate::config::diagnostic::quoted;
use crate::config::model::{BucketConfig, OutputConfig, StoreConfig};
use crate::config::parse::values::{duration, size};
use crate::config::parse::{ConfigSection, Field, address, keys};

keys! {
    pub mod key {
        /// A larger serialised result is spilled. At least 2048.
        MAX_BYTES = "maxBytes": Size = "32KiB";
        /// The cap for binary content.
        MAX_BINARY_BYTES = "maxBinaryBytes": Size = "4MiB";
        /// How long spilled output is kept.
        KEEP_FOR = "keepFor": Time = "24h";
        /// The spilled bytes of each user. At least 2048.
        QUOTA_PER_USER = "quotaPerUser": Size = "1GiB";
        /// The spilled bytes of all users together. At least 2048.
        QUOTA_TOTAL = "quotaTotal": Size = "20GiB";
        /// A folder, or `s3://bucket/prefix`: see [Storage](storage.md). By default it is `output`
        /// in `dataDir`.
        STORE = "store": Text;
    }

    pub mod override_key {
        /// Replaces the gateway's `output.maxBytes`. At least 2048.
        MAX_BYTES = "maxBytes": Size;
        /// Replaces the gateway's `output.maxBinaryBytes`.
        MAX_BINARY_BYTES = "maxBinaryBytes": Size;
    }
}

/// The least cap or quota. The notice that replaces a spilled result must itself fit.
const MIN_BYTES: u64 = 2048;

pub fn read(mut section: ConfigSection) -> OutputConfig {
    let max_bytes = section.read(key::MAX_BYTES, size(MIN_BYTES));
    let max_binary_bytes = section.read(key::MAX_BINARY_BYTES, size(0));
    let day = Duration::from_secs(24 * 3600);
    let mut quota = |key| section.read(key, size(MIN_BYTES));
    let output = OutputConfig {
        max_bytes: max_bytes.unwrap_or(32 << 10),
        is_max_bytes_set: max_bytes.is_some(),
        max_binary_bytes: max_binary_bytes.unwrap_or(4 << 20),
        quota_per_user: quota(key::QUOTA_PER_USER).unwrap_or(1 << 30),
        quota_total: quota(key::QUOTA_TOTAL).unwrap_or(20 << 30),
        keep_for: section.read(key::KEEP_FOR, duration).unwrap_or(day),
        store: section.read(key::STORE, store),
    };
    section.finish();
    output
}

/// The `maxBytes` and `maxBinaryBytes` of a server's or a profile's own `output`.
pub fn overrides(mut section: ConfigSection) -> (Option<u64>, Option<u64>) {
    let max_bytes = section.read(override_key::MAX_BYTES, size(MIN_BYTES));
    let max_binary_bytes = section.read(override_key::MAX_BINARY_BYTES, size(0));
    section.finish();
    (max_bytes, max_binary_bytes)
}

fn store(field: Field) -> Option<StoreConfig> {
    let text = field.text()?;
    match text.split_once("://") {
        None => field.resolve(&text).map(StoreConfig::Folder),
        Some(("s3", path)) => bucket(field, path).map(StoreConfig::Bucket),
        Some(_) => field.reject("must be a folder or `s3://bucket/prefix`"),
    }
}

fn bucket(field: Field, path: &str) -> Option<BucketConfig> {
    let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if !name.starts_with(char::is_alphanumeric) || !name.chars().all(is_plain) {
        return field.reject(
            "must have a bucket's name after `s3://`; the endpoint and keys go in `AWS_*` variables",
        );
    }
    let Some(prefix) = Path::parse(prefix).ok().filter(|_| !prefix.contains('?')) else {
        return field.reject("cannot have a query, or an empty, `.` or `..` segment");
    };
    Some(BucketConfig {
        name: name.to_owned(),
        prefix,
        settings: aws_settings(field),
    })
}

fn aws_settings(field: Field) -> Vec<(AmazonS3ConfigKey, SecretString)> {
    use AmazonS3ConfigKey::{AccessKeyId, Endpoint, S3Endpoint};
    let variables = field.reader.environment.starting_with("AWS_");
    let settings = variables.filter_map(|(name, value)| {
        let key = name.to_ascii_lowercase().parse().ok()?;
        let message = match key {
            Endpoint | S3Endpoint => address::public_url(value).err(),
            // Most of them end up in a header.
            _ if value.contains(char::is_control) && !name.contains("CERTIFICATE") => {
                Some("has a control character".to_owned())
            }
            _ => None,
        };
        if let Some(message) = message {
            let name = quoted(name);
            return field.reject(format!("uses the variable {name}, which {message}"));
        }
        match key {
            AccessKeyId => field.reader.sensitive().add(value),
            _ => field.reader.sensitive().add_if_secret(name, value),
        }
        Some((key, value.into()))
    });
    settings.collect()
}
