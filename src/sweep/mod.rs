//! Many searches from one plan, stored as they finish.

mod curve;
mod matrix;
mod plan;
mod record;
mod rig;
mod schedule;
pub mod schema;
mod scrub;
pub mod sizes;
pub mod store;

pub use matrix::{Case, Defaults, Matrix};
pub use plan::{MAX_POINTS, SweepPlan, Variant, Written, direction_name};
pub use record::{Dimension, Labels, Measurement};
pub use rig::{Ports, Rig};
pub use schedule::{Bench, Schedule, Step};
