//! The search, which runs when no command is named.

mod flags;
pub mod values;

use anyhow::Result;
use clap::Args;

pub use flags::{FrameArgs, GoalArgs, PathArgs, SourceArgs};

use super::Exit;
use super::tester::TesterArgs;
use crate::console;
use crate::procedure::{self, Settings};

#[derive(Args, Debug)]
pub struct SearchArgs {
    #[command(flatten)]
    tester: TesterArgs,
    #[command(flatten)]
    frames: FrameArgs,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    goal: GoalArgs,
}

pub fn run(args: SearchArgs) -> Result<Exit> {
    let base = Settings { router_mode: args.frames.router_mode, ..Settings::default() };
    let settings = args.goal.settings(base)?;
    let mut measurer = args.source.open(&args.tester, args.frames.frames(args.tester.family())?)?;
    console::say_json(&procedure::find_equilibrium(measurer.as_mut(), &settings, &mut |_| {})?)?;
    Ok(Exit::Success)
}
