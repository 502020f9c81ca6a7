//! Finding a port by name, and handing it to an engine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::os::{self, Interface};
use super::{Link, Port, Role};
use crate::{console, input, interrupt};

/// The port called `name`, or an error that lists those that there are.
pub fn find(name: &str) -> Result<Interface> {
    if let Some(interface) = Interface::find(name)? {
        return Ok(interface);
    }
    let names = os::port_names()?;
    Err(input::unknown("port", name, &names.iter().map(String::as_str).collect::<Vec<_>>()))
}

/// Opens the port called `name` with the engine that `role` asks for.
pub fn open(name: &str, role: &Role) -> Result<Port> {
    let interface = find(name)?;
    ensure!(interface.state()?.up, "{name} is down: bring it up with `ip link set {name} up`");
    let claim = interface.claim()?.with_context(|| {
        format!("another run of equilibrium is using {name}: wait for it to end, or stop it")
    })?;
    super::linux::open(name, interface, claim, role)
}

/// Waits for a carrier. Opening a port resets the link on many NICs.
pub fn wait_for_link(name: &str, link: &dyn Link, patience: Duration) -> Result<()> {
    let start = Instant::now();
    let mut said = false;
    while !link.state()?.carrier {
        interrupt::check()?;
        if start.elapsed() >= patience {
            bail!(
                "{name} has had no link for {:.0} s: check its cable and the port at the other \
                 end, or raise --wait",
                patience.as_secs_f64()
            );
        }
        if !std::mem::replace(&mut said, true) {
            console::note(format_args!("Waiting for the link on {name}"));
        }
        interrupt::sleep(Duration::from_millis(100));
    }
    Ok(())
}
