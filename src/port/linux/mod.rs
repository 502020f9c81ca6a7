//! The Linux engines, and the choice between them.

mod af_xdp;
mod bpf;
mod bpf_counter;
mod bpf_sender;
mod control;
mod packet;
mod socket;

use anyhow::{Result, bail, ensure};

use super::os::{Interface, LinkState, Surroundings};
use super::{Counter, Engine, Link, Port, Role, Sender, wait_for_link};
use crate::claim::Claim;
use af_xdp::{Mode, Shape, XdpRing};
use bpf::Attachment;
use bpf_counter::BpfCounter;
use bpf_sender::BpfSender;
pub(super) use control::ControlSocket;
use packet::{PacketCounter, PacketRing};

/// A port, and what must last as long as it is open.
struct Held {
    name: String,
    interface: Interface,
    /// Our XDP program on the port.
    attachment: Option<Attachment>,
    _claim: Claim,
}

impl Link for Held {
    fn state(&self) -> Result<LinkState> {
        self.interface.state()
    }

    fn surroundings(&self) -> Result<Surroundings> {
        self.interface.surroundings()
    }
}

/// What stops raw frames from being sent at all, and what stops them being counted by XDP.
pub fn obstacles() -> [Option<anyhow::Error>; 2] {
    [socket::packet_socket().err(), BpfCounter::load().err()]
}

pub fn open(name: &str, interface: Interface, claim: Claim, role: &Role) -> Result<Port> {
    let control = ControlSocket::open(name, interface.index(), role.uses_vlan)?;
    let mut held = Held { name: name.to_owned(), interface, attachment: None, _claim: claim };
    let mut ways = Vec::new();
    let (mut engine, mut counter, mut senders) = (Engine::Packet, None, Vec::new());
    if role.counts {
        let (opened, way) = open_counter(&mut held, role)?;
        counter = Some(opened);
        ways.push(way);
    }
    if role.senders > 0 {
        let way;
        (engine, senders, way) = open_senders(&mut held, role)?;
        let plural = if senders.len() == 1 { "" } else { "s" };
        ways.insert(0, format!("sends on {} queue{plural} {way}", senders.len()));
    }
    let (description, control) = (ways.join(", and "), Box::new(control));
    Ok(Port { engine, description, senders, counter, control, link: Box::new(held) })
}

fn open_counter(held: &mut Held, role: &Role) -> Result<(Box<dyn Counter>, String)> {
    let name = &held.name;
    let mut why = String::new();
    if role.engine != Engine::Packet {
        if let Some(id) = held.state()?.xdp_program {
            bail!(
                "another XDP program (ID {id}) is attached to {name}: stop what loaded it, or \
                 remove it with `ip link set {name} xdp off`, or use --engine packet"
            );
        }
        let attached = BpfCounter::load()
            .and_then(|counter| Ok((counter.attach(held.interface.index())?, counter)));
        match attached {
            Ok((attachment, counter)) => {
                let way = format!("counts on every queue in {attachment}");
                held.attachment = Some(attachment);
                return Ok((Box::new(counter), way));
            }
            Err(fault) if role.engine == Engine::Auto => why = format!(" ({fault:#})"),
            Err(fault) => bail!("cannot count on {name}: {fault:#}; --engine packet needs no XDP"),
        }
    }
    let counter = PacketCounter::open(held.interface.index(), role.counting_cpus.first().copied())?;
    Ok((Box::new(counter), format!("counts with a packet socket{why}")))
}

