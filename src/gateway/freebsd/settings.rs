//! The keys of `[tuning]` on FreeBSD.

use anyhow::{Context, Result, bail, ensure};

use super::set_sysctl;
use crate::gateway::End;
use crate::gateway::tuning::knobs::{Knob, Tweak, checked};
use crate::remote::{Change, Sections};

pub fn tweak(knob: Knob, end: &End, abilities: &Sections) -> Result<Tweak> {
    let (name, new) = match knob {
        Knob::AsyncCrypto => {
            ensure!(end.has_sas(), "it serves only IPsec");
            ("net.inet.ipsec.async_crypto", "1")
        }
        Knob::Netisr => {
            ensure!(
                abilities.first("net.isr.maxthreads") != Some("1"),
                "netisr has one thread: put net.isr.maxthreads=-1 and net.isr.bindthreads=1 in \
                 loader.conf, and reboot"
            );
            ("net.isr.dispatch", "deferred")
        }
        _ => bail!("it is a setting of Linux"),
    };
    ensure!(abilities.number::<u32>("cpus") > Some(1), "it has one CPU");
    let old =
        abilities.first(name).with_context(|| format!("it has no {name}; is ipsec.ko loaded?"))?;
    let check = format!("[ \"$(sysctl -n {name})\" = {new} ]");
    let change = set_sysctl(name, Some(&old.to_owned()), new)
        .map(|it| Change { commands: checked(&it.commands, &check), ..it });
    Ok(Tweak { changes: change.into_iter().collect(), ..Tweak::default() })
}
