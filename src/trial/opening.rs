//! Opens the tester's ports and finds the gateways: once a run, since it resets real links.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};

use super::gateway::{self, Candidate};
use super::lane::Lane;
use super::neighbours::{Identity, Neighbours};
use super::{End, Options, Tester, placement};
use crate::console;
use crate::measure::{Direction, Setup};
use crate::port::os::{self, Hardware};
use crate::port::{self, Counter, Engine, Link, Port, Role, Sender};
use crate::units::{Family, FrameMix, Mbps};
use crate::wire::control::Station;
use crate::wire::flows::Flows;
use crate::wire::lab_addresses::LabAddresses;
use crate::wire::mac::Mac;
use crate::wire::stream::Stream;
use crate::wire::tag::TrialId;

/// What opens a port by name: [`port::open`], or a model in tests.
pub type Opener = Box<dyn Fn(&str, &Role) -> Result<Port>>;

pub struct OpenPort {
    pub name: String,
    pub senders: Vec<Sender>,
    /// Each sender's CPU, as far as there are enough.
    pub cpus: Vec<usize>,
    pub counter: Option<Box<dyn Counter>>,
    pub neighbours: Neighbours,
    pub link: Box<dyn Link>,
    engine: Engine,
    role: Role,
    identities: Vec<Identity>,
}

/// One end of the path, and what it does in this run.
struct Side {
    end: End,
    /// The direction of the frames that it would send, and their flows.
    direction: Direction,
    flows: Flows,
    sends: bool,
    counts: bool,
    usual_address: IpAddr,
    usual_gateway: IpAddr,
}

fn sides(options: &Options, flows: Flows, wanted: Direction) -> Result<Vec<Side>> {
    let lab = LabAddresses::of(flows.family());
    let (forward, reverse) = (wanted != Direction::Reverse, wanted != Direction::Forward);
    let side = |end: &End, direction, flows, (sends, counts), (usual_address, usual_gateway)| {
        Side { end: end.clone(), direction, flows, sends, counts, usual_address, usual_gateway }
    };
    let usual = (lab.tester_transmit, lab.dut_clear);
    let mut sides = vec![side(&options.near, Direction::Forward, flows, (forward, reverse), usual)];
    if let Some(far) = &options.far {
        let usual = (lab.tester_receive, lab.reference_clear);
        sides.push(side(far, Direction::Reverse, flows.reversed(), (reverse, forward), usual));
        ensure!(
            wanted != Direction::Both || far.port != options.near.port,
            "both directions at once need two ports, and -t and -r name the same one"
        );
    } else {
        ensure!(!reverse, "the reverse direction is sent from the receive port: give -r");
    }
    for address in sides.iter().flat_map(|side| [side.end.address, side.end.gateway]).flatten() {
        let family = flows.family();
        ensure!(
            Family::of(address) == family,
            "{address} is not an {family} address, as the frames' are"
        );
    }
    Ok(sides)
}

/// The parts of a [`Role`] that depend on the frames.
fn needs(frames: &FrameMix) -> (bool, bool) {
    (frames.sizes().len() > 1, usize::from(frames.largest().bytes()) + 4 > Role::JUMBO_ABOVE)
}

impl Tester {
    pub fn open(
        options: Options,
        flows: Flows,
        frames: FrameMix,
        direction: Direction,
    ) -> Result<Self> {
        Self::open_with(Box::new(port::open), options, flows, frames, direction)
    }

    pub fn open_with(
        opener: Opener,
        options: Options,
        flows: Flows,
        frames: FrameMix,
        direction: Direction,
    ) -> Result<Self> {
        let sides = sides(&options, flows, direction)?;
        Stream::check_frames(flows.family(), &frames)?;
        for side in &sides {
            refuse_early(side, &frames, options.force)?;
        }
        let tagged = sides.iter().any(|side| side.end.vlan.is_some());
        let setup = Setup {
            tagged,
            direction,
            flows: flows.count(),
            ..Setup::new(flows.family(), frames, "")
        };
        let (lanes, ports, last_trial) = (Vec::new(), Vec::new(), TrialId::random());
        let mut tester = Self { options, setup, lanes, ports, opener, last_trial };
        tester.open_ports(&sides)?;
        for (at, side) in sides.iter().enumerate().filter(|(_, side)| side.sends) {
            let lane = tester.find_lane(side, sides.get(1 - at))?;
            tester.lanes.push(lane);
        }
        Ok(tester)
    }

