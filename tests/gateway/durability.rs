//! What has been acknowledged outlasts a `kill -9` and a full disk, and what could not be written
//! is never acknowledged. Credentials and sign-ins have such tests in their own modules.

mod approvals;
mod files;
mod mishaps;
mod pins;

pub use mishaps::{Disk, KILLS, STORE_FAILED};

use crate::harness::*;

/// Approves by way of a request to the admin API, which unlike a gateway can be kept through its kill.
async fn approving(admin: &HttpRequest, id: &str) {
    let request = admin.clone().to(&format!("/api/approvals/{id}/approve"));
    assert_eq!(request.answer().await.status, 200);
}
