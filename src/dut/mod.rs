//! The gateways: one tunnel model, rendered for each platform, applied and undone through a shell.

mod change;
mod gateway;
mod host;
pub mod journal;
mod keys;
pub mod names;
pub mod shell;
mod site;
mod tunnel;

pub use change::Change;
pub use gateway::{Backend, Gateway, Os, Role};
pub use host::{Access, Elevation, Host, Job, Output};
pub use site::{Pair, Site};
pub use tunnel::{Mode, Routing, Tunnel, Vpn};
