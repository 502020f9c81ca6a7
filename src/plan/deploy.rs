//! Puts a plan into force on its gateways, and takes it back.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Plan;
use crate::dut::{Role, journal};

#[derive(Clone, Copy, Debug, Default)]
pub struct ApplyOptions {
    /// Whether to delete the SAs and policies that are already there, for good.
    pub flush: bool,
}

/// A plan that is in force. Dropping it restores the gateways.
pub struct Deployment {
    plan: Plan,
}

impl Deployment {
    /// Replaces whatever an earlier plan set up. After a failure, the gateways are restored.
    pub fn apply(_: &Plan, _: ApplyOptions) -> Result<Self> {
        bail!("this build cannot apply plans")
    }

    /// The port of `role` towards the other gateway.
    pub fn tunnel_interface(&self, _: Role) -> Option<&str> {
        None
    }

    /// Call before sending up to `packets` more. Returns whether the SAs had to be renewed.
    pub fn make_room(&mut self, _packets: u64) -> Result<bool> {
        let _ = Duration::ZERO;
        Ok(false)
    }

    /// Leaves the plan in force.
    pub fn keep(self) {}

    pub fn restore(self) -> Result<()> {
        restore(&self.plan).map(drop)
    }
}

/// Undoes all that is recorded on the plan's gateways, and returns what that was.
pub fn restore(plan: &Plan) -> Result<Vec<(Role, Vec<String>)>> {
    plan.site()
        .hosts()
        .into_iter()
        .map(|(role, host)| Ok((role, journal::restore(&host)?)))
        .collect()
}
