//! A modelled gateway behind the [`Measurer`] interface: a fluid queue in virtual time.

mod model;

use std::f64::consts::TAU;
use std::time::Duration;

use anyhow::Result;

pub use model::Model;
use model::Policer;

use crate::measure::{
    Direction, Latency, Measurer, Outcome, Percentiles, Probe, Request, Sample, Second, Setup,
};
use crate::units::{Family, FrameMix, Pps};

/// A trial is cut into about this many steps, and at least one a second.
const STEPS_PER_TRIAL: f64 = 1000.0;
const MAX_STEPS_PER_SECOND: f64 = 20.0;
/// A longer trial has only some of its seconds in its timeline and its delays.
const MAX_SAMPLES: f64 = 6000.0;
const PROBE_LOAD: Pps = Pps(100.0);

/// Runs trials against a [`Model`] at once, with no ports.
pub struct Simulator {
    model: Model,
    setup: Setup,
    peak: Pps,
    random: fastrand::Rng,
    /// Frames that have crossed the tunnel in all trials.
    carried: f64,
    /// The trial time so far, in seconds.
    clock: f64,
}

/// The running totals of a trial, in frames.
#[derive(Clone, Copy, Default)]
struct Totals {
    sent: f64,
    received: f64,
    queued: f64,
    receive_drops: f64,
    /// Frames that the policer would let through at once.
    tokens: f64,
    paused: bool,
}

impl Totals {
    fn lost(&self) -> f64 {
        self.sent - self.received - self.queued
    }
}

impl Simulator {
    /// A simulator that sends `frames` of `family` in `direction`.
    pub fn new(model: Model, family: Family, frames: FrameMix, direction: Direction) -> Self {
        Self {
            random: fastrand::Rng::with_seed(model.seed),
            peak: frames.pps(model.peak()),
            setup: Setup { direction, ..Setup::new(family, frames, "simulated") },
            model,
            carried: 0.0,
            clock: 0.0,
        }
    }

    fn is_dead(&self) -> bool {
        self.model.dies_after_frames.is_some_and(|limit| self.carried >= limit as f64)
    }

    fn draw_normal(&mut self) -> f64 {
        let (radius, angle) = (1.0 - self.random.f64(), self.random.f64());
        (-2.0 * radius.ln()).sqrt() * (TAU * angle).cos()
    }

    /// One second's capacity, relative to the curve.
    fn draw_noise(&mut self) -> f64 {
        (1.0 + self.model.noise * self.draw_normal()).max(0.01)
    }

    /// How many of `frames` are lost by chance.
    fn draw_losses(&mut self, frames: f64) -> f64 {
        let mean = frames * self.model.random_loss;
        if mean > 30.0 {
            return (mean + mean.sqrt() * self.draw_normal()).clamp(0.0, frames);
        }
        let (mut lost, mut left) = (-1.0, mean);
        while left > 0.0 {
            left += (1.0 - self.random.f64()).ln();
            lost += 1.0;
        }
        f64::clamp(lost, 0.0, frames)
    }

    /// The length of the stall that begins in the next `seconds`, or zero.
    fn draw_stall(&mut self, seconds: f64) -> f64 {
        let Some(stalls) = self.model.stalls else { return 0.0 };
        let periods = |time: f64| (time / stalls.every_seconds).floor();
        self.clock += seconds;
        let begins = match stalls.regular {
            true => periods(self.clock) > periods(self.clock - seconds),
            false => self.random.f64() < seconds / stalls.every_seconds,
        };
        if begins { stalls.milliseconds / 1e3 } else { 0.0 }
    }

    /// The share of `load` that the policer lets through in the next `seconds`.
    fn police(&self, totals: &mut Totals, load: Pps, seconds: f64) -> f64 {
        let Some(policer) = self.model.policer.filter(|_| load.0 > 0.0) else { return 1.0 };
        let rate = self.setup.frames.pps(policer.mbps).0;
        let allowed = totals.tokens + rate * seconds;
        let admitted = allowed.min(load.0 * seconds);
        totals.tokens = (allowed - admitted).min(rate * policer.burst_seconds);
        admitted / (load.0 * seconds)
    }

