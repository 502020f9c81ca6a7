//! A folder of results that survives any exit: `run.json`, and one file in `points/` for each point.
//!
//! Every file appears whole or not at all. Each carries the fingerprint of the settings, so that
//! points of different runs cannot mix. The folder is locked while a run writes to it.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use nix::fcntl::{Flock, FlockArg};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::MAX_POINTS;
use super::scrub::{scrub, without_keys};
use crate::{input, interrupt};

/// The version of the folder's layout and of its files.
pub const FORMAT: u32 = 1;
const MANIFEST: &str = "run.json";
const POINTS: &str = "points";
/// Only the holder of the lock writes it, so one name does, and what a crash leaves is reused.
const UNFINISHED: &str = ".unfinished";
/// What a run or its report would write, and others' folders are likely to hold.
const SIGNS_OF_USE: [&str; 7] =
    [POINTS, "README.md", "index.html", "summary.json", "results.csv", "gnuplot.data", "RAW"];
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_STEM_BYTES: usize = 160;

/// Which command's results a folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Sweep,
    Hosts,
}

/// `run.json`: what a run set out to measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    pub format: u32,
    pub kind: Kind,
    /// The version of equilibrium that began the run.
    pub version: String,
    /// When, in RFC 3339.
    pub started: String,
    pub title: Option<String>,
    pub description: Option<String>,
    /// The SHA-256 of `kind`, `series` and `settings`.
    pub fingerprint: String,
    /// The names of the series, in the order of the plan.
    pub series: Vec<String>,
    /// How often each is measured.
    pub repeats: u32,
    /// All that decides what is measured and how, without keys.
    pub settings: Value,
    /// The arguments that began the run.
    #[serde(default)]
    pub command: Vec<String>,
}

impl Manifest {
    /// A run that begins now. The title, description and repeats may change when it resumes.
    pub fn new(kind: Kind, series: Vec<String>, repeats: u32, mut settings: Value) -> Self {
        scrub(&mut settings);
        let mut identity = serde_json::json!([kind, series, settings]);
        identity.sort_all_objects();
        let arguments = std::env::args_os().skip(1);
        Self {
            format: FORMAT,
            kind,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: timestamp(SystemTime::now()),
            title: None,
            description: None,
            fingerprint: hex::encode(Sha256::digest(identity.to_string())),
            series,
            repeats,
            settings,
            command: arguments.map(|argument| argument.to_string_lossy().into_owned()).collect(),
        }
    }

    /// Reads the manifest of `folder`; `None` if it has none.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST);
        path.exists().then(|| read_document(&path)).transpose()
    }

    /// How many points a finished run has.
    pub fn points(&self) -> usize {
        self.series.len().saturating_mul(self.repeats as usize)
    }
}

/// One measurement of one series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Point<T> {
    pub format: u32,
    /// That of the run.
    pub fingerprint: String,
    pub series: String,
    /// From 1.
    pub repeat: u32,
    /// In RFC 3339.
    pub started: String,
    /// How long it took by the clock.
    pub seconds: f64,
    /// Why the point failed. A failed point is measured again when the run resumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What was measured; of a failed point, as much as there is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<T>,
}

impl<T> Point<T> {
    /// What was measured, unless the point failed.
    pub fn finished(&self) -> Option<&T> {
        self.data.as_ref().filter(|_| self.error.is_none())
    }
}

/// The right to add points to a folder.
pub struct Store {
    folder: PathBuf,
    manifest: Manifest,
    lock: Flock<File>,
}

