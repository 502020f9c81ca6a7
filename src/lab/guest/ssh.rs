//! Keys and settings with which `ssh dut` and `ssh reference` reach the guests from the tester.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};

use crate::dut::shell::quote;
use crate::lab::network::management_address;
use crate::lab::tool::{self, SSH, SSH_KEYGEN};
use crate::lab::{Node, PRIVATE_FOLDER};

const SERVER_SETTINGS: &str = "\
HostKey /etc/lab/host_key
AuthorizedKeysFile /etc/lab/authorized_keys
PasswordAuthentication no
MaxStartups 100
MaxSessions 100
Subsystem sftp internal-sftp
";

fn private(name: &str) -> String {
    format!("{PRIVATE_FOLDER}/{name}")
}

/// Makes this lab's keys, and the `ssh` that commands in the lab find first.
pub fn prepare() -> Result<()> {
    for key in ["host_key", "user_key"] {
        let options = ["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", &private(key)];
        tool::output(SSH_KEYGEN.command().args(options)).context("cannot make the lab's keys")?;
    }
    let host_key = fs::read_to_string(private("host_key.pub"))?;
    fs::write(private("known_hosts"), format!("* {host_key}"))?;
    fs::write(private("ssh_config"), client_settings())?;

    // Only -F outranks the user's own settings, in which "dut" may well be a real machine.
    let ssh = SSH.path().context("ssh is not installed")?;
    let ssh = quote(ssh.display());
    let wrapper = private("bin/ssh");
    fs::write(&wrapper, format!("#!/bin/sh\nexec {ssh} -F {} \"$@\"\n", private("ssh_config")))?;
    Ok(fs::set_permissions(wrapper, Permissions::from_mode(0o755))?)
}

fn client_settings() -> String {
    let hosts = Node::GATEWAYS
        .map(|node| format!("Host {node}\n  HostName {}\n", management_address(node)))
        .concat();
    // The default key exchange takes an emulated guest seconds.
    format!(
        "{hosts}Host *
  User root
  IdentityFile {PRIVATE_FOLDER}/user_key
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile {PRIVATE_FOLDER}/known_hosts
  StrictHostKeyChecking yes
  KexAlgorithms curve25519-sha256
  ConnectTimeout 60
  ServerAliveInterval 15
"
    )
}

/// The files that sshd expects in a guest's `/etc/lab`: name, mode and content.
pub fn server_files() -> Result<[(&'static str, u32, Vec<u8>); 3]> {
    Ok([
        ("sshd_config", 0o644, SERVER_SETTINGS.into()),
        ("host_key", 0o600, fs::read(private("host_key"))?),
        ("authorized_keys", 0o644, fs::read(private("user_key.pub"))?),
    ])
}