/// Tries the engines that `role` allows, the fastest first.
fn open_senders(held: &mut Held, role: &Role) -> Result<(Engine, Vec<Sender>, String)> {
    let allows = |engine| role.engine == Engine::Auto || role.engine == engine;
    let name = held.name.clone();
    let insist = |engine, fault: &anyhow::Error| match role.engine == engine {
        true => bail!("cannot send from {name} with that engine: {fault:#}; try --engine auto"),
        false => Ok(()),
    };
    let mut no_zero_copy = String::new();
    if allows(Engine::AfXdp) {
        let rings = open_xdp_rings(held, role, Mode::ZeroCopy);
        match rings.and_then(|rings| held.attach_for_sending().map(|()| rings)) {
            Ok(rings) => return Ok((Engine::AfXdp, rings, "with AF_XDP, zero-copy".to_owned())),
            Err(fault) => no_zero_copy = why_no_zero_copy(&fault, held.state()?.mtu),
        }
    }
    if allows(Engine::Bpf) {
        match open_bpf_senders(held, role) {
            Ok(senders) => {
                return Ok((Engine::Bpf, senders, "from BPF, inside the kernel".to_owned()));
            }
            Err(fault) => insist(Engine::Bpf, &fault)?,
        }
        if !role.counts {
            held.attachment = None;
        }
    }
    let mut why = String::new();
    if allows(Engine::AfXdp) {
        let copying = format!("with AF_XDP in copy mode ({no_zero_copy})");
        match open_xdp_rings(held, role, Mode::Copy) {
            Ok(rings) => return Ok((Engine::AfXdp, rings, copying)),
            Err(fault) => {
                insist(Engine::AfXdp, &fault)?;
                why = format!(" ({fault:#})");
            }
        }
    }
    let ring = |_| Ok(Sender::Ring(Box::new(PacketRing::open(&name, held.interface.index())?)));
    let rings = (0..role.senders).map(ring).collect::<Result<_>>()?;
    Ok((Engine::Packet, rings, format!("with a packet socket{why}")))
}

fn why_no_zero_copy(fault: &anyhow::Error, mtu: u32) -> String {
    match af_xdp::os_error(fault) {
        Some(libc::EOPNOTSUPP) => "the driver offers no zero-copy".to_owned(),
        _ if mtu > 3000 => format!("zero-copy needs an MTU of at most 3000, and it is {mtu}"),
        _ => format!("zero-copy failed: {}", fault.root_cause()),
    }
}

fn open_xdp_rings(held: &Held, role: &Role, mode: Mode) -> Result<Vec<Sender>> {
    if role.jumbo {
        bail!("AF_XDP takes frames of up to {} bytes here", Role::JUMBO_ABOVE);
    }
    // A socket binds to a transmit and a receive queue of one number.
    let hardware = held.interface.hardware();
    let queues = role.senders.min(hardware.transmit_queues).min(hardware.receive_queues);
    let shape =
        Shape { mode, mtu: held.state()?.mtu, receive_slots: held.interface.receive_ring_slots() };
    let ring = |queue| Ok(Sender::Ring(Box::new(XdpRing::open(&held.name, queue, shape)?)));
    (0..queues as u32).map(ring).collect()
}

fn open_bpf_senders(held: &mut Held, role: &Role) -> Result<Vec<Sender>> {
    if role.jumbo || role.mixes_sizes {
        bail!("BPF sends frames of one size, up to {} bytes", Role::JUMBO_ABOVE);
    }
    let index = held.interface.index();
    let mut senders =
        (0..role.senders).map(|_| BpfSender::load(index)).collect::<Result<Vec<_>>>()?;
    if held.interface.hardware().driver != "veth" {
        held.attach_for_sending()?;
    }
    wait_for_link(&held.name, held, role.patience)?;
    senders[0].check_against_counters(held)?;
    Ok(senders.into_iter().map(|sender| Sender::SelfPaced(Box::new(sender))).collect())
}

impl Held {
    /// Makes sure that the driver runs an XDP program, as most need before they send XDP frames.
    fn attach_for_sending(&mut self) -> Result<()> {
        if !self.interface.has_native_xdp()? {
            ensure!(self.state()?.xdp_program.is_none(), "the port runs XDP in generic mode");
            self.attachment = Some(bpf::attach_idle_program(self.interface.index())?);
        }
        Ok(())
    }
}
