//! Host-to-host IPsec: what applications get between two machines, measured with iperf3.

mod result;
mod settings;

pub use result::{HostsPoint, HostsResult};
pub use settings::HostsPlan;
