//! Turning work away before the process runs out of memory, CPU or descriptors. These belong to
//! the process and not to a configuration, so their budgets are statics.

mod budget;
pub mod descriptors;
pub mod lag;
mod pool;
mod receive;

pub use budget::{Budget, Reservation};
pub use pool::BlockingPool;
pub use receive::ReceiveReservation;

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus::{IntCounterVec, Opts, PullingGauge, Registry};
use strum::{AsRefStr, EnumMessage, VariantArray};

pub const DEFAULT_MEMORY_BUDGET: u64 = 512 << 20;
/// The budget for the bytes that calls hold, with their requests and results.
pub static MEMORY: Budget = Budget::new(DEFAULT_MEMORY_BUDGET);
/// The budget for long-lived notification streams.
pub static STREAMS: Budget = Budget::new(MAX_CONNECTIONS);
pub const MAX_CONNECTIONS: u64 = 50_000;
/// The threads for searches of spills and of tools, which each keep a core busy.
pub static SEARCHES: BlockingPool = BlockingPool::new(8);

/// The memory reserved for each call: a connection to its server, and a request and a result that
/// are not [`LARGE`].
pub const PER_CALL: u64 = 64 << 10;
/// The size past which a message needs a reservation of its own.
pub const LARGE: u64 = 16 << 10;
/// The memory reserved for a message that is streamed, from a file or from another replica.
pub const PER_TRANSFER: u64 = 512 << 10;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// Why a request was shed: the `cause` label of `trunkline_shed_total`.
#[derive(Clone, Copy, Debug, PartialEq, AsRefStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum OverloadCause {
    #[strum(message = "the gateway is overloaded, and has no memory left for this user")]
    Memory,
    #[strum(message = "the gateway is overloaded, and has fallen behind with its work")]
    Cpu,
    #[strum(message = "the gateway is overloaded, and has too many connections open")]
    Connections,
    #[strum(message = "the gateway is overloaded, and this user has too many streams open")]
    Streams,
    #[strum(message = "the gateway is overloaded with requests that have no credential")]
    Anonymous,
    #[strum(message = "it is overloaded, and too many requests are already waiting for it")]
    Server,
}

static SHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let opts = Opts::new("trunkline_shed_total", "Requests refused for overload.");
    let shed = IntCounterVec::new(opts, &["cause"]).expect("the names are valid");
    for cause in OverloadCause::VARIANTS {
        shed.with_label_values(&[cause.as_ref()]);
    }
    shed
});

impl OverloadCause {
    /// Counts one refusal, and gives the clause that explains it.
    pub fn shed(self) -> &'static str {
        SHED.with_label_values(&[self.as_ref()]).inc();
        self.get_message().unwrap_or_default()
    }

    /// How many requests have been shed for this cause.
    pub fn count(self) -> u64 {
        SHED.with_label_values(&[self.as_ref()]).get()
    }
}

/// Admits a call and reserves its memory, or says why it is refused.
#[inline]
pub fn admit(user: &Arc<str>) -> Result<Reservation, &'static str> {
    if !lag::LAG.admits(user) {
        return Err(OverloadCause::Cpu.shed());
    }
    reserve(user, PER_CALL)
}

/// Reserves memory for `holder`, or says why it is refused.
#[inline]
pub fn reserve(holder: &Arc<str>, bytes: u64) -> Result<Reservation, &'static str> {
    let reservation = MEMORY.try_reserve(Some(holder), bytes);
    reservation.ok_or_else(|| OverloadCause::Memory.shed())
}

/// Admits a long-lived stream. Without `auth` there is only one user, who may have them all.
pub fn admit_stream(user: &Arc<str>, has_users: bool) -> Result<Reservation, &'static str> {
    let reservation = STREAMS.try_reserve(has_users.then_some(user), 1);
    reservation.ok_or_else(|| OverloadCause::Streams.shed())
}

/// The holder that all unauthenticated requests share. No user has its name.
pub fn anonymous_holder() -> Arc<str> {
    "".into()
}

pub fn register_metrics(registry: &Registry) -> prometheus::Result<()> {
    registry.register(Box::new(SHED.clone()))?;
    let gauge = |name, help, read: fn() -> u64| {
        let gauge = PullingGauge::new(name, help, Box::new(move || read() as f64))?;
        registry.register(Box::new(gauge))
    };
    let help = "What calls hold of the memory budget.";
    gauge("trunkline_memory_held_bytes", help, || MEMORY.held())?;
    let help = "The `memoryBudget` in force.";
    gauge("trunkline_memory_budget_bytes", help, || MEMORY.limit())
}

/// Periodically logs how many requests were shed, since a line for each would add to the load.
pub async fn report() {
    let mut seen = [0; OverloadCause::VARIANTS.len()];
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        for (cause, seen) in OverloadCause::VARIANTS.iter().zip(&mut seen) {
            let requests = cause.count() - *seen;
            *seen += requests;
            if requests > 0 {
                tracing::warn!(cause = cause.as_ref(), requests, "requests were shed");
            }
        }
    }
}
