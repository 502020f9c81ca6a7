//! `equilibrium half`: what a run starts on each machine of `--tx-host` and `--rx-host`.

use clap::Args;

use super::Exit;
use crate::support::console;
use crate::tester::half;

/// Be one half of another run's tester, controlled through stdin and stdout
#[derive(Args, Debug)]
pub struct HalfArgs {
    /// Print the version that the run must have
    #[arg(long)]
    identify: bool,
}

pub fn run(args: &HalfArgs) -> Exit {
    if args.identify {
        console::say(half::message::version());
    } else {
        half::serve();
    }
    Exit::Success
}
