//! Squares what the engines counted with the ports' own counters. Handed over is not sent.

use crate::port::os::Statistics;
use crate::units::{ETHERNET_HEADER_BYTES, Family, FrameMix};
use crate::wire::tally::Counts;

/// How a port's counters moved during a trial.
pub fn change(before: Option<Statistics>, after: Option<Statistics>) -> Option<Statistics> {
    let (before, after) = before.zip(after)?;
    let moved = |field: fn(&Statistics) -> u64| field(&after).saturating_sub(field(&before));
    Some(Statistics {
        transmitted: moved(|port| port.transmitted),
        transmit_drops: moved(|port| port.transmit_drops),
        receive_misses: moved(|port| port.receive_misses),
        receive_drops: moved(|port| port.receive_drops),
        pauses_received: moved(|port| port.pauses_received),
        pauses_sent: moved(|port| port.pauses_sent),
    })
}

/// How many of the frames `handed` to a port left it.
///
/// `unsent` is what the engine knows did not, if it can know. A frame that came back surely left,
/// and a port that counted fewer than came back does not count this engine's frames at all.
pub fn sent(handed: u64, unsent: Option<u64>, port: Option<Statistics>, received: u64) -> u64 {
    let unsent = unsent.or(port.map(|port| port.transmit_drops)).unwrap_or(0);
    let counted = port.map(|port| port.transmitted).filter(|&counted| counted >= received);
    handed.saturating_sub(unsent).min(counted.unwrap_or(handed)).max(received.min(handed))
}

/// How many frames the receive port dropped before they could be counted.
pub fn receive_drops(port: Option<Statistics>, counts: &Counts) -> u64 {
    let Some(port) = port else { return 0 };
    // Some drivers, such as virtio_net, count each frame that XDP consumed as dropped. Others,
    // such as ice, put real losses there, so only a near match is taken for the former.
    let consumed = counts.arrivals();
    let beyond = port.receive_drops.checked_sub(consumed).filter(|&more| more <= consumed / 100);
    port.receive_misses + beyond.unwrap_or(port.receive_drops)
}

/// The mean size of the frames that arrived, as a share of that of the frames sent.
///
/// A full queue drops the large frames of a mix first, so a count of frames overstates the bits.
pub fn size_share(counts: &Counts, frames: &FrameMix, family: Family) -> f64 {
    let before_udp = ETHERNET_HEADER_BYTES + family.header_bytes();
    let mean = counts.udp_bytes as f64 / counts.received as f64 + f64::from(before_udp);
    mean / frames.mean_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::FrameSize;

    fn port(transmitted: u64, transmit_drops: u64) -> Option<Statistics> {
        Some(Statistics { transmitted, transmit_drops, ..Statistics::default() })
    }

    #[test]
    fn frames_that_never_left_are_not_the_gateways_loss() {
        assert_eq!(sent(1000, Some(100), port(903, 100), 850), 900);
        assert_eq!(sent(1000, None, port(903, 100), 850), 900);
        assert_eq!(sent(1000, Some(0), port(900, 0), 850), 900);
        assert_eq!(sent(1000, Some(0), port(0, 0), 0), 0);
    }

    #[test]
    fn the_gateways_loss_is_not_hidden() {
        assert_eq!(sent(1000, Some(0), port(1003, 50), 990), 1000);
        assert_eq!(sent(1000, Some(0), port(3, 0), 990), 1000);
        assert_eq!(sent(1000, Some(0), None, 990), 1000);
    }

    #[test]
    fn a_mix_that_loses_its_large_frames_forwards_fewer_bits() {
        let sizes = [100, 900].map(|bytes| FrameSize::new(bytes).unwrap());
        let frames = FrameMix::new(sizes.to_vec()).unwrap();
        let small_only = Counts { received: 10, udp_bytes: 660, ..Counts::default() };
        assert_eq!(size_share(&small_only, &frames, Family::Ipv4), 0.2);
    }

    #[test]
    fn frames_that_xdp_consumed_are_not_drops() {
        let counts = Counts { received: 1000, ..Counts::default() };
        let port = |receive_drops| {
            Some(Statistics { receive_drops, receive_misses: 2, ..Statistics::default() })
        };
        assert_eq!(receive_drops(port(1005), &counts), 7);
        assert_eq!(receive_drops(port(5), &counts), 7);
        assert_eq!(receive_drops(port(1500), &counts), 1502);
    }
}