    /// The rate at which the gateway works when offered `load`, with its capacity at `scale`.
    fn service_rate(&self, load: Pps, scale: f64) -> Pps {
        let frames = &self.setup.frames;
        // Both directions share the gateway.
        let scale = if self.setup.direction == Direction::Both { scale / 2.0 } else { scale };
        let on_curve = frames.pps(self.model.forwarded(frames.mbps(load * (1.0 / scale)))) * scale;
        let keeps_up = on_curve.0 >= load.0 * (1.0 - 1e-12);
        let rate = if keeps_up { (self.peak * scale).max(load) } else { on_curve };
        self.model.max_pps.map_or(rate, |limit| rate.min(limit * scale))
    }

    /// Moves `totals` on by `seconds`, of which the gateway works for `working`.
    fn step(&mut self, totals: &mut Totals, load: Pps, scale: f64, seconds: f64, working: f64) {
        let most = self.model.generator_max_mbps.map(|max| self.setup.frames.pps(max));
        let generated = most.map_or(load, |most| load.min(most));
        let admitted = self.police(totals, generated, seconds);
        let unlucky = self.draw_losses(generated.0 * seconds) / (generated.0 * seconds).max(1e-9);
        let (model, frames) = (&self.model, &self.setup.frames);
        let dead = self.is_dead();
        let service = if dead { 0.0 } else { self.service_rate(load * admitted, scale).0 };
        let pushed_back = model.pauses && !dead && service < generated.0;
        let arriving = if pushed_back { service } else { generated.0 };
        let entering = arriving * admitted * (1.0 - model.loss) * (1.0 - unlucky);
        let depth = service * model.buffer_ms / 1e3;

        let waiting =
            (totals.queued + entering * (seconds - working)).min(depth) + entering * working;
        let served = waiting.min(service * working);
        let heard =
            model.receiver_max_mbps.map_or(served, |max| served.min(frames.pps(max).0 * seconds));
        totals.sent += arriving * seconds;
        totals.queued = (waiting - served).min(depth);
        totals.received += heard;
        totals.receive_drops += served - heard;
        totals.paused |= pushed_back;
        self.carried += served;
    }

    fn latency(&self, mut delays_us: Vec<f64>) -> Latency {
        let mut jitter: Vec<f64> =
            delays_us.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
        Latency {
            samples: delays_us.len() as u64,
            delay_us: percentiles(&mut delays_us),
            jitter_us: percentiles(&mut jitter),
            stamped: "in the model's virtual time".to_owned(),
            ..Latency::default()
        }
    }

