//! Many searches from one plan.

mod curve;
mod hints;
mod matrix;
mod plan;
mod programme;
pub mod sizes;

#[cfg(any(test, feature = "internals"))]
pub use matrix::Defaults;
pub use matrix::{Case, Configuration, Matrix};
pub use plan::{SweepPlan, Variant, Written};
pub use programme::Sweep;
