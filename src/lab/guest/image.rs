//! The guests' kernel and read-only disk, made once from Debian's packages and kept in a cache.
//!
//! Packages are only downloaded and unpacked: nothing is installed, and no package script runs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{Flock, FlockArg};
use nix::unistd::geteuid;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::lab::tool::{self, APT_GET, DEPMOD, MKE2FS, MODPROBE, SH, UNSHARE};
use crate::{console, interrupt};

/// Each line is resolved by itself, because the two IKE daemons refuse to be installed together.
const PACKAGES: [&str; 3] = [
    "base-files bash busybox-static coreutils dash diffutils ethtool findutils grep iperf3 \
     iproute2 iputils-ping kmod libc-bin mawk mount nftables openssh-server openvpn procps sed \
     sudo tcpdump util-linux wireguard-tools",
    "libreswan",
    "strongswan-charon strongswan-swanctl libstrongswan-standard-plugins \
     libstrongswan-extra-plugins",
];
const KERNEL_PACKAGE: &str = "linux-image-cloud-amd64";
/// Prefixes of dependencies that serve only installation, or features that no gateway uses.
const LEFT_OUT: [&str; 7] =
    ["perl", "libperl", "libicu", "bind9", "strongswan-starter", "initramfs-tools", "usrmerge"];
/// What the kernel needs to reach its disk.
const BOOT_MODULES: [&str; 3] = ["virtio_pci", "virtio_blk", "overlay"];
const UNPACK: &str = include_str!("unpack.sh");

/// A folder that holds a finished image.
#[derive(Serialize, Deserialize)]
pub struct Image {
    folder: PathBuf,
}

impl Image {
    pub fn cached_or_built() -> Result<Self> {
        let cache = cache_folder()?;
        let recipe = format!("{PACKAGES:?}{KERNEL_PACKAGE}{LEFT_OUT:?}{BOOT_MODULES:?}{UNPACK}");
        let version = hex::encode(&Sha256::digest(recipe)[..6]);
        let image = Self { folder: cache.join(format!("guest-{version}")) };
        if image.folder.exists() {
            return Ok(image);
        }
        ensure!(
            cfg!(target_arch = "x86_64") && APT_GET.path().is_some(),
            "the guests are made from Debian's amd64 packages, which this machine cannot fetch: \
             copy {} from a Debian machine, or use --form namespaces",
            image.folder.display()
        );
        tool::require(&[DEPMOD, MODPROBE, MKE2FS])?;
        let _lock = lock(&cache).with_context(|| {
            format!("cannot write to {}: set EQUILIBRIUM_CACHE to another folder", cache.display())
        })?;
        if !image.folder.exists() {
            console::note(format_args!(
                "Making the guests' image from Debian's packages, once, in {}",
                image.folder.display()
            ));
            // One name for all attempts, so that the next clears away one that was killed.
            let workshop = cache.join("unfinished");
            let _ = fs::remove_dir_all(&workshop);
            let built = build(&workshop).and_then(|made| Ok(fs::rename(made, &image.folder)?));
            let _ = fs::remove_dir_all(&workshop);
            built.context("cannot make the guests' image")?;
        }
        Ok(image)
    }

    pub fn kernel(&self) -> PathBuf {
        self.folder.join("vmlinuz")
    }

    pub fn disk(&self) -> PathBuf {
        self.folder.join("root.ext4")
    }

    /// Holds busybox, and modules whose names sort in the order of loading.
    pub fn boot_files(&self) -> PathBuf {
        self.folder.join("boot")
    }

    /// Records whether KVM worked since this machine last started.
    pub fn kvm_record(&self) -> PathBuf {
        self.folder.join("kvm")
    }
}

fn cache_folder() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|text| !text.is_empty()).map(PathBuf::from);
    let folder = variable("EQUILIBRIUM_CACHE")
        .or_else(|| Some(variable("XDG_CACHE_HOME")?.join("equilibrium")))
        .or_else(|| Some(std::env::home_dir()?.join(".cache/equilibrium")))
        .context("there is no home folder for the guests' image: set EQUILIBRIUM_CACHE")?;
    Ok(std::path::absolute(folder)?)
}

