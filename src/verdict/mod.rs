//! Whether a trial tested the gateway, and what limited a result. No I/O.

mod tunnel;

pub use tunnel::Tunnel;
