//! What the gateways' own counters add to a result: proof of encryption, and where the CPU went.
//!
//! Gateways are read before and after a trial, never during one: a saturated gateway starves its
//! sshd, and the reading would take CPU from what is being measured.

mod activity;
mod counters;
mod judge;
mod machine;
mod observer;
mod record;
mod snapshot;
mod witness;

pub use counters::DutCounters;
pub use judge::SATURATED;
pub use observer::{Observer, on_each};
#[cfg(test)]
pub use record::SaUse;
pub use record::{CoreUse, CpuTime, Encryption, Evidence, GatewayEvidence, Machine};
pub use witness::{Witness, search_under_plan};
