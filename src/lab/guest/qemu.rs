//! Starts QEMU, and waits for its guest.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::{Image, initramfs};
use crate::dut::shell::hide_keys;
use crate::interrupt;
use crate::lab::network::Port;
use crate::lab::tool::{IP, QEMU};
use crate::lab::{Form, Node, PRIVATE_FOLDER, Shape};

const POLL: Duration = Duration::from_millis(100);
/// An emulated guest needs about ten seconds of a core, and may have to share that core.
const BOOT_LIMIT: Duration = Duration::from_secs(300);
/// KVM takes about a second to start a kernel. Where it is nested, it may never do so.
const KVM_LIMIT: Duration = Duration::from_secs(5);

/// What `boot.sh` prints last.
const READY: &str = "lab guest is ready";
/// What the kernel prints when it has nothing left to run.
const PANIC: &str = "Kernel panic";

/// A QEMU process, which ends when this is dropped.
struct Machine(Child);

impl Machine {
    /// `command` ends in QEMU's name. The guest's console and QEMU's complaints go to `log`.
    fn start(mut command: Command, image: &Image, kernel_flags: &str, log: File) -> Result<Self> {
        command.args(["-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio"]);
        command.arg("-kernel").arg(image.kernel());
        command.args(["-append", &format!("console=ttyS0 quiet {kernel_flags}")]);
        command.stdout(log.try_clone()?).stderr(log);
        command.spawn().map(Self).context("cannot start QEMU")
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Whether KVM really runs the image's kernel. The answer is kept until this machine restarts.
pub fn kvm_boots(image: &Image) -> Result<bool> {
    if File::options().read(true).write(true).open("/dev/kvm").is_err() {
        return Ok(false);
    }
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let record = fs::read_to_string(image.kvm_record()).unwrap_or_default();
    if let Some(answer) = record.strip_prefix(&boot).and_then(|answer| answer.parse().ok()) {
        return Ok(answer);
    }
    let mut log = tempfile::tempfile()?;
    let mut command = QEMU.mortal_command();
    command.args(["-accel", "kvm", "-cpu", "host", "-m", "256", "-no-reboot"]);
    // With no disk, a kernel that starts well panics at the end, and that ends QEMU.
    let mut machine = Machine::start(command, image, "panic=-1", log.try_clone()?)?;
    let start = Instant::now();
    while !machine.has_ended() && start.elapsed() < KVM_LIMIT {
        interrupt::sleep(POLL);
        interrupt::check()?;
    }
    drop(machine);
    let mut console = Vec::new();
    log.rewind()?;
    log.read_to_end(&mut console)?;
    let boots = String::from_utf8_lossy(&console).contains("Unable to mount root");
    // A cache that cannot be written only costs the next run this wait.
    let _ = fs::write(image.kvm_record(), format!("{boot}{boots}"));
    Ok(boots)
}

/// A running gateway.
pub struct Guest {
    node: Node,
    machine: Machine,
    console: PathBuf,
}

impl Guest {
    /// Starts `node` on the switch's taps; it runs `gateway_script` as it boots.
    pub fn start(node: Node, shape: &Shape, image: &Image, gateway_script: &str) -> Result<Self> {
        let file = |suffix| Path::new(PRIVATE_FOLDER).join(format!("{node}.{suffix}"));
        let (archive, console) = (file("initramfs"), file("console"));
        initramfs::write(&archive, node, image, gateway_script).with_context(|| {
            format!("cannot use {}: remove its folder", image.boot_files().display())
        })?;

        let mut command = IP.mortal_command();
        command.args(["netns", "exec", "switch", "qemu-system-x86_64"]);
        command.args(hardware(node, shape, image)).arg("-initrd").arg(archive);
        let kernel_flags = match shape.form {
            // These guard against faults of real processors and timers, at a great cost here.
            Form::Emulated => "mitigations=off no_timer_check cryptomgr.notests",
            _ => "",
        };
        let machine = Machine::start(command, image, kernel_flags, File::create(&console)?)?;
        Ok(Self { node, machine, console })
    }

    pub fn wait_until_ready(&mut self) -> Result<()> {
        let start = Instant::now();
        loop {
            let ended = self.machine.has_ended();
            let console = String::from_utf8_lossy(&fs::read(&self.console)?).into_owned();
            if console.contains(READY) {
                return Ok(());
            }
            let node = self.node;
            if ended || console.contains(PANIC) {
                bail!("the lab's {node} did not start: {}", last_words(&console));
            }
            ensure!(
                start.elapsed() < BOOT_LIMIT,
                "the lab's {node} did not start in {BOOT_LIMIT:?} (try --form emulated): {}",
                last_words(&console)
            );
            interrupt::sleep(POLL);
            interrupt::check()?;
        }
    }
}

fn hardware(node: Node, shape: &Shape, image: &Image) -> Vec<String> {
    let (accelerator, cpu) =
        if shape.form == Form::Qemu { ("kvm", "host") } else { ("tcg", "qemu64,+rdrand") };
    let disk = image.disk().to_string_lossy().replace(',', ",,");
    let mut options = vec![
        ("-accel", accelerator.to_owned()),
        ("-cpu", cpu.to_owned()),
        ("-smp", shape.cpus.to_string()),
        ("-m", shape.memory_mib.to_string()),
        ("-drive", format!("file={disk},format=raw,if=virtio,readonly=on")),
    ];
    for port in Port::of_gateway(node) {
        let (tap, mac) = (port.switch_port(), port.mac());
        let mut backend = format!("tap,id={tap},ifname={tap},script=no,downscript=no");
        let mut device = format!("virtio-net-pci,netdev={tap},mac={mac},romfile=");
        if shape.queues > 1 && !port.is_management() {
            backend += &format!(",queues={}", shape.queues);
            // An interrupt for each direction of each queue, and two for control.
            device += &format!(",mq=on,vectors={}", 2 * u32::from(shape.queues) + 2);
        }
        options.extend([("-netdev", backend), ("-device", device)]);
    }
    options.into_iter().flat_map(|(option, value)| [option.to_owned(), value]).collect()
}

/// The lines before any panic, which tell why better than its backtrace does.
fn last_words(console: &str) -> String {
    let before = console.split(PANIC).next().unwrap_or(console);
    let lines: Vec<&str> = before.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match lines[lines.len().saturating_sub(4)..].join("; ") {
        words if words.is_empty() => "its console is silent".to_owned(),
        words => hide_keys(&words),
    }
}
