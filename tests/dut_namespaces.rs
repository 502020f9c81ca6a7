//! What `dut apply` refuses, and how it takes changes back, on gateways in network namespaces.

mod common;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use common::{Lab, error, eventually, json, succeed};
use tempfile::TempDir;

const IN_NAMESPACES: &str = "dut.namespace = 'dut'\nreference.namespace = 'reference'\n";
const STATE: &str = "ip -o address; ip -4 route show table all; ip -6 route show table all
    ip neighbour show nud permanent; ip xfrm policy; ethtool -k eth0; ethtool -k eth1
    grep . /proc/sys/net/ipv[46]/conf/*/forwarding; ls /var/run/";

struct Bench {
    lab: Lab,
    folder: TempDir,
}

impl Bench {
    fn up(test: &str) -> Option<Self> {
        Some(Self {
            lab: Lab::up(test, "--kind router --form namespaces")?,
            folder: tempfile::tempdir().unwrap(),
        })
    }

    fn dut(&self, action: &str, plan: &str) -> Command {
        fs::write(self.folder.path().join("plan.toml"), plan).unwrap();
        let mut command = self.lab.equilibrium(&format!("dut {action} plan.toml"));
        command.current_dir(&self.folder).env("XDG_STATE_HOME", self.folder.path());
        command
    }

    fn state(&self) -> [String; 2] {
        ["dut", "reference"].map(|node| self.lab.sh(node, STATE).replace(" tentative", ""))
    }

    fn has(&self, file: &str) -> bool {
        self.folder.path().join(file).exists()
    }
}

#[test]
fn bare_gateways_are_set_up_twice_over_and_restored() {
    let Some(bench) = Bench::up("bare_gateways_are_set_up_twice_over_and_restored") else { return };
    bench.lab.sh(
        "dut",
        "ip address flush dev eth0 scope global; ip address flush dev eth1 scope global
        ethtool -K eth0 tso on
        echo 0 > /proc/sys/net/ipv4/ip_forward; echo 0 > /proc/sys/net/ipv6/conf/all/forwarding",
    );
    let before = bench.state();
    let plan = format!("{IN_NAMESPACES}tunnel = {{ vpn = 'clear', dual_stack = true }}\n");
    assert!(error(&mut bench.dut("apply", &plan)).contains("set dut.tunnel_interface"));
    let plan = plan
        + "dut.clear_interface = 'eth0'\ndut.tunnel_interface = 'eth1'
        dut.tester_mac = '02:00:00:00:00:01'\nreference.tunnel_mac = '02:00:00:00:01:03'";
    assert!(
        error(&mut bench.dut("apply", &plan.replace("eth0", "eht0")))
            .contains("did you mean eth0?")
    );
    assert!(
        succeed(&mut bench.dut("apply --dry-run", &plan))
            .contains("address add 198.18.0.202/24 dev eth0")
    );
    assert_eq!(bench.state(), before);

    succeed(&mut bench.dut("apply", &plan));
    let applied = bench.state();
    assert!(
        applied[0].contains("tx-tcp-segmentation: off")
            && applied[0].contains("198.18.0.201 dev eth0 lladdr")
    );
    for family in ["-4", "-6"] {
        let trial = format!("trial {family} -t eth2 -r eth3 --pps 100 --seconds 1 --json");
        let counts = json(&mut bench.lab.equilibrium(&trial));
        assert!(
            counts["sent"].as_u64() > Some(0) && counts["received"] == counts["sent"],
            "{counts}"
        );
    }
    succeed(&mut bench.dut("apply", &plan));
    assert_eq!(bench.state(), applied);
    succeed(&mut bench.dut("restore", &plan));
    assert_eq!(bench.state(), before);
}

#[test]
fn a_failure_or_a_signal_leaves_nothing_behind() {
    let Some(bench) = Bench::up("a_failure_or_a_signal_leaves_nothing_behind") else { return };
    let before = bench.state();
    let plan = |hook| {
        format!(
            "{IN_NAMESPACES}tunnel = {{ vpn = 'clear', mode = 'transport', sas = 14 }}
            hooks.reference = {{ before = '{hook}', after = 'touch after' }}"
        )
    };
    let fault = error(&mut bench.dut("apply", &plan("echo no licence >&2; false")));
    assert!(fault.contains("no licence; all changes were rolled back"), "{fault}");
    assert!(bench.has("after"));
    assert_eq!(bench.state(), before);

    let plan = plan("rm -f after; touch started; sleep 500");
    for signal in ["-KILL", "-TERM"] {
        let mut apply = bench.dut("apply", &plan).stderr(Stdio::null()).spawn().unwrap();
        eventually("the hook has started", || bench.has("started"));
        assert_ne!(bench.state(), before);
        succeed(Command::new("kill").args([signal, &apply.id().to_string()]));
        eventually("the signal has ended it", || apply.try_wait().unwrap().is_some());
        let code = apply.wait().unwrap().code();
        if signal == "-KILL" {
            assert!(succeed(&mut bench.dut("restore", &plan)).contains("add 14 addresses"));
        } else {
            assert_eq!(code, Some(143));
        }
        assert!(bench.has("after"));
        assert_eq!(bench.state(), before);
        fs::remove_file(bench.folder.path().join("started")).unwrap();
    }
}

#[test]
fn hooks_on_the_tester_run_around_the_plan_and_a_failing_one_blocks_nothing() {
    let Some(bench) =
        Bench::up("hooks_on_the_tester_run_around_the_plan_and_a_failing_one_blocks_nothing")
    else {
        return;
    };
    let plan = "tunnel.vpn = 'hooks'\n[hooks.tester]\nbefore = 'touch $EQUILIBRIUM_FAMILY'\nafter = 'rm ipv4; false'";
    succeed(&mut bench.dut("apply", plan));
    assert!(bench.has("ipv4"));
    assert!(error(&mut bench.dut("restore", plan)).contains("could not undo \"run the hook\""));
    assert!(!bench.has("ipv4"));
    assert_eq!(succeed(&mut bench.dut("restore", plan)), "Undone on the tester: nothing\n");
}

#[test]
fn the_session_and_other_peoples_policies_are_protected() {
    let Some(bench) = Bench::up("the_session_and_other_peoples_policies_are_protected") else {
        return;
    };
    let before = bench.state();
    // Stands in for ssh: runs the remote command in the namespace, in a session of our choosing.
    let ssh = bench.folder.path().join("ssh");
    fs::write(&ssh, "#!/bin/sh\nwhile [ \"$1\" != -- ]; do shift; done\nexec ip netns exec \"$2\" sh -c \"$3\"\n").unwrap();
    fs::set_permissions(&ssh, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", bench.folder.path().display(), std::env::var("PATH").unwrap());
    let refusal = |session: &str, settings: &str| {
        let plan = format!("dut.ssh = 'dut'\nreference.namespace = 'reference'\n{settings}");
        error(bench.dut("apply", &plan).env("PATH", &path).env("SSH_CONNECTION", session))
    };
    let fault = refusal("198.19.0.9 40000 198.18.0.202 22", "");
    assert!(
        fault.contains(
            "the policy from 198.18.0.0/16 to 198.19.0.0/16 would swallow this SSH session"
        ),
        "{fault}"
    );
    let fault = refusal("198.18.1.203 40000 198.18.1.202 22", "tunnel.mode = 'transport'");
    assert!(
        fault.contains("the policy from 198.18.1.202/32 to 198.18.1.203/32 would swallow"),
        "{fault}"
    );
    let fault = refusal("198.18.77.1 40000 198.18.0.202 22", "");
    assert!(fault.contains("the route to 198.18.0.0/16 would swallow"), "{fault}");
    assert_eq!(bench.state(), before);

    bench.lab.sh("reference", "ip xfrm policy add src 198.19.0.0/16 dst 198.18.0.0/16 dir out");
    let before = bench.state();
    assert!(refusal("", "").contains("already has a policy from 198.19.0.0/16 to 198.18.0.0/16"));
    assert_eq!(bench.state(), before);
    let plan = format!("{IN_NAMESPACES}tunnel.vpn = 'clear'");
    succeed(&mut bench.dut("apply --flush", &plan));
    assert_eq!(bench.lab.sh("reference", "ip xfrm policy").trim(), "");
}
