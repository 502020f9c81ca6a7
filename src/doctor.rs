//! What would spoil a measurement on this box, judged from facts that were read beforehand.

use std::net::IpAddr;

use serde::Serialize;

use crate::port::os::{Cpu, Hardware, LinkState, Surroundings};
use crate::trial::{gateway, placement};
use crate::units::FrameSize;

/// Linux drivers with AF_XDP zero-copy in current kernels.
const ZERO_COPY_DRIVERS: [&str; 9] =
    ["i40e", "ice", "idpf", "igb", "igc", "ixgbe", "mlx5_core", "nfp", "gve"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It may lower or distort a result.
    Warning,
    /// No measurement can start.
    Problem,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    /// A port's name, or `host`.
    pub subject: String,
    pub check: &'static str,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Default)]
pub struct PortFacts {
    pub name: String,
    pub sends: bool,
    pub counts: bool,
    pub state: LinkState,
    pub hardware: Hardware,
    pub surroundings: Surroundings,
}

#[derive(Default)]
pub struct HostFacts {
    pub cpus: Vec<Cpu>,
    pub ssh_session: Option<(IpAddr, IpAddr)>,
    /// Why no frame can be sent, and why none can be counted by XDP.
    pub obstacles: [Option<String>; 2],
}

struct Findings<'a>(&'a str, Vec<Finding>);

impl Findings<'_> {
    fn add(&mut self, level: Level, check: &'static str, detail: String, remedy: Option<String>) {
        self.1.push(Finding { level, subject: self.0.to_owned(), check, detail, remedy });
    }

    fn ok(&mut self, check: &'static str, detail: impl ToString) {
        self.add(Level::Ok, check, detail.to_string(), None);
    }

    fn warn(&mut self, check: &'static str, detail: impl ToString, remedy: impl ToString) {
        self.add(Level::Warning, check, detail.to_string(), Some(remedy.to_string()));
    }

    fn stop(&mut self, check: &'static str, detail: impl ToString, remedy: impl ToString) {
        self.add(Level::Problem, check, detail.to_string(), Some(remedy.to_string()));
    }
}

pub fn examine_host(host: &HostFacts) -> Vec<Finding> {
    let mut found = Findings("host", Vec::new());
    match &host.obstacles {
        [Some(obstacle), _] => found.add(Level::Problem, "privileges", obstacle.clone(), None),
        [_, Some(obstacle)] => found.warn(
            "privileges",
            format!("frames will be counted slowly, by a packet socket: {obstacle}"),
            "run as root",
        ),
        _ => found.ok("privileges", "enough for every engine"),
    }
    match placement::rank(&host.cpus, &Hardware::default(), &[], &[]).len() {
        1 => found.warn("cores", "sending and counting must share one core", "allow two or more"),
        cores => found.ok("cores", format!("{cores} usable")),
    }
    match host.cpus.iter().find_map(|cpu| cpu.power_saving.as_ref()) {
        Some((policy, remedy)) => {
            found.warn("governor", format!("{policy} lets the clock drop between frames"), remedy);
        }
        None => found.ok("governor", "no power saving was found"),
    }
    found.1
}

pub fn examine_port(port: &PortFacts, host: &HostFacts, frame: FrameSize) -> Vec<Finding> {
    let mut found = Findings(&port.name, Vec::new());
    check_link(&mut found, port, frame);
    check_nic(&mut found, port, host);
    let lifeline = gateway::lifeline(&port.surroundings, host.ssh_session);
    if let Some(lifeline) = lifeline.filter(|_| port.sends) {
        found.stop(
            "use",
            format!("it carries {lifeline}"),
            "send from another port, or give --force",
        );
    }
    found.1
}

