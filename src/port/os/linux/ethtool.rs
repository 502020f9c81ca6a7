//! What a driver tells through the ethtool ioctl (`linux/ethtool.h`). It only reads.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use crate::port::os::{Statistics, checked};
use crate::units::Mbps;

const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_RINGS: u32 = 0x10;
const GET_PAUSE: u32 = 0x12;
const GET_STRINGS: u32 = 0x1b;
const GET_COUNTERS: u32 = 0x1d;
const GET_FLAGS: u32 = 0x25;
const GET_CHANNELS: u32 = 0x3c;
const COUNTER_NAMES: u32 = 1;
const LRO_FLAG: u32 = 1 << 15;
/// More than the largest of the fixed answers, `ethtool_drvinfo`, takes.
const FIXED_WORDS: usize = 64;
const NAME_WORDS: usize = 8;
/// The kernel writes as many counters as the driver has at that moment, whatever was asked for.
const SPARE_COUNTERS: usize = 1 << 14;

pub struct Ethtool {
    socket: UnixDatagram,
    name: [libc::c_char; libc::IFNAMSIZ],
}

impl Ethtool {
    pub fn on(port: &str) -> Option<Self> {
        let byte = |at: usize| port.as_bytes().get(at).map_or(0, |&byte| byte as libc::c_char);
        Some(Self { socket: UnixDatagram::unbound().ok()?, name: std::array::from_fn(byte) })
    }

    /// Runs the command in `request`, whose answer must fit `words`.
    fn ask(&self, request: &[u32], words: usize) -> Option<Vec<u32>> {
        let mut buffer = vec![0; words];
        buffer[..request.len()].copy_from_slice(request);
        let data = libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() };
        let mut request = libc::ifreq { ifr_name: self.name, ifr_ifru: data };
        // SAFETY: `request` and `buffer` outlive the call, and each caller sizes `buffer` for
        // its command's answer.
        checked(unsafe {
            libc::ioctl(self.socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
        })
        .ok()?;
        Some(buffer)
    }

    pub fn driver(&self) -> Option<String> {
        Some(text(&self.ask(&[GET_DRIVER], FIXED_WORDS)?[1..=NAME_WORDS]))
    }

    pub fn speed(&self) -> Option<Mbps> {
        let settings = self.ask(&[GET_SETTINGS], FIXED_WORDS)?;
        let half = |word: u32| {
            let [first, second, ..] = word.to_ne_bytes();
            u32::from(u16::from_ne_bytes([first, second]))
        };
        let speed = half(settings[7]) << 16 | half(settings[3]);
        (![0, 0xffff, u32::MAX].contains(&speed)).then(|| Mbps(speed.into()))
    }

    /// How many receive and transmit queues are in use.
    pub fn queues(&self) -> Option<(usize, usize)> {
        let channels = self.ask(&[GET_CHANNELS], FIXED_WORDS)?;
        let with_combined = |own: u32| (own + channels[8]).max(1) as usize;
        Some((with_combined(channels[5]), with_combined(channels[6])))
    }

    pub fn receive_ring_slots(&self) -> Option<u32> {
        Some(self.ask(&[GET_RINGS], FIXED_WORDS)?[5])
    }

    pub fn pauses(&self) -> bool {
        self.ask(&[GET_PAUSE], FIXED_WORDS).is_some_and(|pause| pause[2] | pause[3] != 0)
    }

    pub fn has_lro(&self) -> bool {
        self.ask(&[GET_FLAGS], FIXED_WORDS).is_some_and(|flags| flags[1] & LRO_FLAG != 0)
    }

    /// The driver's own counters, as `ethtool -S` lists them.
    pub fn counters(&self) -> Option<Vec<(String, u64)>> {
        let count = self.ask(&[GET_DRIVER], FIXED_WORDS)?[45];
        let room = count as usize + SPARE_COUNTERS;
        let names = self.ask(&[GET_STRINGS, COUNTER_NAMES, count], 3 + room * NAME_WORDS)?;
        let values = self.ask(&[GET_COUNTERS, count], 2 + room * 2)?;
        let value = |words: &[u32; 2]| {
            u64::from_ne_bytes(std::array::from_fn(|at| words[at / 4].to_ne_bytes()[at % 4]))
        };
        let names = names[3..].chunks(NAME_WORDS).map(text).take(names[2].min(values[1]) as usize);
        Some(names.zip(values[2..].as_chunks().0.iter().map(value)).collect())
    }
}

fn text(words: &[u32]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_ne_bytes());
    bytes.take_while(|&byte| byte != 0).map(char::from).collect()
}

/// Adds what only the driver's own counters tell, under the names that drivers give them.
pub fn refine(statistics: &mut Statistics, counters: &[(String, u64)]) {
    for (name, value) in counters {
        match name.as_str() {
            // igb, e1000e and ixgbe; i40e; ice; mlx5; bnxt; mlx4.
            "rx_flow_control_xoff"
            | "port.link_xoff_rx"
            | "link_xoff_rx.nic"
            | "rx_pause_ctrl_phy"
            | "rx_pause_frames"
            | "rx_pause" => {
                statistics.pauses_received = *value;
            }
            "tx_flow_control_xoff"
            | "port.link_xoff_tx"
            | "link_xoff_tx.nic"
            | "tx_pause_ctrl_phy"
            | "tx_pause_frames"
            | "tx_pause" => {
                statistics.pauses_sent = *value;
            }
            // mlx5 leaves XDP and AF_XDP frames out of the standard counter.
            "tx_xsk_xmit" | "tx_xdp_xmit" => statistics.transmitted += *value,
            // Misses that the standard counters leave out: mlx5, ixgbe, i40e and ice.
            "rx_discards_phy"
            | "rx_no_dma_resources"
            | "port.rx_dropped"
            | "port.rx_discards"
            | "rx_dropped.nic" => statistics.receive_misses += *value,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_and_miss_counters_are_found_by_their_drivers_names() {
        let counters = [("rx_pause_ctrl_phy", 7), ("tx_xsk_xmit", 90), ("rx_discards_phy", 2)];
        let mut statistics = Statistics { receive_misses: 1, ..Statistics::default() };
        refine(&mut statistics, &counters.map(|(name, value)| (name.to_owned(), value)));
        let Statistics { pauses_received, transmitted, receive_misses, .. } = statistics;
        assert_eq!((pauses_received, transmitted, receive_misses), (7, 90, 3));
    }
}
