//! Real frames through routers in network namespaces: counts, paths and faults.

#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
mod counts;
mod engines;
mod faults;
mod guest;
mod paths;
mod refusals;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Output, Stdio};

use common::Lab;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const PORTS: &str = "-t eth2 -r eth3";

/// Two plain routers between the tester's ports, for the test that runs on this thread.
fn routers(shape: &str) -> Option<Lab> {
    let test = std::thread::current().name().unwrap().to_owned();
    let is_possible = common::have_root(&test) && common::have(&test, &["nft", "tc"]);
    is_possible.then(|| Lab::up(&test, &format!("--kind router {shape}"))).flatten()
}

/// The same for a test whose loads are low and whose checks do not depend on timing.
fn quiet_routers(shape: &str) -> Option<Lab> {
    let _turn = common::share_turn();
    routers(shape)
}

fn trial(lab: &Lab, flags: &str) -> Value {
    common::json(&mut lab.equilibrium(&format!("trial --json {flags}")))
}

/// Checks that a trial of `frames` lost and damaged none. A loaded machine may send fewer.
#[track_caller]
fn assert_lossless(trial: &Value, frames: u64) {
    let sent = trial["sent"].as_u64().unwrap();
    assert!((frames / 2..=frames).contains(&sent), "{trial}");
    assert_eq!(trial["received"], sent, "{trial}");
    for damage in ["duplicated", "corrupted", "fragmented", "silent_flows"] {
        assert_eq!(trial[damage], 0, "{trial}");
    }
}

/// One of a port's counters, such as `tx` `packets`.
fn counter(lab: &Lab, node: &str, port: &str, way: &str, name: &str) -> u64 {
    let ports: Value =
        serde_json::from_str(&lab.sh(node, &format!("ip -j -s link show {port}"))).unwrap();
    ports[0]["stats64"][way][name].as_u64().unwrap()
}

/// Puts a bridge between the gateways and three new ports of the tester: `out`, `back` and `spy`.
const SWITCH: &str = "ip link add name switch type bridge
    for port in out back spy; do
        ip link add name $port type veth peer name to-$port
        ip link set $port up
        ip link set to-$port master switch up
    done
    ip link set eth2 master switch
    ip link set eth3 master switch
    ip link set switch up";

/// Adds an nftables rule for the test frames that `node` forwards.
fn forward_rule(lab: &Lab, node: &str, rule: &str) {
    lab.sh(
        node,
        &format!(
            "nft 'add table ip test; add chain ip test forward {{ type filter hook forward priority 0; }}
            add rule ip test forward udp dport 2001 {rule}'"
        ),
    );
}

/// A run in the background, which is killed if the test fails.
struct Running(Option<Child>);

impl Running {
    fn spawn(command: &mut Command) -> Self {
        Self(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    /// Starts `line` in the tester, and returns once the DUT has had a hundred frames from it.
    fn sending(lab: &Lab, line: &str) -> Self {
        let arrived = || counter(lab, "dut", "eth0", "rx", "packets");
        let before = arrived();
        let running = Self::spawn(&mut lab.equilibrium(line));
        common::eventually("frames flow", || arrived() > before + 100);
        running
    }

    fn id(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    fn stdout_lines(&mut self) -> impl Iterator<Item = String> + use<> {
        BufReader::new(self.0.as_mut().unwrap().stdout.take().unwrap()).lines().map(Result::unwrap)
    }

    /// The exit code, stdout and stderr.
    fn finish(mut self) -> (Option<i32>, String, String) {
        common::eventually("the run ends", || {
            self.0.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        let Output { status, stdout, stderr } = self.0.take().unwrap().wait_with_output().unwrap();
        (status.code(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}
