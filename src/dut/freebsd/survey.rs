//! Reads the state of a FreeBSD gateway.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::dut::end::End;
use crate::dut::survey::{Installed, InstalledSa, Port, Survey, preamble, section, ssh_session};

/// Lists SAs and policies, if IPsec is loaded. The keys are filtered out on the gateway.
pub const LIST_IPSEC: &str = r#"echo '== sas'
setkey -D 2>/dev/null | awk '/^[0-9a-f]/ { ends = $1 " " $2 } $3 ~ /^spi=/ { spi = $3 }
    $1 == "allocated:" { print ends, spi, $2 }'
echo '== policies'
setkey -DP 2>/dev/null | awk '/^[0-9a-f:]/ { print $1, $2 }'
"#;

pub fn script(end: &End) -> String {
    format!(
        "{}echo '== ports'\nifconfig -a -f inet:cidr,inet6:cidr\necho '== routes'\nnetstat -rnW\n\
         echo '== neighbours'\narp -an\nndp -an || :\necho '== settings'\n\
         sysctl -i net.inet.ip.forwarding net.inet.ip.redirect net.inet6.ip6.forwarding \
         net.inet6.ip6.redirect\n{LIST_IPSEC}",
        preamble(end)
    )
}

pub fn parse(text: &str) -> Survey {
    let mut survey = Survey { ssh: ssh_session(text), ipsec: installed(text), ..Survey::default() };
    let mut ports: Vec<(String, Port)> = Vec::new();
    for line in section(text, "ports") {
        let has = |list: &str, flag: &str| list.split(['<', ',', '>']).any(|word| word == flag);
        match (&line[..], ports.last_mut()) {
            ([name, flags, ..], _) if flags.starts_with("flags=") && name.ends_with(':') => {
                ports.push((
                    name.trim_end_matches(':').to_owned(),
                    Port { up: has(flags, "UP"), ..Port::default() },
                ));
            }
            ([options], Some((_, port))) if options.starts_with("options=") => {
                let offloads = ["TSO4", "TSO6", "LRO", "VLAN_HWTSO"]
                    .into_iter()
                    .filter(|flag| has(options, flag));
                port.offloads.extend(offloads.map(|flag| flag.to_lowercase().replace('_', "")));
            }
            (["inet" | "inet6", address, ..], Some((_, port))) => {
                port.addresses.extend(network(address))
            }
            _ => {}
        }
    }
    survey.ports.extend(ports);
    for line in section(text, "routes") {
        if let [destination, gateway, flags, ..] = line[..]
            && flags.contains('G')
        {
            survey.routes.extend(network(destination).zip(Some(gateway.to_owned())));
        }
    }
    for line in section(text, "neighbours").filter(|line| line.contains(&"permanent")) {
        if let ["?", address, "at", mac, ..] | [address, mac, ..] = line[..] {
            survey
                .neighbours
                .extend(address.trim_matches(['(', ')']).parse().ok().zip(Some(mac.to_owned())));
        }
    }
    for line in section(text, "settings") {
        if let [name, value] = line[..] {
            survey.settings.insert(name.trim_end_matches(':').to_owned(), value.to_owned());
        }
    }
    survey
}

pub fn installed(text: &str) -> Installed {
    let sa = |line: Vec<&str>| {
        let [source, destination, spi, packets] = line[..] else { return None };
        Some(InstalledSa {
            source: network(source)?.addr(),
            destination: network(destination)?.addr(),
            spi: spi.strip_prefix("spi=")?.split('(').next()?.parse().ok()?,
            packets: packets.parse().ok()?,
        })
    };
    let policy = |line: Vec<&str>| network(line.first()?).zip(network(line.get(1)?));
    Installed {
        sas: section(text, "sas").filter_map(sa).collect(),
        policies: section(text, "policies").filter_map(policy).collect(),
    }
}

/// Reads an address or prefix, without any `[port]` after it.
fn network(word: &str) -> Option<IpNet> {
    let word = word.split('[').next()?;
    word.parse().or(word.parse::<IpAddr>().map(IpNet::from)).ok()
}
