//! Many searches from one plan, stored as they finish.

mod plan;
pub mod sizes;
pub mod store;

pub use plan::{MAX_POINTS, SweepPlan, Variant};
