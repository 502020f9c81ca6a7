//! Gives each of a gateway's NIC queues a core of its own, on the NIC's NUMA node.

mod cpus;
mod settings;

pub use cpus::CpuSet;
pub use settings::PinningPlan;
