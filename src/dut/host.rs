//! Runs shell scripts on a machine: here, in a network namespace, or through the user's `ssh`.
//!
//! Scripts travel on stdin, so that the keys in them reach no argument list.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::names::Name;
use super::shell;
use crate::input::named_choices;
use crate::interrupt;

/// Enough for anything but bulk work, even on a busy gateway.
const USUAL_LIMIT: Duration = Duration::from_secs(60);
/// How long a stopped script, or a daemon that inherited its pipes, is waited for.
const GRACE: Duration = Duration::from_secs(2);
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
/// The exit code with which `ssh` reports its own failures.
const SSH_FAILED: i32 = 255;

/// How a machine is reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Local,
    /// A namespace known to `ip netns`.
    Namespace(Name),
    /// `config` stands in for the user's `~/.ssh/config`.
    Ssh {
        destination: Name,
        config: Option<PathBuf>,
    },
}

named_choices!(
    /// How a user becomes root. Neither may ask for a password.
    Elevation, "way to become root", { Sudo = "sudo", Doas = "doas" }
);

/// A machine that runs scripts.
#[derive(Clone, Debug)]
pub struct Host {
    /// What messages call it, such as `the DUT`.
    pub label: String,
    pub access: Access,
    pub elevation: Option<Elevation>,
    /// Where on the machine its journal is kept. A reboot should empty it, as it undoes changes.
    pub state_directory: String,
}

/// What a finished script printed.
#[derive(Clone, Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    /// With anything that looks like a key hidden.
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The end of stderr or, if that is empty, the exit code.
    pub fn complaint(&self) -> String {
        let lines: Vec<&str> = self.stderr.lines().filter(|line| !line.trim().is_empty()).collect();
        match (&lines[lines.len().saturating_sub(5)..], self.code) {
            ([], Some(code)) => format!("exit code {code}"),
            ([], None) => "ended by a signal".to_owned(),
            (last, _) => last.join("; "),
        }
    }
}

impl Host {
    pub fn new(label: &str, access: Access) -> Self {
        let state_directory = match &access {
            Access::Namespace(name) => format!("/var/run/equilibrium-{name}"),
            _ => "/var/run/equilibrium".to_owned(),
        };
        Self { label: label.to_owned(), access, elevation: None, state_directory }
    }

    pub fn local(label: &str) -> Self {
        Self::new(label, Access::Local)
    }

    /// Runs `script` under `sh -e` for at most a minute, and returns its stdout if it succeeds.
    pub fn run(&self, script: &str) -> Result<String> {
        self.run_within(script, USUAL_LIMIT)
    }

    pub fn run_within(&self, script: &str, limit: Duration) -> Result<String> {
        let output = self.attempt(script, limit)?;
        if !output.succeeded() {
            bail!("a command failed on {}: {}", self.label, output.complaint());
        }
        Ok(output.stdout)
    }

    /// Runs `script`, and fails only if the machine cannot be reached or `limit` passes.
    ///
    /// Signals do not cut it short, so that it can clean up after one.
    pub fn attempt(&self, script: &str, limit: Duration) -> Result<Output> {
        self.spawn(script)?.finish(limit, || Ok(()))
    }

    /// Starts `script`. It and its children are ended when the [`Job`] or this process is.
    pub fn spawn(&self, script: &str) -> Result<Job> {
        let mut command = self.shell();
        // Its own group keeps Ctrl-C from it, and confines the script's `kill 0`.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| {
            format!("cannot run {} to reach {}", command.get_program().display(), self.label)
        })?;
        let (lifeline, cut) = mpsc::channel::<()>();
        let (stdin, text) = (child.stdin.take(), supervised(script));
        thread::spawn(move || {
            if let Some(mut stdin) = stdin {
                // A failed write shows in the exit code.
                let _ = stdin.write_all(text.as_bytes());
                let _ = cut.recv();
            }
        });
        let (stdout, stderr) = (Capture::of(child.stdout.take()), Capture::of(child.stderr.take()));
        Ok(Job { host: self.clone(), child, lifeline: Some(lifeline), stdout, stderr })
    }

    fn shell(&self) -> Command {
        let elevation = self.elevation.map(|program| program.to_string());
        let mut words: Vec<&str> = elevation.iter().flat_map(|program| [program, "-n"]).collect();
        match &self.access {
            Access::Local => {}
            Access::Namespace(name) => words.extend(["ip", "netns", "exec", name]),
            Access::Ssh { destination, config } => {
                let mut ssh = Command::new("ssh");
                if let Some(config) = config {
                    ssh.arg("-F").arg(config);
                }
                ssh.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=30"]);
                // sudo and doas would drop the variable that tells which session must survive.
                words.extend(["env", "\"SSH_CONNECTION=$SSH_CONNECTION\"", "sh", "-s"]);
                ssh.args(["--", destination, &words.join(" ")]);
                return ssh;
            }
        }
        words.extend(["sh", "-s"]);
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        command
    }
}

