//! `dut render` and `dut check`, which touch no machine.

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use common::{equilibrium, error, json, succeed};
use serde_json::Value;
use tempfile::TempDir;

const CIPHERS: [&str; 8] = [
    "null",
    "aes-cbc-128-hmac-sha1",
    "aes-cbc-128-hmac-sha2-256",
    "aes-cbc-256-hmac-sha1",
    "aes-cbc-256-hmac-sha2-256",
    "aes-gcm-128",
    "aes-gcm-256",
    "chacha20-poly1305",
];
const FREEBSD: &str = "dut.backend = 'setkey'\nreference.backend = 'setkey'\n";

/// A plan rendered into a temporary folder.
struct Rendered(TempDir);

impl Rendered {
    fn of(plan: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("plan.toml"), plan).unwrap();
        let render = ["dut", "render", "plan.toml", "--out", ".", "--name", "test"];
        succeed(equilibrium().args(render).current_dir(&folder));
        Self(folder)
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("configs/test").join(file)
    }

    fn text(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }
}

fn check(file: &Path) -> Value {
    json(equilibrium().args(["dut", "check", "--json"]).arg(file))
}

/// The SAs and policies of a setkey file, in any order and without the fields `ignored`.
fn meaning(file: &Path, ignored: &[&str]) -> BTreeSet<String> {
    let config = check(file);
    let entries =
        ["sas", "policies"].into_iter().flat_map(|list| config[list].as_array().unwrap().clone());
    entries
        .map(|mut entry| {
            entry
                .as_object_mut()
                .unwrap()
                .retain(|name, _| name != "line" && !ignored.contains(&name.as_str()));
            entry.to_string()
        })
        .collect()
}

fn keys(text: &str) -> BTreeSet<&str> {
    text.split([' ', ';', '\n']).filter(|word| word.starts_with("0x") && word.len() > 16).collect()
}

#[test]
fn freebsd_files_mean_what_the_recorded_configurations_do() {
    let Some(recorded) =
        common::recorded_runs("freebsd_files_mean_what_the_recorded_configurations_do")
    else {
        return;
    };
    let addresses = "dut.ipv4.tunnel = '198.18.1.10/24'\nreference.ipv4.tunnel = '198.18.1.2/24'\n\
        dut.ipv6.tunnel = '2001:2:0:1::10/64'\nreference.ipv6.tunnel = '2001:2:0:1::2/64'\n";
    // They leave the mode to the policy, and number their if_ipsec SAs by hand.
    let kinds: [(&str, &str, &[&str]); 2] = [
        ("policy-based", "dual_stack = true", &["mode"]),
        ("route-based", "routing = 'route'", &["spi", "reqid"]),
    ];
    let mut compared = 0;
    for (kind, setting, ignored) in kinds {
        for set in fs::read_dir(recorded.join("configs").join(kind)).unwrap() {
            let set = set.unwrap();
            let cipher = set.file_name().into_string().unwrap();
            let ours = Rendered::of(&format!(
                "{FREEBSD}{addresses}[tunnel]\ncipher = '{cipher}'\n{setting}"
            ));
            for file in ["dut/etc/ipsec.conf", "refendpoint/etc/ipsec.conf"] {
                assert_eq!(
                    meaning(&ours.path(file), ignored),
                    meaning(&set.path().join(file), ignored),
                    "{kind} {cipher} {file}"
                );
                compared += 1;
            }
        }
    }
    assert_eq!(compared, 20);
}

#[test]
fn a_linux_end_and_a_freebsd_end_agree_on_keys_truncation_and_window() {
    for cipher in CIPHERS {
        let plan = format!(
            "reference.backend = 'setkey'\n[tunnel]\ncipher = '{cipher}'\nsas = 3\nreplay_window = 64"
        );
        let files = Rendered::of(&plan);
        let (linux, freebsd) =
            (files.text("dut/xfrm.batch"), files.text("refendpoint/etc/ipsec.conf"));
        let config = check(&files.path("refendpoint/etc/ipsec.conf"));
        assert_eq!(config["sas"].as_array().unwrap().len(), 6);
        for sa in config["sas"].as_array().unwrap() {
            let [from, to] = ["source", "destination"].map(|end| sa[end].as_str().unwrap());
            let identity =
                format!("src {from} dst {to} proto esp spi {:#010x}", sa["spi"].as_u64().unwrap());
            let state = linux.lines().find(|line| line.contains(&identity)).unwrap();
            let add = freebsd.lines().nth(sa["line"].as_u64().unwrap() as usize - 1).unwrap();
            assert_eq!(keys(state), keys(add));
            assert!(state.contains("replay-window 64 ") && add.contains(" -r 8 "));
            // RFC 2404 keeps 96 bits, and RFC 4868, RFC 4106 and RFC 7634 keep 128.
            let ending = if cipher == "null" {
                "\"\""
            } else if cipher.ends_with("sha1") {
                " 96"
            } else {
                " 128"
            };
            assert!(state.ends_with(ending), "{state}");
        }
        let per_sa = if cipher == "null" { 0 } else { 1 + usize::from(cipher.contains("hmac")) };
        assert_eq!(keys(&linux).len(), 6 * per_sa, "{cipher}: every key differs");
    }
}