fn check_link(found: &mut Findings, port: &PortFacts, frame: FrameSize) {
    let PortFacts { name, state, .. } = port;
    let set = |setting: &str| match cfg!(target_os = "linux") {
        true => format!("ip link set {name} {setting}"),
        false => format!("ifconfig {name} {setting}"),
    };
    match (state.up, state.carrier, state.speed) {
        (false, ..) => found.stop("link", "the port is down", set("up")),
        (_, false, _) => found.stop("link", "no carrier", "check the cable and the other end"),
        (.., Some(speed)) => found.ok("link", format!("up at {speed}")),
        (.., None) => found.ok("link", "up, with no real speed: -l says what to assume"),
    }
    let (packet, mtu) = (frame.packet_bytes(), state.mtu);
    if u32::from(packet) > mtu {
        found.stop(
            "mtu",
            format!("{mtu} is too small for packets of {packet} bytes"),
            set(&format!("mtu {packet}")),
        );
    } else {
        found.ok("mtu", format!("{mtu} holds packets of {packet} bytes"));
    }
    if let Some(id) = state.xdp_program.filter(|_| port.counts) {
        found.stop("xdp", format!("another XDP program (ID {id}) is attached"), set("xdp off"));
    }
}

fn check_nic(found: &mut Findings, port: &PortFacts, host: &HostFacts) {
    let PortFacts { name, hardware, state, .. } = port;
    let Hardware { driver, transmit_queues, receive_queues, .. } = hardware;
    if cfg!(target_os = "linux") && port.sends && !ZERO_COPY_DRIVERS.contains(&driver.as_str()) {
        let detail =
            format!("{driver} is not known to have AF_XDP zero-copy, so sending may be slow");
        found.warn("driver", detail, "learn the box's own limit with `equilibrium selftest`");
    } else {
        found.ok("driver", driver);
    }
    let is_fast = state.speed.is_some_and(|speed| speed.0 > 1000.0);
    if port.counts && is_fast && *receive_queues == 1 {
        found.warn(
            "queues",
            "one receive queue, so one core counts",
            format!("ethtool -L {name} combined 4"),
        );
    } else {
        found.ok("queues", format!("{transmit_queues} to send, {receive_queues} to receive"));
    }
    match &hardware.pause {
        Some(pause) => found.warn(
            "pause",
            "flow control makes an overloaded gateway look lossless",
            &pause.remedy,
        ),
        None => found.ok("pause", "flow control is off"),
    }
    for offload in &hardware.harmful_offloads {
        found.warn("offloads", format!("{} is on", offload.name), &offload.remedy);
    }
    if hardware.harmful_offloads.is_empty() {
        found.ok("offloads", "none that changes the frames");
    }
    match hardware.numa_node {
        Some(node) if host.cpus.iter().all(|cpu| cpu.numa_node != Some(node)) => found.warn(
            "numa",
            format!("the NIC is on node {node}, where this process may use no CPU"),
            format!("numactl --cpunodebind={node} equilibrium …"),
        ),
        Some(node) => found.ok("numa", format!("senders will run on node {node}, beside the NIC")),
        None => found.ok("numa", "the port belongs to no node"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::port::os::Setting;
    use crate::units::Mbps;

    fn flagged(findings: &[Finding]) -> Vec<&str> {
        findings.iter().filter(|found| found.level != Level::Ok).map(|found| found.check).collect()
    }

    #[test]
    fn each_spoiler_is_named_and_a_sound_box_has_none() {
        let cpu = |id| Cpu { id, core: id, numa_node: Some(0), power_saving: None };
        let mut host = HostFacts { cpus: vec![cpu(0), cpu(1)], ..HostFacts::default() };
        let speed = Some(Mbps(10_000.0));
        let mut port = PortFacts {
            state: LinkState { up: true, carrier: true, mtu: 1500, speed, ..LinkState::default() },
            hardware: Hardware { driver: "ice".into(), receive_queues: 4, ..Hardware::default() },
            sends: true,
            counts: true,
            ..PortFacts::default()
        };
        assert!(flagged(&examine_host(&host)).is_empty());
        assert!(flagged(&examine_port(&port, &host, FrameSize::MIN)).is_empty());

        let on = Setting { name: "LRO".into(), remedy: "turn it off".into() };
        port.hardware = Hardware {
            receive_queues: 1,
            numa_node: Some(1),
            pause: Some(on.clone()),
            harmful_offloads: vec![on],
            ..port.hardware
        };
        let findings = examine_port(&port, &host, FrameSize::MAX);
        assert_eq!(flagged(&findings), ["mtu", "queues", "pause", "offloads", "numa"]);
        host.cpus[1] = Cpu { core: 0, power_saving: Some(Default::default()), ..cpu(1) };
        assert_eq!(flagged(&examine_host(&host)), ["cores", "governor"]);
    }
}
