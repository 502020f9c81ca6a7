//! Runs the real iperf3 on both hosts. Whatever ends a run also ends its processes.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::layout::Connection;
use super::settings::HostsPlan;
use crate::gateway::Role;
use crate::gateway::readings::Observer;
use crate::remote::shell::quote;
use crate::remote::{Host, Printed, Process, Sections, wait_until};
use crate::result::evidence::CoreUse;
use crate::result::hosts::{MARGIN, Protocol};
use crate::support::interrupt;
use crate::tester::iperf::{Transfer, Version};

/// For connecting, and again for exchanging results.
const PATIENCE: Duration = Duration::from_secs(20);
const STARTUP_LIMIT: Duration = Duration::from_secs(120);
const READY: &str = "== ready";

pub fn version(host: &Host, program: &str) -> Result<Version> {
    let output = host.attempt(&format!("{} --version", quote(program)), STARTUP_LIMIT)?;
    let version = match output.succeeded() {
        true => Version::parse(&output.stdout),
        false => Err(anyhow!("{}", output.complaint())),
    };
    version.with_context(|| {
        format!("cannot use {program} on {} (install iperf3, or set hosts.iperf3)", host.label)
    })
}

/// How long the processes send.
pub fn run_length(settings: &HostsPlan) -> Duration {
    Duration::from_secs(u64::from(settings.seconds.get()) + u64::from(2 * MARGIN))
}

/// Waits for the processes in `$started`, and ends them after `limit`. Small systems have no
/// `timeout`, or one that would take them out of our process group.
fn wait_within(limit: Duration) -> String {
    format!(
        r#"(
    set +e
    trap 'kill $!; exit' TERM
    sleep {} & wait; kill $started
    sleep 5 & wait; kill -KILL $started
) >/dev/null 2>&1 &
watchdog=$!
wait $started || :
kill $watchdog 2>/dev/null || :"#,
        limit.as_secs()
    )
}

/// Servers that are listening.
pub struct Servers(Process);

/// What one host's processes saw, and what its CPUs did meanwhile.
pub struct Finished {
    /// For each connection.
    pub transfers: Vec<Transfer>,
    pub cores: Vec<CoreUse>,
}

/// One run of all its connections.
pub struct IperfRun<'a> {
    pub settings: &'a HostsPlan,
    pub protocol: Protocol,
    pub connections: &'a [Connection],
    pub hosts: [&'a Observer; 2],
}

impl IperfRun<'_> {
    pub fn start_servers(&self) -> Result<Servers> {
        let server = self.hosts[1];
        let ports: String = self.connections.iter().map(|each| format!(" {}", each.port)).collect();
        let listening = server.os.platform().commands().listening;
        let script = format!(
            r#"listening() {{ {listening}; }}
now=$(listening)
for port in{ports}; do
    case $now in *" $port "*) echo "port $port is busy: stop what listens there, or change hosts.port" >&2; exit 1 ;; esac
done
{start}
for port in{ports}; do
    until case $now in *" $port "*) : ;; *) false ;; esac; do
        if [ -s "$folder/$port" ] || [ -s "$folder/$port.err" ]; then show "$port"; exit 0; fi
        sleep 0.1 2>/dev/null || sleep 1
        now=$(listening)
    done
