//! A VPN gateway benchmark: finds the highest load that a gateway forwards, and what limits it.

#[cfg(any(test, feature = "internals"))]
#[doc(hidden)]
pub mod internals;
pub mod measure;
pub mod result;
pub mod units;

mod claim;
mod cli;
mod console;
mod doctor;
mod dut;
mod evidence;
mod hosts;
mod input;
mod interrupt;
mod lab;
mod plan;
mod port;
mod procedure;
mod report;
mod search;
mod simulate;
mod store;
mod sweep;
mod trial;
mod tuning;
mod verdict;
mod wire;

pub use cli::run_command_line;
pub use procedure::{Event, Settings, find_equilibrium};
pub use simulate::{Model, Simulator};
pub use verdict::Tunnel;
pub use wire::esp::{Cipher, Mode};
