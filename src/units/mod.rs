//! Rates and frame sizes as types, and the only place that converts between them.
//!
//! Bit rates count Ethernet frames without their FCS, as BSDRP does, unless a name says otherwise.

mod frame;
mod rate;

pub(crate) use frame::{ETHERNET_HEADER_BYTES, UDP_HEADER_BYTES, VLAN_TAG_BYTES};
pub use frame::{Family, FrameMix, FrameSize};
pub(crate) use rate::decimals;
pub use rate::{Mbps, Pps, Rate};
