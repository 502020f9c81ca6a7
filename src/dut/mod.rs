//! The gateways: one tunnel model, rendered for each platform, applied and undone through a shell.

mod backend;
mod change;
mod end;
pub mod freebsd;
mod gateway;
mod host;
pub mod installed;
mod job;
pub mod journal;
mod keys;
pub mod linux;
pub mod names;
mod parallel;
mod sections;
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
pub use host::{Access, Elevation, Host};
pub use installed::InstalledSa;
pub use job::{Job, Output};
pub use keys::{Keys, encryption_key_bytes, integrity_key_bytes};
#[cfg(target_os = "linux")]
pub use linux::xfrm;
pub use parallel::on_each;
pub use sections::{Sections, leading_number};
pub use site::{Pair, Site};
pub use survey::Survey;
pub use tunnel::{Routing, Tunnel, Vpn};
