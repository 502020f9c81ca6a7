//! Where a gateway spent its time in one trial. Fields may be added, never changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::input::named_choices;

named_choices!(
    /// A part of a gateway's work.
    #[derive(PartialOrd, Ord, JsonSchema)]
    #[schemars(!try_from)]
    Subsystem, "part of the work", {
        Cipher = "cipher",
        /// ESP and its policies, or WireGuard's own work.
        Ipsec = "ipsec",
        Firewall = "firewall",
        Routing = "routing",
        Driver = "driver",
        Other = "other",
    }
);

/// Shares are of the samples in which a CPU was not idle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// `perf` or `dtrace`.
    pub tool: String,
    pub samples: u64,
    /// The largest first, as are the functions.
    pub parts: Vec<PartShare>,
    pub functions: Vec<FunctionShare>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartShare {
    pub part: Subsystem,
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionShare {
    pub name: String,
    pub part: Subsystem,
    pub share: f64,
}

impl Profile {
    pub fn share_of(&self, part: Subsystem) -> f64 {
        self.parts.iter().find(|it| it.part == part).map_or(0.0, |it| it.share)
    }
}

impl Subsystem {
    pub const ALL: [Self; 6] =
        [Self::Cipher, Self::Ipsec, Self::Firewall, Self::Routing, Self::Driver, Self::Other];
}
