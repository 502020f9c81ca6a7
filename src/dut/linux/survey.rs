//! Reads the state of a Linux gateway.

use std::net::IpAddr;

use crate::dut::end::End;
use crate::dut::survey::{Installed, InstalledSa, Survey, preamble, section, ssh_session};
use crate::units::Family;

/// Lists SAs and policies. The keys are filtered out before they leave the gateway.
pub const LIST_IPSEC: &str = r#"echo '== sas'
ip xfrm state count >/dev/null
ip -s xfrm state | awk '$1 == "src" { ends = $2 " " $4 } $1 == "proto" { spi = $4 }
    $1 ~ /^[0-9]+.bytes.,$/ { print ends, spi, $2 }'
echo '== policies'
ip -o xfrm policy | awk '!/socket/ { print $2, $4 }'
"#;

pub fn script(end: &End) -> String {
    let mut script = preamble(end);
    script += r#"echo '== links'
ip -o link
echo '== addresses'
ip -o address
echo '== neighbours'
ip neighbour show nud permanent
echo '== settings'
grep -H . /proc/sys/net/ipv[46]/conf/*/forwarding | sed 's/:\([0-9]*\)$/ \1/'
echo advertised-routes $(ip -6 route show default proto ra 2>/dev/null | wc -l)
for table in udp udp6; do echo $table $(grep -c '^ *[0-9]*: [0-9A-F]*:1194 ' /proc/net/$table 2>/dev/null); done
"#;
    if end.has_sas() {
        script += "ip -s -s xfrm policy count | awk '/thresholds/ { print \"hthresh\" substr($2, 4), $5, $7 }'\n";
        script += LIST_IPSEC;
    }
    if !end.plain_interfaces().is_empty() {
        // Ports that the plan does not name are known by their addresses.
        let own = [Family::Ipv4, Family::Ipv6].map(|family| end.site.addresses(end.role, family));
        let addresses: String =
            own.iter().map(|own| format!(" {} {}", own.clear.addr(), own.tunnel.addr())).collect();
        script += &format!(
            r#"command -v ethtool >/dev/null || {{ echo 'ethtool is missing: install it, or set {}.keep_offloads' >&2; exit 1; }}
echo '== offloads'
for port in $({{ printf '%s\n' {}; for address in{addresses}; do ip -o address show to $address; done | awk '{{ print $2 }}'; }} | sort -u); do
    ethtool -k $port 2>/dev/null | awk -v port=$port 'NF == 2 && $2 == "on" && $1 ~ /^(tx-tcp.*-segmentation|large-receive-offload):/ {{ print port, $1 }}'
done
"#,
            end.role,
            end.interfaces().join(" ")
        );
    }
    script
}

pub fn parse(text: &str) -> Survey {
    let mut survey = Survey { ssh: ssh_session(text), ipsec: installed(text), ..Survey::default() };
    for line in section(text, "links") {
        if let [_, name, flags, ..] = line[..] {
            let name = name.trim_end_matches(':').split('@').next().unwrap_or_default();
            let up = flags.split(['<', ',', '>']).any(|flag| flag == "UP");
            survey.ports.entry(name.to_owned()).or_default().up = up;
        }
    }
    for line in section(text, "addresses") {
        if let [_, name, _, address, ..] = line[..]
            && let Some(port) = survey.ports.get_mut(name)
        {
            port.addresses
                .extend(address.parse().or(address.parse::<IpAddr>().map(ipnet::IpNet::from)).ok());
        }
    }
    for line in section(text, "offloads") {
        if let [name, feature] = line[..]
            && let Some(port) = survey.ports.get_mut(name)
        {
            port.offloads
                .push(feature.trim_end_matches(':').replace("large-receive-offload", "lro"));
        }
    }
    for line in section(text, "neighbours") {
        if let [address, "dev", _, "lladdr", mac, ..] = line[..] {
            survey.neighbours.extend(address.parse().ok().zip(Some(mac.to_owned())));
        }
    }
    for line in section(text, "settings") {
        if let [name, ref value @ ..] = line[..] {
            survey.settings.insert(name.to_owned(), value.join(" "));
        }
    }
    survey
}

pub fn installed(text: &str) -> Installed {
    let sa = |line: Vec<&str>| {
        let [source, destination, spi, packets] = line[..] else { return None };
        Some(InstalledSa {
            source: source.parse().ok()?,
            destination: destination.parse().ok()?,
            spi: u32::from_str_radix(spi.strip_prefix("0x")?.split('(').next()?, 16).ok()?,
            packets: packets.split('(').next()?.parse().ok()?,
        })
    };
    let policy = |line: Vec<&str>| line.first()?.parse().ok().zip(line.get(1)?.parse().ok());
    Installed {
        sas: section(text, "sas").filter_map(sa).collect(),
        policies: section(text, "policies").filter_map(policy).collect(),
    }
}
