//! One tunnel: how it comes up, why it does not, and how it goes.

use std::process::Command;

use nix::sys::signal::Signal;

use crate::common::{self, Running, eventually};
use crate::{Bench, FLAGS, PLAN, SITE, TRIAL, is_thorough};

pub fn both_directions_are_exact_and_the_tunnel_is_deleted(bench: &Bench) {
    // The tester is not told any of these.
    bench.set_up(
        &format!("{SITE}proposals = 'aes128-sha256-modp2048'\n[tunnel]\ncipher = 'aes-gcm-256'"),
        str::to_owned,
    );
    bench.plan(SITE);
    let trial = bench.trial("");
    let ike = &trial["ike"];
    assert_eq!(ike["ike_proposal"], "AES_CBC-128/HMAC_SHA2_256_128/PRF_HMAC_SHA2_256/MODP_2048");
    assert_eq!(
        [&ike["esp_proposal"], &ike["gateway_networks"][0]],
        ["AES_GCM_16-256", "10.1.0.0/24"]
    );
    assert!(!trial.to_string().contains("short key"), "{trial}");
    if bench.daemon == "strongswan" {
        let log = bench.on_dut("grep 'parsed IKE_AUTH request' /var/log/ike.log");
        assert!(log.contains("IDi") && !log.contains("INIT_CONTACT"), "{log}");
    }
    if is_thorough() {
        // A limit of 2 Mb/s counts ESP frames of 598 bytes.
        let bucket = "root tbf rate 2mbit burst 3200 limit 12000";
        bench.lab.sh(
            "switch",
            &format!("tc qdisc add dev dut-eth1 {bucket}; tc qdisc add dev tester-eth3 {bucket}"),
        );
        for direction in ["", "--reverse"] {
            let found = common::json(
                &mut bench.run(&format!("{FLAGS} --trial-seconds 5 --json {direction}")),
            );
            println!(
                "{direction} {} Mb/s, limited by {}",
                found["equilibrium"]["mbps"], found["limited_by"]
            );
            let share = found["equilibrium"]["mbps"].as_f64().unwrap() / (2.0 * 542.0 / 598.0);
            assert!((0.95..1.02).contains(&share), "{found}");
        }
        bench.lab.sh("switch", "tc qdisc del dev dut-eth1 root; tc qdisc del dev tester-eth3 root");
    }
}

pub fn each_failure_is_named(bench: &Bench) {
    bench.set_up(SITE, str::to_owned);
    let plan = PLAN.replace("DAEMON", bench.daemon) + SITE;
    for (plan, flags, cause) in [
        (format!("{plan}gateway = '192.0.2.77'"), "--wait 7", "no answer"),
        (format!("{plan}proposals = 'aes128-sha1-ecp384'"), "", "no common proposal for IKE"),
        (plan.clone(), "--cipher chacha20-poly1305", "no common proposal for ESP"),
        (plan.replace("short key", "wrong key"), "", "authentication failed (the gateway refused"),
        (plan.replace("10.2.0.0", "10.3.0.0"), "", "subnets refused"),
    ] {
        bench.write("plan.toml", &plan);
        let fault = common::error(&mut bench.run(&format!("{TRIAL} {FLAGS} {flags}")));
        assert!(fault.contains(cause), "{fault}");
    }
    bench.assert_no_tunnel();
}

pub fn charon_ends_with_the_run(bench: &Bench) {
    bench.set_up(SITE, str::to_owned);
    let on_tester = |script| bench.lab.sh("tester", script);
    let state =
        "pgrep -x charon || :; ip xfrm state; ip xfrm policy; ip -br link; ip route show table all";
    let before = on_tester(state);
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let soak = Running::spawn(&mut bench.run(&format!("soak --pps 50 --seconds 120 {FLAGS}")));
        eventually("frames pass", || bench.on_dut("ip xfrm state").contains("lastused"));
        bench.lab.sh(
            "tester",
            &format!(
                "pgrep -x charon; ip xfrm state | (! grep .); pkill -{} -x equilibrium",
                signal as i32
            ),
        );
        assert_eq!(soak.finish().0, Some(128 + signal as i32));
        eventually("charon has gone", || on_tester(state) == before);
        if signal == Signal::SIGINT {
            bench.assert_no_tunnel();
        }
    }
}