    /// Opens each port once, whichever sides share it.
    fn open_ports(&mut self, sides: &[Side]) -> Result<()> {
        let mut groups: Vec<&[Side]> = sides.chunk_by(|a, b| a.end.port == b.end.port).collect();
        // Counting ports first: a veth takes frames from BPF only once its peer runs XDP.
        groups.sort_by_key(|group| !group.iter().any(|side| side.counts));
        let hardware = |name| port::find(name).map(|port| port.hardware()).unwrap_or_default();
        let counting = sides.iter().filter(|side| side.counts);
        let interrupts: Vec<usize> =
            counting.flat_map(|side| hardware(&side.end.port).interrupt_cpus).collect();
        let (all_cpus, mut taken) = (os::cpus(), Vec::new());
        let lanes = sides.iter().filter(|side| side.sends).count();
        let mut placed = Vec::new();
        for group in &groups {
            let hardware = hardware(&group[0].end.port);
            let (count, cpus) = match group.iter().any(|side| side.sends) {
                true => self.place_senders(&all_cpus, &hardware, &interrupts, &taken, lanes)?,
                false => (0, Vec::new()),
            };
            taken.extend(&cpus);
            placed.push((count, cpus, hardware));
        }
        for (group, (senders, cpus, hardware)) in groups.into_iter().zip(placed) {
            let (mixes_sizes, jumbo) = needs(&self.setup.frames);
            let role = Role {
                engine: self.options.engine,
                senders,
                counts: group.iter().any(|side| side.counts),
                counting_cpus: placement::rank(&all_cpus, &hardware, &[], &taken),
                uses_vlan: group.iter().any(|side| side.end.vlan.is_some()),
                mixes_sizes,
                jumbo,
                patience: self.options.patience,
            };
            let name = &group[0].end.port;
            let port = (self.opener)(name, &role)?;
            let identities =
                group.iter().map(|side| identity(side, &*port.link)).collect::<Result<_>>()?;
            self.ports.push(OpenPort::new(name, port, role, cpus, identities)?);
        }
        self.await_links()
    }

    /// How many senders a port gets, and their CPUs.
    fn place_senders(
        &self,
        all: &[os::Cpu],
        port: &Hardware,
        interrupts: &[usize],
        taken: &[usize],
        lanes: usize,
    ) -> Result<(usize, Vec<usize>)> {
        let chosen = &self.options.cpus;
        if let Some(cpu) = chosen.iter().find(|&&id| all.iter().all(|cpu| cpu.id != id)) {
            bail!(
                "CPU {cpu} is not one of the {} that this process may use: see --cpus",
                all.len()
            );
        }
        let (mut cpus, default) = match chosen.len() {
            0 => (
                placement::rank(all, port, interrupts, taken),
                placement::default_senders(all, port, lanes),
            ),
            count => (chosen[taken.len()..].to_vec(), (count / lanes).max(1)),
        };
        let count = self.options.queues.unwrap_or(default);
        cpus.truncate(count);
        Ok((count, cpus))
    }

    fn await_links(&mut self) -> Result<()> {
        let mut speeds = Vec::new();
        for port in &mut self.ports {
            port::wait_for_link(&port.name, &*port.link, self.options.patience)?;
            // In zero-copy mode, ice and i40e receive nothing on a queue until it has been woken.
            for sender in &mut port.senders {
                if let Sender::Ring(ring) = sender {
                    ring.flush()?;
                }
            }
            check_mtu(&port.name, &*port.link, &self.setup.frames)?;
            speeds.extend(port.link.state()?.speed);
        }
        let sending = self.ports.iter().filter(|port| !port.senders.is_empty());
        let mut engines: Vec<&str> = sending.map(|port| port.engine.name()).collect();
        engines.dedup();
        self.setup.engine = engines.join("+");
        self.setup.port_speed = speeds.into_iter().reduce(Mbps::min);
        Ok(())
    }

    fn find_lane(&self, from: &Side, to: Option<&Side>) -> Result<Lane> {
        let locate = |side: &Side| {
            let mut ports =
                self.ports.iter().enumerate().filter(|(_, port)| port.name == side.end.port);
            let (at, port) = ports.next().expect("each side's port is open");
            // The near side's identity comes first.
            let identities = &port.identities;
            (
                at,
                &identities
                    [if side.direction == Direction::Forward { 0 } else { identities.len() - 1 }],
            )
        };
        let (at, identity) = locate(from);
        let to = to.map(locate).map(|(at, identity)| (at, identity.station));
        let gateway = match (from.end.gateway_mac, to) {
            (Some(mac), _) => mac,
            (None, Some((_, station))) if self.options.bridged => station.mac,
            _ => self.find_gateway(from, &self.ports[at], identity)?,
        };
        let stream = Stream {
            hop: identity.station.hop_to(gateway),
            flows: from.flows,
            frames: self.setup.frames.clone(),
            dont_fragment: self.options.dont_fragment,
        };
        Ok(Lane { direction: from.direction, stream, from: at, to })
    }

