//! What is refused before anything is sent.

use std::os::unix::fs::PermissionsExt;

use crate::common::{equilibrium, error, words};

/// The run's `ssh` is this script.
fn refusal(ssh: &str, line: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let programs = [
        ("ssh", ssh),
        ("equilibrium", "echo '0.0.9 (protocol 0, little-endian)'"),
        ("uname", "echo FreeBSD arm64"),
    ];
    for (name, script) in programs {
        let path = folder.path().join(name);
        std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let path = format!("{}:/usr/bin:/bin", folder.path().display());
    error(equilibrium().args(words(line)).env("PATH", path))
}

#[test]
fn flags_that_cannot_work_are_named() {
    let far = "--rx-host far --to 192.0.2.2";
    for (line, cause) in [
        (far.to_owned(), "say with -l"),
        (format!("{far} -l 500k"), "at least 1.000 Mb/s"),
        (format!("{far} -l 10kpps"), "a bit rate"),
        (format!("trial {far} -l 20M --mbps 20"), "allows 19.15 Mb/s"),
        (format!("soak {far} -l 20M --mbps 21 --seconds 5"), "allows 19.15 Mb/s"),
        (format!("{far} -l 20M --search classic"), "classic search overloads"),
        (format!("rfc2544 {far} -l 20M"), "RFC 6815"),
        (format!("{far} -l 20M -6"), "carries only IPv4"),
        (format!("{far} -l 20M --source-ports 1000-3000"), "2001 flows"),
        (format!("{far} -l 20M --rx-host other"), "--rx-host once"),
        (format!("{far} -l 20M -t eth2"), "cannot be used with"),
        ("--rx-host far --to 224.0.0.1 -l 20M".to_owned(), "one machine"),
        ("--rx-host far --to 2001:db8::2 -l 20M -p".to_owned(), "18 bytes"),
        ("--to 192.0.2.2 -l 20M".to_owned(), "give --rx-host"),
        ("--rx-host far -t eth2".to_owned(), "-r IF"),
        ("--rx-host far -t eth2 -r eth3 --peer".to_owned(), "only on one machine"),
        ("--rx-host=-oProxyCommand=x -t eth2 -r eth3".to_owned(), "not a name"),
    ] {
        let fault = refusal("echo 'ssh was run' >&2; exit 255", &line);
        assert!(fault.contains(cause), "{line}: {fault}");
    }
}

#[test]
fn a_far_side_that_cannot_be_a_half_is_explained() {
    for (ssh, cause) in [
        (
            "echo 'Permission denied.' >&2; exit 255",
            "(Permission denied.): check that `ssh far true`",
        ),
        ("echo Welcome; exec sh -s", "has equilibrium 0.0.9"),
        ("exec sh -s", "cannot run on FreeBSD/arm64"),
        ("echo '== ready'; echo nonsense; cat >/dev/null", "cannot be read"),
    ] {
        let fault = refusal(ssh, "--tx-host far --rx-host far --to 192.0.2.2 -l 20M");
        assert!(fault.contains(cause), "{ssh}: {fault}");
    }
}
