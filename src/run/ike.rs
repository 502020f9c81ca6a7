//! What the tester negotiates, from a plan.

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result};

use crate::gateway::ike::{IkePlan, NUMBER, Starter};
use crate::gateway::{End, Pair, Role, Site};
use crate::support::input;
use crate::tester::ike::plan::{Credentials, DialPlan, PlannedTunnel, Volume};
use crate::units::Family;
use crate::wire::flows::Flows;

/// Where a lab whose gateway speaks IKE has the plan for it. Only commands in the lab see it.
pub const LAB_PLAN: &str = "/run/equilibrium-lab/ike.toml";
/// Below the most that VICI takes in one value.
const MAX_PEM_BYTES: u64 = 60 << 10;

/// `link` holds the DUT's address on the tunnel's link, and ours.
pub fn dial_plan(site: &Site, ike: &IkePlan, flows: &Flows, link: [IpAddr; 2]) -> Result<DialPlan> {
    let end = End::new(site, Role::Reference)?;
    let is_ours = |pair: &&Pair| Family::of(pair.local_network.addr()) == flows.family();
    let tunnel = |pair: &Pair| {
        let (address, destination) = match site.has_endpoints() {
            true => (pair.local, pair.local_network.addr()),
            false => (link[1], flows.destinations.first()),
        };
        let [identity, _] = end.identities(pair);
        PlannedTunnel { address, identity, network: pair.local_network, destination }
    };
    let [lifetime, ike_lifetime] = ike.lifetimes();
    Ok(DialPlan {
        gateway: ike.gateway.unwrap_or(link[0]),
        gateway_identity: ike.gateway_identity.as_ref().map(|identity| identity.of(0)),
        gateway_network: site.addresses(Role::Dut, flows.family()).network,
        tunnels: end.pairs.iter().filter(is_ours).map(tunnel).collect(),
        credentials: credentials(site, ike)?,
        proposals: ike.tester_proposals(),
        esp_proposals: ike.tester_esp_proposals(&site.tunnel),
        forces_udp: site.tunnel.udp_encapsulation,
        waits: ike.start == Starter::Gateway,
        lifetime,
        ike_lifetime,
        volume: Volume { bytes: ike.lifetime_bytes, packets: ike.lifetime_packets },
        daemons: ike.daemons.map(usize::from),
    })
}

pub fn credentials(site: &Site, ike: &IkePlan) -> Result<Credentials> {
    let (Some(certificate), Some(key), Some(authority)) =
        (&ike.certificate, &ike.private_key, &ike.authority)
    else {
        let psk = site.tunnel.psk.as_ref().context("give ike.psk, or a certificate")?;
        return Ok(Credentials::Psk(psk.bytes().to_vec()));
    };
    let names = [certificate, key].map(|path| path.to_string_lossy());
    let count = if names.iter().any(|name| name.contains(NUMBER)) { site.tunnel.sas } else { 1 };
    let own = |number: u32| {
        let read = |name: &str| {
            input::read_text(Path::new(&name.replace(NUMBER, &number.to_string())), MAX_PEM_BYTES)
        };
        Ok([read(&names[0])?, read(&names[1])?])
    };
    let own = (1..=count).map(own).collect::<Result<_>>()?;
    Ok(Credentials::Certificates { own, authority: input::read_text(authority, MAX_PEM_BYTES)? })
}
