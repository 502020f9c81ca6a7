//! The gateways: one tunnel model, rendered for each platform, applied and undone through a shell.

mod backend;
mod change;
mod end;
pub mod freebsd;
mod gateway;
mod host;
pub mod journal;
mod keys;
pub mod linux;
pub mod names;
pub mod setkey;
pub mod shell;
mod site;
mod survey;
mod tunnel;

pub use crate::wire::esp::Mode;
pub use backend::BULK_LIMIT;
pub use change::Change;
pub use end::{End, UNNAMED_CLEAR, UNNAMED_TUNNEL};
pub use freebsd::MAX_INTERFACES;
pub use gateway::{Backend, Gateway, Os, Role};
pub use host::{Access, Elevation, Host, Job, Output};
pub use keys::{Keys, encryption_key_bytes, integrity_key_bytes};
#[cfg(target_os = "linux")]
pub use linux::xfrm;
pub use site::{Pair, Site};
pub use survey::{InstalledSa, Survey};
pub use tunnel::{Routing, Tunnel, Vpn};
