//! What the gateways' own counters add to a result: proof of encryption, and where the CPU went.
//!
//! Gateways are read before and after a trial, never during one: a saturated gateway starves its
//! sshd, and the reading would take CPU from what is being measured.

mod activity;
pub mod counters;
mod judge;
pub mod machine;
mod observer;
pub mod snapshot;
mod witness;

#[cfg(test)]
pub use crate::result::evidence::SaUse;
pub use crate::result::evidence::{CoreUse, CpuTime, Encryption, GatewayEvidence, Machine};
pub use counters::DutCounters;
pub use judge::SATURATED;
pub use observer::Observer;
pub use witness::{Witness, search_under_plan};