    fn run(&mut self, request: &Request) -> Outcome {
        let first = request.duration.as_secs_f64();
        let (later_load, later) = request.then.unwrap_or((request.load, Duration::ZERO));
        let duration = request.duration + later;
        let end = duration.as_secs_f64();
        let steps = (STEPS_PER_TRIAL / end).clamp(1.0, MAX_STEPS_PER_SECOND) as u32;
        let mut outcome = Outcome { offered: request.load, duration, ..Outcome::default() };
        let (mut totals, mut stalled, mut delays_us) = (Totals::default(), 0.0_f64, Vec::new());
        let bucket = |it: Policer| self.setup.frames.pps(it.mbps).0 * it.burst_seconds;
        totals.tokens = self.model.policer.map_or(0.0, bucket);
        let mut recovery = self.model.recovery_ms / 1e3;
        let count = |after: f64, before: f64| (after.round() - before.round()).max(0.0) as u64;

        for second in 0..end.ceil() as u32 {
            let (before, noise) = (totals, self.draw_noise());
            let is_sampled = second % (end / MAX_SAMPLES).ceil().max(1.0) as u32 == 0;
            for step in 0..steps {
                let moment =
                    |step| (f64::from(second) + f64::from(step) / f64::from(steps)).min(end);
                let (from, to) = (moment(step), moment(step + 1));
                if to <= from {
                    break;
                }
                stalled += self.draw_stall(to - from);
                if from >= first && totals.lost() >= 1.0 {
                    stalled += std::mem::take(&mut recovery);
                }
                let idle = stalled.min(to - from);
                stalled -= idle;
                let heat = self
                    .model
                    .heat
                    .map_or(0.0, |heat| heat.slowdown * (from / heat.after_seconds).min(1.0));
                let load = if from < first { request.load } else { later_load };
                let scale = noise * (1.0 - heat);
                let earlier = totals;
                self.step(&mut totals, load, scale, to - from, to - from - idle);
                if is_sampled && idle > 1e-6 && idle < to - from - 1e-6 {
                    let sent = earlier.sent + (totals.sent - earlier.sent) * idle / (to - from);
                    outcome.timeline.push(Sample {
                        at: Duration::from_secs_f64(from + idle),
                        sent: count(sent, 0.0),
                        received: count(earlier.received, 0.0),
                    });
                }
                if request.latency && is_sampled {
                    let queueing = totals.queued / self.service_rate(load, scale).0.max(1.0);
                    delays_us.push(self.model.delay_us + queueing * 1e6);
                }
                if is_sampled {
                    outcome.timeline.push(Sample {
                        at: Duration::from_secs_f64(to),
                        sent: count(totals.sent, 0.0),
                        received: count(totals.received, 0.0),
                    });
                }
            }
            outcome.seconds.push(Second {
                sent: count(totals.sent, before.sent),
                received: count(totals.received, before.received),
                lost: count(totals.lost(), before.lost()),
            });
        }

        outcome.sent = count(totals.sent, 0.0);
        outcome.received = outcome.sent.saturating_sub(count(totals.lost(), 0.0));
        outcome.forwarded =
            outcome.sent_rate() * (totals.received / totals.sent.max(1e-9)).min(1.0);
        outcome.tester.receive_drops = count(totals.receive_drops, 0.0);
        outcome.tester.pauses_received =
            if totals.paused { outcome.timeline.len() as u64 } else { 0 };
        outcome.latency =
            (request.latency && outcome.received > 0).then(|| self.latency(delays_us));
        outcome
    }
}

fn percentiles(values: &mut [f64]) -> Percentiles {
    values.sort_by(f64::total_cmp);
    let last = values.len().saturating_sub(1) as f64;
    let at = |share: f64| values.get((last * share).round() as usize).copied().unwrap_or(0.0);
    Percentiles {
        min: at(0.0),
        mean: values.iter().sum::<f64>() / (last + 1.0),
        p50: at(0.5),
        p90: at(0.9),
        p99: at(0.99),
        p999: at(0.999),
        max: at(1.0),
    }
}

impl Measurer for Simulator {
    fn setup(&self) -> &Setup {
        &self.setup
    }

    fn set_frames(&mut self, frames: FrameMix) -> Result<()> {
        self.peak = frames.pps(self.model.peak());
        self.setup.frames = frames;
        Ok(())
    }

    /// A model needs no frames to know its path, so the probe lists no trial.
    fn probe(&mut self, _: Duration) -> Result<Probe> {
        let silent =
            self.is_dead() || self.model.loss >= 1.0 || self.service_rate(PROBE_LOAD, 1.0).0 <= 0.0;
        let largest = self.setup.frames.largest().packet_bytes();
        Ok(Probe {
            trials: Vec::new(),
            failure: silent
                .then(|| "no packet received: the modelled gateway forwards nothing".to_owned()),
            path_mtu: self.model.path_mtu.filter(|&mtu| mtu < largest),
        })
    }

    fn measure(&mut self, request: &Request) -> Result<Outcome> {
        let mut outcome = self.run(request);
        match self.setup.direction {
            Direction::Both => {
                let other = Outcome { direction: Direction::Reverse, ..outcome.clone() };
                outcome.other_direction = Some(Box::new(other));
            }
            direction => outcome.direction = direction,
        }
        Ok(outcome)
    }

    fn rest(&mut self, _: Duration) {}
}
