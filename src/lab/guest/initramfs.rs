//! The archive that a guest starts from: boot files, and all that sets it apart from the image.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use cpio::newc::{Builder, ModeFileType, trailer};

use super::{Image, ssh};
use crate::lab::Node;

/// Writes the archive for `node`, which will run `gateway_script` at each boot.
pub fn write(path: &Path, node: Node, image: &Image, gateway_script: &str) -> Result<()> {
    let init = include_str!("init.sh").replacen("/bin/sh", "/boot/busybox sh", 1);
    let mut archive =
        Archive { out: BufWriter::new(File::create(path)?), folders: BTreeSet::new() };
    archive.add("init", 0o755, init.as_bytes())?;
    for file in fs::read_dir(image.boot_files())? {
        let file = file?;
        let name = format!("boot/{}", file.file_name().display());
        archive.add(&name, 0o755, &fs::read(file.path())?)?;
    }
    archive.add("files/etc/hostname", 0o644, format!("{node}\n").as_bytes())?;
    archive.add("files/etc/lab/boot", 0o755, include_bytes!("boot.sh"))?;
    archive.add("files/etc/lab/gateway", 0o600, gateway_script.as_bytes())?;
    archive.add("files/usr/local/sbin/start-ike", 0o755, include_bytes!("start-ike.sh"))?;
    for (name, mode, content) in ssh::server_files()? {
        archive.add(&format!("files/etc/lab/{name}"), mode, &content)?;
    }
    Ok(trailer(archive.out)?.flush()?)
}

struct Archive {
    out: BufWriter<File>,
    folders: BTreeSet<String>,
}

impl Archive {
    fn add(&mut self, name: &str, mode: u32, content: &[u8]) -> Result<()> {
        // The kernel makes no folder that the archive does not list.
        for folder in name.match_indices('/').map(|(end, _)| &name[..end]) {
            if self.folders.insert(folder.to_owned()) {
                self.entry(folder, ModeFileType::Directory, 0o755, &[])?;
            }
        }
        self.entry(name, ModeFileType::Regular, mode, content)
    }

    fn entry(&mut self, name: &str, kind: ModeFileType, mode: u32, content: &[u8]) -> Result<()> {
        let header = Builder::new(name).mode(mode).set_mode_file_type(kind);
        let mut entry = header.write(&mut self.out, content.len().try_into()?);
        entry.write_all(content)?;
        entry.finish()?;
        Ok(())
    }
}
