//! What goes on the wire: addresses, flows, test frames and the cost of ESP. No I/O.

pub mod esp;
pub mod flows;
pub mod lab_addresses;
pub mod mac;
