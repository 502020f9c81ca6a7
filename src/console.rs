//! Results to stdout and diagnostics to stderr, around the progress bar and without panics.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Result, bail};
use indicatif::{MultiProgress, ProgressBar};
use serde::Serialize;
use signal_hook::consts::SIGPIPE;

use crate::interrupt;

/// Draws on stderr, and only if that is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);
static STDOUT_FAULT: OnceLock<io::Error> = OnceLock::new();

/// Prints a line of the result. If stdout fails, the run stops as it does after a signal.
pub fn say(line: impl Display) {
    if let Err(fault) = BARS.suspend(|| writeln!(io::stdout().lock(), "{line}")) {
        let _ = STDOUT_FAULT.set(fault);
        interrupt::request(SIGPIPE);
    }
}

/// Prints the one document of a `--json` run.
pub fn say_json(document: &impl Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(document)?);
    Ok(())
}

/// Prints a line of progress or diagnosis.
pub fn note(line: impl Display) {
    let _ = BARS.suspend(|| writeln!(io::stderr().lock(), "{line}"));
}

/// Shows `bar` below the text until it is finished or dropped.
pub fn show(bar: ProgressBar) -> ProgressBar {
    BARS.add(bar)
}

/// Lets go of a finished bar.
pub fn forget(bar: &ProgressBar) {
    BARS.remove(bar);
}

/// Fails if results were lost for any reason but that their reader left.
pub fn check_stdout() -> Result<()> {
    match STDOUT_FAULT.get() {
        Some(fault) if fault.kind() != io::ErrorKind::BrokenPipe => {
            bail!("cannot write the result to stdout: {fault}")
        }
        _ => Ok(()),
    }
}