done
{wait}
show{ports}"#,
            wait = server.timed(&format!("echo '{READY}'; wait")),
            start = self.start(Role::Reference, |_| "--server --one-off".to_owned())
        );
        let (mut job, label) = (server.host.spawn(&script)?, &server.host.label);
        let in_time = wait_until(STARTUP_LIMIT, || {
            job.is_finished() || job.stdout().contains(READY) || interrupt::signal().is_some()
        });
        interrupt::check()?;
        ensure!(in_time, "iperf3 does not listen on {label}");
        if !job.stdout().contains(READY) {
            let output = job.wait(PATIENCE)?;
            let sections = self.sections(Role::Reference, &output)?;
            let mut failed = (self.connections.iter())
                .filter(|each| sections.first(&format!("ended {}", each.port)).is_some());
            failed
                .try_for_each(|each| self.transfer(Role::Reference, each, &sections).map(drop))?;
            bail!("iperf3 did not start on {label}");
        }
        Ok(Servers(job))
    }

    /// Starts all clients together. Fails unless every process ran to its end.
    pub fn run_clients(&self, Servers(servers): Servers) -> Result<[Finished; 2]> {
        let HostsPlan { write_bytes, datagram_bytes, udp_mbps, .. } = self.settings;
        let length = run_length(self.settings);
        let traffic = match self.protocol {
            Protocol::Tcp => format!("--length {write_bytes}"),
            Protocol::Udp => {
                format!("--udp --length {datagram_bytes} --bitrate {:.0}", udp_mbps * 1e6)
            }
        };
        let flags = |each: &Connection| {
            format!(
                "--client {} --time {} --parallel {} --connect-timeout {} {traffic}{}",
                each.addresses[1],
                length.as_secs(),
                each.streams,
                PATIENCE.as_millis(),
                if each.sender == Role::Dut { "" } else { " --reverse" }
            )
        };
        let ports: String = self.connections.iter().map(|each| format!(" {}", each.port)).collect();
        // A client waits for ever on a path that has died.
        let clients = self.start(Role::Dut, flags) + &wait_within(length + PATIENCE * 2);
        let script = self.hosts[0].timed(&clients) + "\nshow" + &ports;
        let output = self.hosts[0].host.spawn(&script)?.wait(length + STARTUP_LIMIT)?;
        let clients = self.finished(Role::Dut, &output)?;
        Ok([clients, self.finished(Role::Reference, &servers.wait(STARTUP_LIMIT)?)?])
    }

    /// Starts `role`'s processes in the background, and defines `show` to print their output.
    fn start(&self, role: Role, flags: impl Fn(&Connection) -> String) -> String {
        let mut script = String::from(
            r#"folder=$(mktemp -d)
started=
trap 'rm -rf "$folder"' EXIT
trap 'exit 1' TERM HUP PIPE
show() {
    for port; do
        printf '\n== ended %s\nyes\n== json %s\n' "$port" "$port"; cat "$folder/$port"
        printf '\n== said %s\n' "$port"; cat "$folder/$port.err"
    done
}
"#,
        );
        let pin = role.pick(self.hosts).os.platform().commands().pin;
        for each in self.connections {
            let Connection { port, .. } = each;
            let _ = writeln!(
                script,
                r#"{pin} {} {} --json --bind {} --port {port} {} >"$folder/{port}" 2>"$folder/{port}.err" & started="$started $!""#,
                role.pick(each.cpus.each_ref()),
                quote(&self.settings.iperf3),
                role.pick(each.addresses),
                flags(each)
            );
        }
        script
    }

    fn sections<'o>(&self, role: Role, output: &'o Printed) -> Result<Sections<'o>> {
        let label = role.label();
        ensure!(output.succeeded(), "cannot run iperf3 on {label}: {}", output.complaint());
        Ok(Sections::split(&output.stdout))
    }

    fn finished(&self, role: Role, output: &Printed) -> Result<Finished> {
        let sections = self.sections(role, output)?;
        let transfers = self.connections.iter().map(|each| self.transfer(role, each, &sections));
        Ok(Finished {
            transfers: transfers.collect::<Result<_>>()?,
            cores: role.pick(self.hosts).cores(&sections, run_length(self.settings))?,
        })
    }

    fn transfer(
        &self,
        role: Role,
        connection: &Connection,
        sections: &Sections,
    ) -> Result<Transfer> {
        let part = |name: &str| sections.lines(&format!("{name} {}", connection.port)).join(" ");
        Transfer::parse(&part("json"), self.settings.seconds.get()).map_err(|fault| {
            let said = Some(part("said")).filter(|said| !said.is_empty());
            let said = said.map_or_else(String::new, |said| format!(" ({said})"));
            anyhow!("iperf3 on {} failed for {connection}: {fault:#}{said}", role.label())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_hangs_is_ended_and_one_that_finishes_is_not() {
        let run = |work: &str, seconds| {
            let wait = wait_within(Duration::from_secs(seconds));
            let script = format!("{work} & started=$!\n{wait}\necho over");
            Host::local("test").run(&script).unwrap()
        };
        assert_eq!(run("sleep 600", 1), "over\n");
        assert_eq!(run("(sleep 1; echo done)", 600), "done\nover\n");
    }
}
