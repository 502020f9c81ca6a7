//! The gateways: one tunnel model, rendered for each platform, applied and undone through a shell.

mod backend;
mod change;
mod end;
mod freebsd;
mod gateway;
mod host;
pub mod journal;
mod keys;
mod linux;
pub mod names;
pub mod shell;
mod site;
mod survey;
mod tunnel;

pub use backend::BULK_LIMIT;
pub use change::Change;
pub use end::End;
pub use freebsd::MAX_REQID;
pub use gateway::{Backend, Gateway, Os, Role};
pub use host::{Access, Elevation, Host, Job, Output};
pub use keys::{Keys, encryption_key_bytes, integrity_key_bytes};
pub use linux::xfrm;
pub use site::{Pair, Site};
pub use survey::InstalledSa;
pub use tunnel::{Mode, Routing, Tunnel, Vpn};
