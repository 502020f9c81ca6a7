//! Drives a search from Rust, here against a modelled gateway.
//!
//! Any other `Measurer`, such as your own traffic generator, can take the simulator's place.

use std::io::{Write, stdout};

use equilibrium::measure::Direction;
use equilibrium::units::{Family, FrameSize};
use equilibrium::{Cipher, Event, Model, Settings, Simulator, find_equilibrium};

fn main() -> anyhow::Result<()> {
    let model = Model::parse(include_str!("gateway.json"))?;
    let frames = FrameSize::from_payload(Family::Ipv4, 500)?.into();
    let mut gateway = Simulator::new(model, Family::Ipv4, frames, Direction::Forward);

    let mut settings = Settings::default();
    settings.tunnel.cipher = Some(Cipher::AesGcm128);

    let result = find_equilibrium(&mut gateway, &settings, &mut |event| {
        if let Event::Finished(trial) = event {
            let _ =
                writeln!(stdout(), "sent {}, forwarded {}", trial.sent_mbps, trial.forwarded_mbps);
        }
    })?;
    if let Some(rate) = result.equilibrium {
        writeln!(stdout(), "{}", rate.mbps)?;
    }
    Ok(writeln!(stdout(), "{}", result.verdict)?)
}