/// Waits for any other process that is making an image.
fn lock(cache: &Path) -> Result<Flock<File>> {
    fs::create_dir_all(cache)?;
    loop {
        match Flock::lock(File::open(cache)?, FlockArg::LockExclusiveNonblock) {
            Err((_, nix::Error::EWOULDBLOCK)) => interrupt::sleep(Duration::from_millis(200)),
            other => return Ok(other.map_err(|(_, fault)| fault)?),
        }
        interrupt::check()?;
    }
}

/// Returns the folder, inside `workshop`, that holds the image.
fn build(workshop: &Path) -> Result<PathBuf> {
    let image = Image { folder: workshop.join("image") };
    fs::create_dir_all(image.boot_files())?;
    download(workshop).context(
        "cannot fetch Debian's packages (if apt's lists are old, run: sudo apt-get update)",
    )?;
    interrupt::check()?;
    tool::feed(SH.mortal_command().arg("-e").current_dir(workshop), UNPACK)?;
    interrupt::check()?;

    let root = workshop.join("root");
    let kernel = fs::read_dir(root.join("lib/modules"))?.next().context("no kernel was fetched")?;
    let release = kernel?.file_name().to_string_lossy().into_owned();
    fs::rename(root.join(format!("boot/vmlinuz-{release}")), image.kernel())?;
    tool::output(DEPMOD.command().arg("-b").arg(&root).arg(&release))?;
    copy_boot_files(&root, &release, &image.boot_files())?;

    // The guest's files must belong to root, as ours seem to in a user namespace.
    let mut mke2fs = UNSHARE.mortal_command();
    mke2fs.args((!geteuid().is_root()).then_some("--map-root-user"));
    mke2fs.args(["mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d"]);
    tool::output(mke2fs.arg(&root).arg(image.disk()).arg("1G"))?;
    File::open(image.disk())?.sync_all()?;
    Ok(image.folder)
}

fn download(workshop: &Path) -> Result<()> {
    // With no record of installed packages, apt lists every dependency. Its index of that view
    // must not replace the machine's own.
    let apt = |action: &[&str]| {
        let mut apt = APT_GET.mortal_command();
        apt.current_dir(workshop).args(["-o", "Dir::State::status=/dev/null"]);
        apt.args(["-o", "Dir::Cache::pkgcache=./index", "-o", "Dir::Cache::srcpkgcache="]);
        apt.args(action);
        apt
    };
    let resolve = |wanted: &str| {
        let mut apt = apt(&["--simulate", "--no-install-recommends", "install"]);
        tool::output(apt.args(wanted.split_whitespace())).map(|plan| installed_by(&plan))
    };
    let mut packages = resolve(KERNEL_PACKAGE)?;
    packages.retain(|name| name.starts_with("linux-") && name.contains("cloud"));
    for wanted in PACKAGES {
        packages.extend(resolve(wanted)?);
        interrupt::check()?;
    }
    packages.retain(|name| !LEFT_OUT.iter().any(|prefix| name.starts_with(prefix)));
    tool::output(apt(&["-qq", "-o", "Acquire::Retries=3", "download"]).args(packages)).map(drop)
}

/// The packages in the output of `apt-get --simulate install`.
fn installed_by(plan: &str) -> BTreeSet<String> {
    let names = plan.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    names.map(str::to_owned).collect()
}

fn copy_boot_files(root: &Path, release: &str, folder: &Path) -> Result<()> {
    fs::copy(root.join("bin/busybox"), folder.join("busybox"))?;
    let mut modprobe = MODPROBE.command();
    modprobe.args(["-C", "/dev/null", "--show-depends", "-S", release, "-d"]).arg(root);
    let steps = tool::output(modprobe.arg("-a").args(BOOT_MODULES))?;
    let mut copied = BTreeSet::new();
    for module in steps.lines().filter_map(|step| step.trim().strip_prefix("insmod ")) {
        if copied.insert(module) {
            let name = module.rsplit('/').next().unwrap_or(module);
            fs::copy(module, folder.join(format!("{:02}-{name}", copied.len())))?;
        }
    }
    Ok(())
}
