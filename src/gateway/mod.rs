//! Setting a gateway up, tuning it and reading it.

mod backend;
pub mod deploy;
mod end;
mod freebsd;
pub mod hooks;
pub mod ike;
pub mod installed;
mod keys;
mod linux;
pub mod peer;
mod platform;
pub mod readings;
mod section;
mod sequence;
pub mod setkey;
mod site;
mod spread;
mod survey;
pub mod tuning;
mod tunnel;

pub use crate::wire::esp::Mode;
pub use end::{End, UNNAMED_CLEAR, UNNAMED_TUNNEL};
pub use freebsd::MAX_INTERFACES;
pub use installed::InstalledSa;
pub use keys::{Keys, Secret};
#[cfg(target_os = "linux")]
pub use linux::xfrm;
pub use section::{Backend, Gateway, Observe, Os, Role};
pub use site::{Pair, Site};
pub use survey::Survey;
pub use tunnel::{Routing, SaAddresses, TunnelPlan, Vpn};