impl Store {
    /// Begins a run in `folder`, or resumes the one there if it has the same settings.
    pub fn open(folder: &Path, mut manifest: Manifest) -> Result<Self> {
        let shown = folder.display();
        ensure!(
            manifest.points() <= MAX_POINTS,
            "this makes {} points and the limit is {MAX_POINTS}: split the plan",
            manifest.points()
        );
        let handle = fs::create_dir_all(folder)
            .and_then(|()| File::open(folder))
            .with_context(|| format!("cannot use {shown} as the result folder"))?;
        let lock = Flock::lock(handle, FlockArg::LockExclusiveNonblock).map_err(|(_, fault)| {
            if fault == Errno::EWOULDBLOCK {
                anyhow!("another run is writing to {shown}: wait for it, or give another --out")
            } else {
                anyhow!("cannot lock {shown} ({fault}): give an --out on a local disk")
            }
        })?;
        let earlier = Manifest::read(folder)?;
        match &earlier {
            Some(earlier) if earlier.fingerprint == manifest.fingerprint => {
                manifest = Manifest {
                    title: manifest.title,
                    description: manifest.description,
                    repeats: manifest.repeats.max(earlier.repeats),
                    ..earlier.clone()
                };
            }
            // A first try that measured nothing, for a wrong port say, leaves nothing to protect.
            Some(_) if !has_finished_point(folder)? => {
                point_files(folder)?.iter().try_for_each(fs::remove_file)?;
            }
            Some(earlier) => bail!(
                "{shown} holds results that were measured with other settings ({}): \
                 give another --out, or go back to those settings to resume",
                difference(earlier, &manifest)
            ),
            None => {
                if let Some(name) = SIGNS_OF_USE.iter().find(|name| folder.join(name).exists()) {
                    bail!("{shown} holds {name} from something else: give a new or empty --out");
                }
            }
        }
        let store = Self { folder: folder.to_owned(), manifest, lock };
        if earlier.as_ref() != Some(&store.manifest) {
            store.write(Path::new(MANIFEST), &serde_json::to_vec_pretty(&store.manifest)?)?;
        }
        fs::create_dir_all(folder.join(POINTS))
            .with_context(|| format!("cannot write to {shown}"))?;
        store.lock.sync_all()?;
        Ok(store)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The stored point, if it is there and did not fail.
    pub fn finished<T: DeserializeOwned>(&self, series: &str, repeat: u32) -> Result<Option<T>> {
        let path = self.folder.join(point_path(series, repeat));
        if !path.exists() {
            return Ok(None);
        }
        let point: Point<T> = read_point(&path, &self.manifest)
            .context("delete the point's file to have it measured again")?;
        Ok(point.data.filter(|_| point.error.is_none()))
    }

    /// Puts a point on disk. It failed if it has an `error`.
    pub fn record<T: Serialize>(
        &self,
        series: &str,
        repeat: u32,
        started: SystemTime,
        data: Option<&T>,
        error: Option<String>,
    ) -> Result<()> {
        let point = Point {
            format: FORMAT,
            fingerprint: self.manifest.fingerprint.clone(),
            series: series.to_owned(),
            repeat,
            started: timestamp(started),
            seconds: started.elapsed().unwrap_or_default().as_millis() as f64 / 1e3,
            error: error.as_deref().map(without_keys),
            data,
        };
        self.write(&point_path(series, repeat), &serde_json::to_vec(&point)?)
    }

    fn write(&self, name: &Path, json: &[u8]) -> Result<()> {
        let (unfinished, path) = (self.folder.join(UNFINISHED), self.folder.join(name));
        let write = || {
            let mut file = File::create(&unfinished)?;
            file.write_all(json)?;
            file.write_all(b"\n")?;
            file.sync_all()?;
            fs::rename(&unfinished, &path)?;
            File::open(path.parent().unwrap_or(&self.folder))?.sync_all()
        };
        write().map_err(|fault| {
            let _ = fs::remove_file(&unfinished);
            anyhow!(
                "cannot write {}: {fault}. The finished points are kept: \
                 mend this, and the same command resumes",
                path.display()
            )
        })
    }
}

/// A folder's contents.
pub struct Stored<T> {
    pub manifest: Manifest,
    /// In the order of the plan, then of the repeats.
    pub points: Vec<Point<T>>,
    /// Files that were left out, each with the reason.
    pub left_out: Vec<String>,
}

impl<T: DeserializeOwned> Stored<T> {
    /// Reads the points of `folder`, which a run may still be adding to.
    pub fn read(folder: &Path, manifest: Manifest) -> Result<Self> {
        let places: HashMap<&String, usize> = manifest.series.iter().zip(0..).collect();
        let (mut points, mut left_out) = (Vec::new(), Vec::new());
        for path in point_files(folder)? {
            interrupt::check()?;
            match read_point::<T>(&path, &manifest) {
                Ok(point) if places.contains_key(&point.series) => points.push(point),
                Ok(_) => left_out.push(format!("{} is of no series of this run", path.display())),
                Err(fault) => left_out.push(format!("{fault:#}")),
            }
        }
        points.sort_by_cached_key(|point| (places[&point.series], point.repeat));
        Ok(Self { manifest, points, left_out })
    }

