//! Flags in, text out. Each command has a module here.

mod compare;
#[cfg(target_os = "linux")]
mod demo;
mod doctor;
mod dut;
mod half;
mod hosts;
#[cfg(target_os = "linux")]
mod lab;
#[cfg(not(target_os = "linux"))]
mod linux_only;
mod manual;
mod output;
mod report;
mod rfc2544;
mod schema;
mod search;
mod selftest;
mod soak;
mod sweep;
mod trial;
mod tune;
mod tunnels;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

#[cfg(not(target_os = "linux"))]
use self::{linux_only as demo, linux_only as lab};
use crate::support::{console, interrupt};

const HELP: &str = "\
{about}

Examples:
  equilibrium demo                                  measure a disposable ESP tunnel on this machine
  equilibrium doctor -t eth2 -r eth3                check the ports first
  equilibrium -4 -t eth2 -r eth3                    find the gateway's equilibrium
  equilibrium -6 -t eth2 -r eth3 -s 1200 --json     over IPv6, with larger frames, for a script
  equilibrium --rx-host far --to 10.8.0.2 -l 500M   measure the path to another machine, with no root
  equilibrium sweep -t eth2 -r eth3 --sizes 64,512,1400 --out results

{usage-heading} {usage}

{all-args}";

/// Finds the highest load that a VPN gateway forwards, and names what limits it.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, help_template = HELP)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,

    #[command(flatten)]
    search: search::SearchArgs,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "there is one value of it in a run")]
enum Command {
    Trial(trial::TrialArgs),
    Demo(demo::DemoArgs),
    Lab(lab::LabArgs),
    Doctor(doctor::DoctorArgs),
    Selftest(selftest::SelftestArgs),
    Rfc2544(rfc2544::Rfc2544Args),
    Soak(soak::SoakArgs),
    Dut(dut::DutArgs),
    Sweep(sweep::SweepArgs),
    Report(report::ReportArgs),
    Compare(compare::CompareArgs),
    Hosts(hosts::HostsArgs),
    Tunnels(tunnels::TunnelsArgs),
    Tune(tune::TuneArgs),
    #[command(hide = true)]
    Manual(manual::ManualArgs),
    #[command(hide = true)]
    Half(half::HalfArgs),
}

/// How a command that did its job ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    Success,
    /// A regression, or a missed `--expect`.
    BelowExpectation,
    /// The exit code of a program that the user had us run.
    #[cfg(target_os = "linux")]
    Of(u8),
}

fn run(cli: Cli) -> Result<Exit> {
    match cli.command {
        None => search::run(cli.search),
        Some(Command::Trial(args)) => trial::run(args),
        Some(Command::Demo(args)) => demo::run(args),
        Some(Command::Lab(args)) => lab::run(args),
        Some(Command::Doctor(args)) => doctor::run(args),
        Some(Command::Selftest(args)) => selftest::run(args),
        Some(Command::Rfc2544(args)) => rfc2544::run(args),
        Some(Command::Soak(args)) => soak::run(args),
        Some(Command::Dut(args)) => dut::run(args),
        Some(Command::Sweep(args)) => sweep::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Compare(args)) => compare::run(args),
        Some(Command::Hosts(args)) => hosts::run(args),
        Some(Command::Tunnels(args)) => tunnels::run(args),
        Some(Command::Tune(args)) => tune::run(args),
        Some(Command::Manual(args)) => manual::run(args),
        Some(Command::Half(args)) => Ok(half::run(&args)),
    }
}

/// Runs the `equilibrium` command with this process's arguments.
pub fn run_command_line() -> ExitCode {
    let ending = match Cli::try_parse() {
        Ok(cli) => interrupt::install().and_then(|()| run(cli)),
        Err(usage) => explain(&usage),
    };
    crate::remote::connection::close_all();
    let report = |fault: anyhow::Error| console::note(format_args!("ERROR: {fault:#}"));
    if let Err(fault) = console::check_stdout() {
        report(fault);
        return ExitCode::FAILURE;
    }
    let code = match ending {
        Ok(Exit::Success) => 0,
        Ok(Exit::BelowExpectation) => 3,
        #[cfg(target_os = "linux")]
        Ok(Exit::Of(code)) => code,
        Err(fault) => {
            report(fault);
            1
        }
    };
    ExitCode::from(interrupt::signal().map_or(code, |signal| 128 + signal))
}

/// Prints help, or turns bad usage into an error like any other.
fn explain(usage: &clap::Error) -> Result<Exit> {
    let text = usage.render().to_string();
    if usage.use_stderr() {
        anyhow::bail!("{}", text.trim_start_matches("error: ").trim_end());
    }
    console::say(text.trim_end());
    Ok(Exit::Success)
}
