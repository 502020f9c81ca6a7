//! What every layer may use.

pub mod background;
pub mod claim;
pub mod console;
pub mod cpus;
pub mod input;
pub mod interrupt;
pub mod mask;
