//! Linux gateways: the kernel's XFRM with manual keys, libreswan and strongSwan.

pub mod libreswan;
pub mod network;
pub mod strongswan;
pub mod survey;
pub mod xfrm;

use super::Pair;
use super::shell::feed;

/// The XFRM interface of a route-based tunnel. libreswan wants the name to end in the ID.
const INTERFACE: &str = "ipsec100";
const INTERFACE_ID: u32 = 100;

/// Runs `ip` once for all of `lines`.
fn ip_batch(lines: &str) -> String {
    feed("ip -batch -", lines)
}

/// Runs those of `removals` that `listing` prints too. `ip` would stop at a thing that is gone.
fn remove_if_present(listing: &str, removals: &str) -> String {
    format!("{{\n{listing} | sort -u\n{}}} | sort | uniq -d | ip -batch -\n", feed("cat", removals))
}

/// What an IKE daemon calls a pair of SAs.
fn connection(pair: &Pair) -> String {
    format!("equilibrium-{}", pair.index)
}
