//! The ways in which a trial says less about the gateway than its counts suggest.

use crate::measure::Outcome;
use crate::result::LimitedBy;

/// A generator within this share of its load has reached it.
const PACING_ERROR: f64 = 0.005;

/// Something other than plain loss in the gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The generator sent less than it was asked to.
    Generator,
    /// The tester dropped, or held back, frames that the gateway had forwarded.
    Receiver,
    /// The gateway slowed the generator with pause frames.
    BackPressure,
}

/// Whether fewer frames left the port than were asked for.
pub fn fell_short(outcome: &Outcome) -> bool {
    let asked = outcome.offered.0 * outcome.duration.as_secs_f64();
    (outcome.sent as f64 + 2.0) < asked * (1.0 - PACING_ERROR)
}

/// Whether one stall of the generator, and not its speed, explains most of a shortfall.
pub fn was_held_up(outcome: &Outcome) -> bool {
    outcome.directions().filter(|way| fell_short(way)).any(|way| {
        let missing_ms = (1.0 - way.sent_rate() / way.offered) * way.duration.as_secs_f64() * 1e3;
        way.tester.longest_stall_ms >= missing_ms / 2.0
    })
}

impl Fault {
    /// The fault of a trial, in either direction, that was allowed to lose `goal` of its frames.
    pub fn of(outcome: &Outcome, goal: f64) -> Option<Self> {
        let tester = &outcome.tester;
        let allowed = goal * outcome.sent as f64;
        let lossy = outcome.lost() as f64 > allowed;
        let paused = fell_short(outcome) && tester.pauses_received > 0;
        // The receiver is the cause if the trial passes without its drops, or they are most of the loss.
        let others = outcome.lost().saturating_sub(tester.receive_drops);
        let dropped = lossy && (others as f64 <= allowed || tester.receive_drops > others);
        let own = if dropped || tester.pauses_sent > 0 && (lossy || paused) {
            Some(Self::Receiver)
        } else if paused {
            Some(Self::BackPressure)
        } else {
            fell_short(outcome).then_some(Self::Generator)
        };
        let other = outcome.other_direction.as_deref().and_then(|other| Self::of(other, goal));
        own.filter(|&fault| fault != Self::Generator).or(other).or(own)
    }

    /// The part of the tester at fault, if it is the tester's.
    pub fn spoiled_by(self) -> Option<LimitedBy> {
        match self {
            Self::Generator => Some(LimitedBy::Generator),
            Self::Receiver => Some(LimitedBy::Receiver),
            Self::BackPressure => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::measure::TesterFaults;
    use crate::units::Pps;

    fn fault(sent: u64, received: u64, tester: TesterFaults) -> Option<Fault> {
        let (offered, duration) = (Pps(1000.0), Duration::from_secs(10));
        Fault::of(
            &Outcome { offered, duration, sent, received, tester, ..Default::default() },
            0.01,
        )
    }

    #[test]
    fn the_receiver_is_blamed_only_for_loss_that_it_explains() {
        let drops = |receive_drops| TesterFaults { receive_drops, ..Default::default() };
        assert_eq!(fault(10_000, 9000, drops(950)), Some(Fault::Receiver));
        assert_eq!(fault(10_000, 9000, drops(3)), None);
        assert_eq!(fault(10_000, 10_000, drops(500)), None);
    }

    #[test]
    fn pause_frames_say_who_slowed_the_generator() {
        let pauses = |pauses_received, pauses_sent| TesterFaults {
            pauses_received,
            pauses_sent,
            ..Default::default()
        };
        assert_eq!(fault(8000, 8000, pauses(0, 0)), Some(Fault::Generator));
        assert_eq!(fault(8000, 8000, pauses(9, 0)), Some(Fault::BackPressure));
        assert_eq!(fault(8000, 8000, pauses(9, 9)), Some(Fault::Receiver));
        assert_eq!(fault(10_000, 10_000, pauses(9, 0)), None);
    }
}
