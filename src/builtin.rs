//! The gateway's own tools for searching tools, and for listing and reading resources. Those for
//! stored output are in `output`.

mod discovery;
mod meta_tool;

pub use discovery::CatalogSearch;
pub use meta_tool::{resource_as_result, unwrap_meta_tool};