#[test]
fn keys_are_fresh_unless_given_and_their_files_are_private() {
    let [first, second] = ["name = 'same'"; 2].map(Rendered::of);
    assert!(keys(&first.text("dut/xfrm.batch")).is_disjoint(&keys(&second.text("dut/xfrm.batch"))));
    assert_eq!(fs::metadata(first.path("dut/xfrm.batch")).unwrap().permissions().mode() & 0o077, 0);
    let given = Rendered::of("tunnel.encryption_key = '$(a); \"b\"\u{20}0123456789'")
        .text("dut/xfrm.batch");
    assert_eq!(keys(&given), ["0x242861293b202262222030313233343536373839"].into());
}

#[test]
fn every_freebsd_variation_is_valid_setkey_and_shell() {
    for settings in [
        "mode = 'transport'\nsas = 14\nfamily = 'ipv6'",
        "outer_family = 'ipv6'",
        "routing = 'route'\ndual_stack = true",
        "esn = true\nreplay_window = 128\nnic_offload = true",
    ] {
        let files =
            Rendered::of(&format!("{FREEBSD}dut.clear_interface = 'cxl0.7'\n[tunnel]\n{settings}"));
        assert_eq!(check(&files.path("dut/etc/ipsec.conf"))["mistakes"], Value::Array(Vec::new()));
        succeed(std::process::Command::new("sh").arg("-e").arg(files.path("dut/etc/rc.conf")));
    }
}

#[test]
fn rc_conf_holds_the_lab_of_bsdrp() {
    let rc_conf = Rendered::of(include_str!("../examples/freebsd.toml")).text("dut/etc/rc.conf");
    for line in [
        "gateway_enable=YES",
        "ifconfig_cxl0='inet 198.18.0.202/24 -tso4 -tso6 -lro -vlanhwtso'",
        "ifconfig_cxl1_ipv6='inet6 2001:2:0:1::202/64'",
        "route_test1='-net 198.19.0.0/16 198.18.1.203'",
        "static_arp_test0='198.18.0.201 02:00:00:00:00:01'",
        "ipsec_enable=YES",
    ] {
        assert!(rc_conf.lines().any(|ours| ours == line), "{line} is not in\n{rc_conf}");
    }
}

#[test]
fn pinning_reaches_the_boot_files_of_freebsd() {
    let files = Rendered::of(&format!("{FREEBSD}pinning = {{ rps = true, async_crypto = true }}"));
    assert!(files.text("dut/boot/loader.conf").contains("net.isr.bindthreads=\"1\"\n"));
    assert!(files.text("dut/etc/sysctl.conf").contains("net.inet.ipsec.async_crypto=1\n"));
}

#[test]
fn the_most_sas_render_and_read_back() {
    let files = Rendered::of(&format!("{FREEBSD}tunnel.sas = 10000"));
    let listing =
        succeed(equilibrium().args(["dut", "check"]).arg(files.path("dut/etc/ipsec.conf")));
    assert_eq!(listing.lines().last(), Some("20000 SAs, 20000 policies"));
}

#[test]
fn every_example_plan_renders() {
    let examples = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")).unwrap();
    let plans = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|kind| kind == "toml"));
    let rendered = plans.map(|plan| succeed(equilibrium().args(["dut", "render"]).arg(plan)));
    let has_far_end = |text: &String| {
        let ends = ["### refendpoint/", "### tester/", "### dut/settings.txt"];
        ends.iter().filter(|end| text.contains(**end)).count() == 1
    };
    assert!(rendered.inspect(|text| assert!(has_far_end(text))).count() >= 5);
}

#[test]
fn a_mistake_is_an_error_with_its_line_however_the_file_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("ipsec.conf");
    let text =
        "flush;\n\nadd 198.18.1.1 198.18.1.2 esp 0x1000 -E aes-gcm-16 \"sixteen bytes ok\";\n";
    for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        fs::write(&file, saved).unwrap();
        let fault = error(equilibrium().args(["dut", "check"]).arg(&file));
        assert!(
            fault.contains("line 3: the key has 16 bytes") && !fault.contains("sixteen"),
            "{fault}"
        );
    }
}

/// What `dut check` prints on stdout and on stderr for a sample that has no mistake.
fn listing(sample: &str) -> [String; 2] {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/setkey").join(sample);
    let output = equilibrium().args(["dut", "check"]).arg(file).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
}

#[test]
fn a_policy_is_listed_with_its_ports_protocol_and_level() {
    assert_eq!(
        listing("ssh-exception")[0],
        "line 1: out policy 192.0.2.10/32 -> 192.0.2.20/32 port 22, protocol tcp: none (in clear)
line 2: out policy 192.0.2.10/32 -> 192.0.2.20/32, protocol any: ipsec esp transport (level require)
0 SAs, 2 policies\n"
    );
}

#[test]
fn an_optional_rule_and_a_bgp_key_beside_ike_are_sound() {
    for sample in ["optional-ah", "bgp-key"] {
        let [list, remarks] = listing(sample);
        assert!(list.ends_with("1 SAs, 1 policies\n") && remarks.is_empty(), "{list}{remarks}");
    }
}

#[test]
fn a_file_for_linux_is_listed_and_its_dialect_named() {
    let [list, remarks] = listing("linux-dialect");
    assert!(list.contains("line 1: fwd policy") && list.contains("priority def+5: none"), "{list}");
    assert_eq!(remarks.matches("ipsec-tools").count(), 2, "{remarks}");
}
