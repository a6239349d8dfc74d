//! What must hold of each parser for any input. `docs/survival.md` says how to run it.

pub mod envelope;
pub mod lines;
pub mod sse;
pub mod tokens;
pub mod uris;
pub mod variables;

mod input;
mod oracle;
mod spooled;

use product::*;

/// The gateway's own files, compiled here under their usual paths. The library thus exports nothing
/// for the fuzzer's sake, and the rest of it need not be built. What is written out below stands in
/// for a definition in a file that would bring all the rest with it.
#[path = "../../src"]
#[allow(dead_code, unused_imports)]
mod product {
    pub(crate) mod protocol;
    pub(crate) mod spool;

    pub(crate) mod account {
        pub mod authorization {
            pub mod redirects;
        }
    }

    pub(crate) mod catalog {
        pub mod uris;

        pub type ServerId = usize;
    }

    pub(crate) mod config {
        mod diagnostic;

        pub mod parse {
            pub mod env_file;
            pub mod variables;
        }

        pub mod settings {
            pub mod server_policy {
                pub mod url_glob;
            }
        }

        mod model {
            pub const USER_DIR: &str = "\0userDir\0";
        }
    }

    pub(crate) mod auth {
        pub mod grants {
            pub mod token;
        }
    }

    pub(crate) mod inbound {
        pub mod stdio {
            pub mod lines;
        }
    }

    pub(crate) mod net {
        pub fn is_loopback(url: &url::Url) -> bool {
            matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
        }
    }

    pub(crate) mod outbound {
        pub mod decode;
    }

    pub(crate) mod output {
        pub mod escape;
        pub mod id;
        pub mod outline;
    }

    pub(crate) mod policy {
        pub mod arguments;
        pub mod path;
        pub mod uri;

        pub use path::resolve_dots;
    }

    pub(crate) mod state {
        pub mod seal;

        pub use seal::random;

        pub fn now() -> u64 {
            1_800_000_000
        }

        pub fn since_epoch() -> std::time::Duration {
            std::time::Duration::from_secs(now())
        }
    }

    pub(crate) mod telemetry {
        pub mod traces {
            pub mod context;
        }
    }
}