/// Wraps `script` in one compound command, so that none of it runs unless all of it arrived, and
/// ends its process group when stdin closes: without a terminal, sshd would leave it running.
fn supervised(script: &str) -> String {
    format!(
        "{{\nexport LC_ALL=C PATH=\"$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin\"\n\
         exec 3<&0\n(read -r _ <&3; kill -TERM 0) >/dev/null 2>&1 &\nwatcher=$!\n\
         (\nset -e\n{script}\n) </dev/null 3<&-\n\
         code=$?\nkill $watcher\nexit $((code == {SSH_FAILED} ? 1 : code))\n}}\n"
    )
}

/// A script that is running.
pub struct Job {
    host: Host,
    child: Child,
    /// Holds the script's stdin open.
    lifeline: Option<Sender<()>>,
    stdout: Capture,
    stderr: Capture,
}

impl Job {
    pub fn is_finished(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Waits for its end. Fails after `limit`, on a signal, or if the machine cannot be reached.
    pub fn wait(self, limit: Duration) -> Result<Output> {
        self.finish(limit, interrupt::check)
    }

    fn finish(mut self, limit: Duration, may_go_on: fn() -> Result<()>) -> Result<Output> {
        let ended = wait_until(limit, || self.is_finished() || may_go_on().is_err());
        may_go_on()?;
        let label = &self.host.label;
        if !ended {
            bail!(
                "{label} gave no answer within {} s: it is hung, overloaded or cut off",
                limit.as_secs()
            );
        }
        let code = self.child.wait()?.code();
        wait_until(GRACE, || self.stdout.reader.is_finished() && self.stderr.reader.is_finished());
        let output =
            Output { code, stdout: self.stdout(), stderr: shell::hide_keys(&self.stderr.text()) };
        if let (Access::Ssh { destination, .. }, Some(SSH_FAILED)) = (&self.host.access, code) {
            bail!(
                "cannot reach {label}: {}; check that `ssh {destination} true` works with no prompt",
                output.complaint()
            );
        }
        Ok(output)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.lifeline = None;
        if !wait_until(GRACE, || self.is_finished()) {
            let _ = self.child.kill();
            wait_until(GRACE, || self.is_finished());
        }
    }
}

fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() >= limit {
            return false;
        }
        thread::sleep(
            (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(20)),
        );
    }
    true
}

/// Empties a pipe as it fills.
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(pipe: Option<impl Read + Send + 'static>) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let filled = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let Some(mut pipe) = pipe.map(|pipe| pipe.take(MAX_OUTPUT_BYTES)) else { return };
            let mut block = [0; 16384];
            while let Ok(length @ 1..) = pipe.read(&mut block) {
                filled.lock().unwrap_or_else(PoisonError::into_inner).extend(&block[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap_or_else(PoisonError::into_inner))
            .into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_stops_at_its_first_failure_and_says_why() {
        let fault = Host::local("the DUT").run("echo broken >&2; false; echo on >&2").unwrap_err();
        assert_eq!(fault.to_string(), "a command failed on the DUT: broken");
    }

    #[test]
    fn a_hung_script_is_an_error() {
        let fault = Host::local("the DUT").run_within("sleep 60", Duration::from_secs(1));
        assert!(fault.unwrap_err().to_string().contains("no answer within 1 s"));
    }

    #[test]
    fn dropping_a_job_ends_its_children() {
        let job = Host::local("test").spawn("sleep 60 & echo started; wait").unwrap();
        assert!(wait_until(USUAL_LIMIT, || job.stdout() == "started\n"));
        // The reader lets go of its buffer when the last process that holds the pipe has ended.
        let buffer = Arc::downgrade(&job.stdout.bytes);
        drop(job);
        assert!(wait_until(Duration::from_secs(30), || buffer.strong_count() == 0));
    }
}
