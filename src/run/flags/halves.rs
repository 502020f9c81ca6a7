//! The flags that put the tester's halves on other machines.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;

use crate::remote::Elevation;
use crate::remote::names::Name;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "On other machines")]
pub struct HalfFlags {
    /// Run the half of -t on this machine, through your ssh. Give it again for more senders:
    /// `.` is this machine, and HOST/IF names another port than -t
    #[arg(long, value_name = "HOST", conflicts_with_all = ["simulate", "counters_host"])]
    pub tx_host: Vec<HalfAddress>,
    /// The same for the half of -r
    #[arg(long, value_name = "HOST", conflicts_with_all = ["simulate", "counters_host"])]
    pub rx_host: Vec<HalfAddress>,
    /// Send through ordinary UDP sockets to this address of the receiving machine, with no ports
    /// and no root. -l is then the most that may be sent
    #[arg(long, value_name = "IP", conflicts_with_all = [
        "transmit", "receive", "destinations", "engine", "gateway", "gateway_mac", "rx_gateway",
        "rx_gateway_mac", "tx_address", "rx_address", "vlan", "tx_vlan", "rx_vlan", "bridged", "keepalive",
    ])]
    pub to: Option<IpAddr>,
    /// Become root on those machines in this way
    #[arg(long = "become", value_name = "sudo|doas")]
    pub elevation: Option<Elevation>,
    /// The machines' clocks agree, as by PTP: give one-way latency, and not round trips
    #[arg(long, alias = "clocks-synchronized")]
    pub clocks_synchronised: bool,
}

/// `.`, `[USER@]HOST` or `netns:NAME`, and then perhaps `/PORT`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HalfAddress {
    /// None for this machine.
    pub login: Option<Name>,
    pub port: Option<String>,
}

impl FromStr for HalfAddress {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (login, port) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
        let login = (login != ".").then(|| login.parse()).transpose()?;
        Ok(Self { login, port: port.map(str::to_owned) })
    }
}

impl fmt::Display for HalfAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.login.as_deref().unwrap_or("."))?;
        self.port.iter().try_for_each(|port| write!(f, "/{port}"))
    }
}

impl HalfFlags {
    /// The flags that were given and can change a result.
    pub fn given(&self) -> BTreeMap<&'static str, String> {
        let list =
            |all: &[HalfAddress]| Vec::from_iter(all.iter().map(ToString::to_string)).join(" ");
        let flags = [
            ("tx-host", list(&self.tx_host)),
            ("rx-host", list(&self.rx_host)),
            ("to", self.to.map(|to| to.to_string()).unwrap_or_default()),
            ("clocks-synchronised", if self.clocks_synchronised { "true" } else { "" }.to_owned()),
        ];
        flags.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }
}
