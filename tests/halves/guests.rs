//! Halves on Debian's kernels: as the two ends of a VPN, and on an emulated NIC.

use crate::common::{self, Lab};
use crate::{assert_lossless_both_ways, is_thorough, test_name};

const TRIAL: &str = "trial --json --pps 200 --seconds 1 --bidirectional";
const ENDS: [(&str, u8, &str); 2] = [("dut", 1, "198.18.1.203"), ("reference", 2, "198.18.1.202")];
const IPSEC: &str = "--tx-host dut --rx-host reference --sources 198.18.0.202 --to 198.19.0.203";
const WIREGUARD: &str = "--tx-host admin@dut --rx-host admin@reference --to 10.8.0.2";

fn two_vpns() -> Option<Lab> {
    let lab = Lab::up(&test_name(), "--software newest --cpus 2 --queues 2")?;
    let mut keys = Vec::new();
    for (node, ..) in ENDS {
        let install = "cat >/usr/bin/equilibrium; chmod +x /usr/bin/equilibrium";
        lab.sh("tester", &format!("ssh {node} '{install}' <{}", common::BINARY));
        keys.push(lab.sh(node, "umask 077; wg genkey | tee /run/key | wg pubkey"));
    }
    for ((node, own, other), key) in ENDS.into_iter().zip(keys.iter().rev()) {
        lab.sh(node, &format!(
            "ip link add wg0 type wireguard; ip address add 10.8.0.{own}/24 dev wg0; ip link set wg0 up
            wg set wg0 private-key /run/key listen-port 51820 peer {} allowed-ips 10.8.0.0/24 endpoint {other}:51820",
            key.trim()
        ));
    }
    // The SAs' policies would take WireGuard's packets too.
    for (node, ..) in ENDS {
        lab.sh(node, "for way in in out; do ip xfrm policy add dir $way src 198.18.1.0/24 dst 198.18.1.0/24 proto udp; done");
    }
    Some(lab)
}

#[test]
fn the_hosts_may_be_the_ends_of_wireguard_or_ipsec() {
    let Some(lab) = two_vpns() else { return };
    let trial = common::json(&mut lab.equilibrium(&format!("{TRIAL} -l 10M {WIREGUARD}")));
    assert_lossless_both_ways(&trial, 200);
    for host in trial["hosts"].as_array().unwrap() {
        assert!(host["tunnel_interface"] == "wg0" && host["sa_packets"].is_null(), "{trial}");
    }
    let trial = common::json(&mut lab.equilibrium(&format!("{TRIAL} -l 10M {IPSEC}")));
    assert_lossless_both_ways(&trial, 200);
    for host in trial["hosts"].as_array().unwrap() {
        assert!(host["sa_packets"].as_u64() >= trial["sent"].as_u64(), "{trial}");
        assert!(host["tunnel_interface"].is_null() && host["cpus"] == 2, "{trial}");
    }
}

#[test]
fn a_search_between_the_ends_of_a_vpn_is_not_blamed_on_another_machine() {
    let Some(lab) = is_thorough(&test_name()).then(two_vpns).flatten() else { return };
    for (name, ends, mtu) in [("WireGuard", WIREGUARD, 1420), ("IPsec", IPSEC, 1446)] {
        let result =
            common::json(&mut lab.equilibrium(&format!("--json -l 500M --trial-seconds 3 {ends}")));
        println!(
            "{name}: {}, {}: {}",
            result["equilibrium"], result["limited_by"], result["verdict"]
        );
        assert_eq!(result["path_mtu"], mtu);
        assert_ne!(result["limited_by"], "link");
    }
}

#[test]
fn each_engine_works_in_a_half_on_igb() {
    let Some(lab) = Lab::up(&test_name(), "--kind router --tester-nic igb") else { return };
    for engine in ["af-xdp", "bpf", "packet"] {
        let line = format!("{TRIAL} --latency --tx-host ./eth2 --rx-host ./eth3 --engine {engine}");
        let trial = common::json(&mut lab.equilibrium(&line));
        assert_lossless_both_ways(&trial, 200);
        assert_eq!(
            (&trial["engine"], &trial["latency"]["round_trip"]),
            (&engine.into(), &true.into())
        );
    }
}