    /// The points of each series that has any.
    pub fn by_series(&self) -> impl Iterator<Item = &[Point<T>]> {
        self.points.chunk_by(|a, b| a.series == b.series)
    }

    /// What a reader must know is missing: failed points, unread files, an unfinished run.
    pub fn gaps(&self) -> Vec<String> {
        let (stored, planned) = (self.points.len(), self.manifest.points());
        let unfinished = (stored < planned)
            .then(|| format!("The run is not finished: {stored} of {planned} points are stored."));
        let failed = self.points.iter().filter_map(|Point { series, repeat, error, .. }| {
            Some(format!("{series}, run {repeat}, failed: {}", error.as_ref()?))
        });
        let left_out = self.left_out.iter().map(|reason| format!("Left out: {reason}"));
        unfinished.into_iter().chain(failed).chain(left_out).collect()
    }
}

fn point_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let points = folder.join(POINTS);
    let entries = match fs::read_dir(&points) {
        Err(fault) if fault.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_context(|| format!("cannot read {}", points.display()))?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "json") {
            paths.push(path);
        }
        ensure!(paths.len() <= MAX_POINTS, "{} holds over {MAX_POINTS} points", points.display());
    }
    paths.sort();
    Ok(paths)
}

/// A file that cannot be read counts: it may be all that is left of a result.
fn has_finished_point(folder: &Path) -> Result<bool> {
    let failed = |path| read_document::<Point<Value>>(path).is_ok_and(|p| p.error.is_some());
    Ok(!point_files(folder)?.iter().map(PathBuf::as_path).all(failed))
}

fn read_point<T: DeserializeOwned>(path: &Path, manifest: &Manifest) -> Result<Point<T>> {
    let point: Point<T> = read_document(path)?;
    ensure!(
        point.fingerprint == manifest.fingerprint,
        "{} was measured with other settings",
        path.display()
    );
    ensure!(
        path.ends_with(point_path(&point.series, point.repeat)),
        "{} is a copy of another point",
        path.display()
    );
    Ok(point)
}

fn read_document<T: DeserializeOwned>(path: &Path) -> Result<T> {
    ensure!(path.is_file(), "{} is not a file", path.display());
    parse_document(&input::read_text(path, MAX_FILE_BYTES)?)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Reads a manifest or a point, unless a later version wrote it.
pub fn parse_document<T: DeserializeOwned>(text: &str) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_str(text)?;
    ensure!(
        format == FORMAT,
        "it has format {format} and this version reads format {FORMAT}: upgrade equilibrium"
    );
    Ok(serde_json::from_str(text)?)
}

fn point_path(series: &str, repeat: u32) -> PathBuf {
    Path::new(POINTS).join(format!("{}.{repeat}.json", file_stem(series)))
}

/// `name` as one word that is harmless in a path, a shell, a URL and a gnuplot file.
///
/// A plain name stays as it is; any other gains a hash, so that different names stay different.
pub fn file_stem(name: &str) -> String {
    let plain = |(place, letter): (usize, char)| {
        let keep = letter.is_ascii_alphanumeric() || (place > 0 && "._-+".contains(letter));
        if keep { letter } else { '_' }
    };
    let stem: String = name.chars().take(MAX_STEM_BYTES).enumerate().map(plain).collect();
    if stem == name && !name.is_empty() {
        return stem;
    }
    format!("{stem}-{}", hex::encode(&Sha256::digest(name)[..6]))
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH)).to_string()
}

/// The first setting in which two runs differ.
fn difference(earlier: &Manifest, now: &Manifest) -> String {
    fn first(path: &str, earlier: &Value, now: &Value) -> Option<String> {
        if let (Value::Object(a), Value::Object(b)) = (earlier, now) {
            return (a.keys().chain(b.keys()))
                .find_map(|key| first(&format!("{path}.{key}"), &earlier[key], &now[key]));
        }
        let shown = |value: &Value| match value {
            Value::Null => "not set".to_owned(),
            other => format!("{:.80}", other.to_string()),
        };
        let name = path.trim_start_matches('.');
        (earlier != now).then(|| format!("{name} was {} and is now {}", shown(earlier), shown(now)))
    }
    if earlier.kind != now.kind {
        return "by another command".to_owned();
    }
    first("", &earlier.settings, &now.settings).unwrap_or_else(|| "other series".to_owned())
}
