//! What a reader of a result should know besides its number.

use super::Path;
use crate::measure::Damage;
use crate::result::{LimitedBy, TrialRecord};
use crate::units::Pps;
use crate::wire::esp::Cipher;

/// An SA without extended sequence numbers stops here (RFC 4303 §3.3.3).
const SEQUENCE_NUMBERS: f64 = 4_294_967_296.0;

pub const INEXACT_COUNTS: &str = "The counts come from the DUT's own counters, which are not \
    exact: they cannot show zero loss, or that frames left the DUT intact.";

/// Warns if a run of `frames` in all would use up an SA.
pub fn sequence_numbers(frames: f64) -> Option<String> {
    (frames >= SEQUENCE_NUMBERS).then(|| {
        "This run may send more than 2^32 packets, where an SA without extended sequence numbers \
         stops: turn ESN on, or let IKE rekey it."
            .to_owned()
    })
}

/// Warns if the frames do not cross the tunnel in one piece. `path_mtu` is from an ICMP too-big.
pub fn fragmentation(path: &Path, path_mtu: Option<u16>) -> Option<String> {
    let packet = path.frames.largest().packet_bytes();
    let inner_mtu = |cipher| path.tunnel.encapsulation(cipher, path.family).inner_mtu();
    let cost =
        "which costs the gateways time and the link room; use smaller frames or a larger MTU";
    if let Some(mtu) = path_mtu {
        return Some(format!(
            "Packets of {packet} bytes fragment in the tunnel (ICMP too-big gives an MTU of {mtu}), {cost}."
        ));
    }
    let mtu = path.tunnel.mtu;
    match path.tunnel.cipher {
        Some(cipher) => (packet > inner_mtu(cipher)).then(|| {
            format!(
                "Packets of {packet} bytes fragment in the tunnel ({cipher} over an MTU of {mtu} \
                 carries {}), {cost}.",
                inner_mtu(cipher)
            )
        }),
        None => Cipher::ALL.into_iter().any(|cipher| packet > inner_mtu(cipher)).then(|| {
            format!(
                "Packets of {packet} bytes may fragment if they cross an ESP tunnel with an MTU of \
                 {mtu}: give --cipher and --tunnel-mtu to know."
            )
        }),
    }
}

/// Warns of a rate that the links, as described, cannot carry.
pub fn impossible_rate(path: &Path, rate: Pps) -> Option<String> {
    let above = |ceiling: Pps| rate > ceiling * 1.01;
    if above(path.line_rate()) {
        return Some(format!(
            "The result is above {}, the line rate of a {} link: give the link's true speed with -l.",
            path.frames.mbps(path.line_rate()),
            path.link
        ));
    }
    let cipher = path.tunnel.cipher.filter(|&cipher| above(path.ceiling(cipher)))?;
    Some(format!(
        "The result is above the {} that {cipher} fits into a {} link: check that the frames are \
         encrypted, and --cipher and --tunnel-link-rate.",
        path.frames.mbps(path.ceiling(cipher)),
        path.tunnel_link()
    ))
}

/// What the path did to frames, and what the tester did to trials.
pub fn from_trials(trials: &[TrialRecord]) -> Vec<String> {
    let both_ways =
        || trials.iter().flat_map(|t| [Some(t), t.other_direction.as_deref()]).flatten();
    let total = |count: fn(&Damage) -> u64| both_ways().map(|t| count(&t.damage)).sum::<u64>();
    // Under overload a flow may lose all of its few frames by chance.
    let sound = both_ways().filter(|trial| trial.lost < trial.sent / 20);
    let silent = sound.map(|trial| trial.damage.silent_flows).max().unwrap_or(0);
    let spoiled = trials.iter().filter(|t| t.spoiled_by == Some(LimitedBy::Receiver)).count();
    [
        (total(|d| d.reordered), "Frames that arrived out of order within their flow"),
        (total(|d| d.duplicated), "Duplicated frames, which are not counted as received"),
        (total(|d| d.corrupted), "Corrupted frames, which are counted as lost"),
        (total(|d| d.fragmented), "Frames that arrived in fragments, which are counted as lost"),
        (silent, "Flows that got nothing through"),
        (spoiled as u64, "Trials spoiled by the tester's own receiver"),
    ]
    .into_iter()
    .filter(|&(count, _)| count > 0)
    .map(|(count, what)| format!("{what}: {count}."))
    .collect()
}
