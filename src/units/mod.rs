//! Rates and frame sizes as types, and the only place that converts between them.
//!
//! Bit rates count Ethernet frames without their FCS, as BSDRP does, unless a name says otherwise.

mod frame;
mod rate;

pub use frame::{Family, FrameMix, FrameSize};
pub use rate::{Mbps, Pps, Rate};