    fn find_gateway(&self, side: &Side, port: &OpenPort, identity: &Identity) -> Result<Mac> {
        let (who, flags) = match side.direction {
            Direction::Forward => ("DUT", ["--gateway", "-d"]),
            _ => ("reference endpoint", ["--rx-gateway", "--rx-gateway-mac"]),
        };
        let destination = side.flows.destinations.first();
        let candidates = match side.end.gateway {
            Some(address) => vec![Candidate { address, source: flags[0] }],
            None => {
                gateway::candidates(&port.link.surroundings()?, destination, side.usual_gateway)
            }
        };
        let protocol = if destination.is_ipv4() { "ARP" } else { "NDP" };
        let found = port.neighbours.resolve(identity, &candidates, self.options.patience)?;
        let (Candidate { address, source }, mac) = found.with_context(|| {
            let asked =
                candidates.iter().map(|tried| format!("{} ({})", tried.address, tried.source));
            format!(
                "no {protocol} answer on {} from {}: check the cable and the VLAN, or give the \
                 {who}'s address with {} or its MAC with {}",
                port.name,
                asked.collect::<Vec<_>>().join(" or "),
                flags[0],
                flags[1]
            )
        })?;
        console::note(format_args!("The {who} is {address} ({source}), at {mac} by {protocol}"));
        Ok(mac)
    }

    /// Ports stay open, unless the new frames need another engine.
    pub(super) fn change_frames(&mut self, frames: FrameMix) -> Result<()> {
        Stream::check_frames(self.setup.family, &frames)?;
        self.ports.iter().try_for_each(|port| check_mtu(&port.name, &*port.link, &frames))?;
        let (mixes_sizes, jumbo) = needs(&frames);
        let suits = |port: &OpenPort| {
            (port.role.jumbo || !jumbo) && (!mixes_sizes || port.engine != Engine::Bpf)
        };
        self.lanes.iter_mut().for_each(|lane| lane.stream.frames = frames.clone());
        self.setup.frames = frames;
        if self.ports.iter().all(suits) {
            return Ok(());
        }
        let closed: Vec<_> = (self.ports.drain(..))
            .map(|port| {
                (port.name, Role { mixes_sizes, jumbo, ..port.role }, port.cpus, port.identities)
            })
            .collect();
        let reopen = |(name, role, cpus, identities): (String, Role, _, _)| {
            OpenPort::new(&name, (self.opener)(&name, &role)?, role, cpus, identities)
        };
        self.ports = closed.into_iter().map(reopen).collect::<Result<_>>()?;
        self.await_links()
    }
}

impl OpenPort {
    fn new(
        name: &str,
        port: Port,
        role: Role,
        cpus: Vec<usize>,
        identities: Vec<Identity>,
    ) -> Result<Self> {
        let Port { engine, description, senders, counter, control, link } = port;
        console::note(format_args!("{name} {description}"));
        let neighbours = Neighbours::serve(control, identities.clone())?;
        Ok(Self {
            name: name.to_owned(),
            senders,
            cpus,
            counter,
            neighbours,
            link,
            engine,
            role,
            identities,
        })
    }
}

/// Refuses what can be told before a port is opened, which may reset its link.
fn refuse_early(side: &Side, frames: &FrameMix, force: bool) -> Result<()> {
    let name = &side.end.port;
    // An engine may know names that the system does not, and reports those that nobody knows.
    let Ok(port) = port::find(name) else { return Ok(()) };
    let session = std::env::var("SSH_CONNECTION").ok();
    if side.sends
        && !force
        && let Some(lifeline) = gateway::lifeline(&port.surroundings()?, session.as_deref())
    {
        bail!(
            "{name} carries {lifeline}, and a test would flood that network: send from another \
             port, or give --force if it really is the lab"
        );
    }
    check_mtu(name, &port, frames)
}

fn check_mtu(name: &str, link: &dyn Link, frames: &FrameMix) -> Result<()> {
    let (largest, mtu) = (frames.largest(), link.state()?.mtu);
    let packet = largest.packet_bytes();
    ensure!(
        u32::from(packet) <= mtu,
        "a frame of {} bytes holds a packet of {packet}, and the MTU of {name} is {mtu}: send \
         smaller frames, or raise the MTU of every port on the path",
        largest.bytes()
    );
    Ok(())
}

fn identity(side: &Side, link: &dyn Link) -> Result<Identity> {
    let mac = link.state()?.mac;
    ensure!(mac.is_unicast(), "{} is not an Ethernet port: it has no MAC address", side.end.port);
    Ok(Identity {
        station: Station { mac, vlan: side.end.vlan },
        address: side.end.address.unwrap_or(side.usual_address),
        flows: side.flows.sources,
        peers: side.flows.destinations,
    })
}
