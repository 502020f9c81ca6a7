//! What the gateways' own counters add to a result: proof of encryption, and where the CPU went.

mod record;

pub use record::{CoreUse, CpuTime, Encryption, Evidence, GatewayEvidence, Machine, Nic, SaUse};