pub fn certificates_serve_in_place_of_a_key(bench: &Bench) {
    let make = "new='openssl req -x509 -newkey rsa:2048 -nodes'
        $new -keyout ca.key -out ca.pem -subj /CN=authority
        $new -keyout stranger.key -out stranger.pem -subj /CN=stranger
        for name in gateway tester; do
            $new -keyout $name.key -out $name.pem -subj /O=Lab/CN=$name -CA ca.pem -CAkey ca.key \\
                -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$name.lab.test
        done
        openssl pkcs12 -export -name gateway -in gateway.pem -inkey gateway.key -certfile ca.pem -passout pass: -out gateway.p12";
    if !common::have("certificates", &["openssl"]) {
        return;
    }
    common::succeed(Command::new("sh").args(["-ec", make]).current_dir(&bench.folder));
    let install = "cd /tmp; tar x; mkdir -p /var/lib/ipsec/nss; nss='-d sql:/var/lib/ipsec/nss'; start-ike libreswan
        cp ca.pem /etc/swanctl/x509ca; cp gateway.pem /etc/swanctl/x509; cp gateway.key /etc/swanctl/private
        pk12util $nss -i gateway.p12 -W ''; certutil $nss -M -n authority -t CT,,";
    let send = ["sh", "-ec", "tar c *.pem *.key *.p12 | ssh -F ssh dut \"set -e; $0\"", install];
    common::succeed(bench.lab.command("tester", &send).current_dir(&bench.folder));
    for name in ["ca.pem", "tester.pem", "tester.key"] {
        let text = std::fs::read_to_string(bench.folder.path().join(name)).unwrap();
        bench.write(name, &format!("\u{feff}{}", text.replace('\n', "\r\n")));
    }
    let names = "identity = 'O=Lab, CN=tester'\ngateway_identity = 'gateway.lab.test'\n";
    bench.set_up(&format!("{names}psk = 'unused'"), |text| {
        let text = text
            .replace("auth = psk", "auth = pubkey")
            .replace("authby=secret", "leftcert=gateway");
        if text.contains(": PSK") { String::new() } else { text }
    });
    let files = format!("{names}certificate = 'tester.pem'\nprivate_key = 'tester.key'\n");
    bench.plan(&format!("{files}authority = 'ca.pem'"));
    let ike = &bench.trial("")["ike"];
    assert_eq!(
        [&ike["authentication"], &ike["gateway_identity"]],
        ["certificate", "gateway.lab.test"]
    );
    bench.plan(&format!("{files}authority = 'stranger.pem'"));
    let fault = common::error(&mut bench.run(&format!("{TRIAL} {FLAGS}")));
    assert!(fault.contains("the tester refused the gateway"), "{fault}");
}

pub fn ipv6_nat_and_a_gateway_that_starts(bench: &Bench) {
    bench.set_up(&format!("{SITE}[tunnel]\nfamily = 'ipv6'\ncipher = 'aes-cbc-256-hmac-sha2-256'\nesn = true\nreplay_window = 128"), str::to_owned);
    let line = "trial --pps 40 --seconds 2 -s 32 --bidirectional --plan plan.toml \
                --sources fd01::200-203 --engine packet --json";
    let trial = common::json(&mut bench.run(line));
    [&trial, &trial["other_direction"]]
        .into_iter()
        .for_each(|way| common::assert_lossless(way, 80));
    assert_eq!(trial["ike"]["esp_proposal"], "AES_CBC-256/HMAC_SHA2_256_128/ESN");

    // The gateway is behind a NAT that forwards to it, so both ends see other addresses.
    bench.set_up(SITE, str::to_owned);
    bench.on_dut(
        "nft 'add table nat; add chain nat in { type nat hook prerouting priority -100; }; \
        add rule nat in ip daddr 198.51.100.1 dnat 192.0.2.1'",
    );
    bench.plan(&format!("{SITE}gateway = '198.51.100.1'"));
    assert_eq!(bench.trial("")["ike"]["udp_encapsulation"], true);
    bench.on_dut("nft delete table nat");

    bench.set_up(&format!("{SITE}start = 'gateway'"), str::to_owned);
    if bench.daemon == "libreswan" {
        bench.on_dut("ipsec route equilibrium-0");
    }
    assert_eq!(bench.trial("")["ike"]["started_by"], "gateway");
}

pub fn a_gateway_with_a_login_is_set_up_and_restored(bench: &Bench) {
    bench.on_dut(&format!("rm -f /etc/swanctl/conf.d/* /etc/ipsec.d/equilibrium.*; start-ike {}; ip xfrm policy flush; ip xfrm state flush", bench.daemon));
    let plan = PLAN
        .replace("DAEMON", bench.daemon)
        .replace("[dut]", "[dut]\nssh = 'dut'\nssh_config = 'ssh'");
    bench.write("plan.toml", &format!("{plan}[tunnel]\nsas = 3"));
    let trial = bench.trial("");
    assert_eq!(trial["evidence"]["encryption"], "verified");
    assert_eq!(trial["evidence"]["gateways"][0]["sas"].as_array().unwrap().len(), 6, "{trial}");
    assert_eq!(bench.on_dut("ip xfrm policy list nosock; find /etc -name 'equilibrium*'"), "");
}
