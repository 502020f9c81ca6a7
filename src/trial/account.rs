//! Keeps the books of one direction of a trial, and closes them into an [`Outcome`].

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::lane::Lane;
use super::latency::Delays;
use super::opening::OpenPort;
use super::reconcile;
use super::timeline::Timeline;
use crate::measure::{Damage, Outcome, Request, Sample, TesterFaults};
use crate::port::os::{LinkState, Statistics};
use crate::port::{Counter, Handed};
use crate::wire::stream::Stream;
use crate::wire::tally::Counts;

/// How long a NIC's counters may lag behind its wire.
const COUNTER_LAG: Duration = Duration::from_millis(2500);

/// What one direction saw.
pub struct Run {
    pub outcome: Outcome,
    pub counts: Counts,
}

pub struct Account<'a> {
    pub lane: &'a Lane,
    request: &'a Request,
    timeline: Timeline,
    delays: Option<Delays>,
    pub latest: Sample,
    pub counts: Counts,
    handed: Handed,
    flows_used: u64,
}

impl<'a> Account<'a> {
    pub fn new(lane: &'a Lane, request: &'a Request) -> Self {
        Self {
            lane,
            request,
            timeline: Timeline::new(request.total_duration()),
            delays: request.latency.then(Delays::new),
            latest: Sample::default(),
            counts: Counts::default(),
            handed: Handed::default(),
            flows_used: 0,
        }
    }

    fn counter<'p>(&self, ports: &'p mut [OpenPort]) -> Option<&'p mut Box<dyn Counter>> {
        ports[self.lane.to?.0].counter.as_mut()
    }

    /// Reads what has arrived.
    pub fn collect(&mut self, ports: &mut [OpenPort]) -> Result<()> {
        let Some(counter) = self.counter(ports) else { return Ok(()) };
        if let Some(delays) = &mut self.delays {
            delays.record(&counter.take_delays()?);
        }
        self.counts = counter.counts()?;
        Ok(())
    }

    /// Adds a moment to the timeline. Arrivals are read before `sent_and_time` is, so that a
    /// delay between the two can only overstate the backlog.
    pub fn sample(
        &mut self,
        ports: &mut [OpenPort],
        sent_and_time: impl FnOnce() -> (u64, Duration),
    ) -> Result<()> {
        self.collect(ports)?;
        let (sent, at) = sent_and_time();
        self.latest = Sample { at, sent, received: self.counts.received };
        self.timeline.record(self.latest);
        Ok(())
    }

    /// Whether the path has said anything final about the frames. Misaddressed ones may be a
    /// switch's floods, and an unreachable destination may be a tunnel that is still coming up.
    pub fn is_answered(&self, ports: &[OpenPort]) -> bool {
        self.counts.arrivals() > self.counts.misaddressed
            || ports[self.lane.from].neighbours.complaints().mtu.is_some()
    }

    /// Adds what one worker did with its `flows`.
    pub fn add(&mut self, more: Handed, flows: usize) {
        let total = &mut self.handed;
        total.frames += more.frames;
        total.unsent = more.unsent.map(|unsent| unsent + total.unsent.unwrap_or(0));
        total.emptied = total.emptied.max(more.emptied);
        total.longest_stall = total.longest_stall.max(more.longest_stall);
        total.hand_over = total.hand_over.max(more.hand_over);
        self.flows_used += more.frames.min(flows as u64);
    }

    /// Whether there is no frame left to wait for.
    pub fn is_complete(&self) -> bool {
        self.lane.to.is_none() || self.counts.received >= self.handed_and_gone()
    }

    fn handed_and_gone(&self) -> u64 {
        self.handed.frames.saturating_sub(self.handed.unsent.unwrap_or(0))
    }

    /// How the transmit port's counters moved, once they have caught up.
    fn transmit_counters(&self, port: &OpenPort, before: &LinkState) -> Result<Option<Statistics>> {
        let (start, may_lag) = (Instant::now(), before.speed.is_some());
        loop {
            let moved = reconcile::change(before.statistics, port.link.state()?.statistics);
            let is_short =
                |port: Statistics| port.transmitted + port.transmit_drops < self.handed_and_gone();
            let all_came_back = self.counts.received >= self.handed.frames;
            if !may_lag
                || all_came_back
                || !moved.is_some_and(is_short)
                || start.elapsed() > COUNTER_LAG
            {
                return Ok(moved);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn close(
        mut self,
        ports: &mut [OpenPort],
        before: &[LinkState],
        duration: Duration,
        interrupted: bool,
    ) -> Result<Run> {
        let arrivals = self.counter(ports).map(|counter| counter.finish()).transpose()?;
        self.collect(ports)?;
        let (lane, handed) = (self.lane, self.handed);
        let counts = arrivals.map_or(self.counts, |arrivals| arrivals.counts);
        let sending = self.transmit_counters(&ports[lane.from], &before[lane.from])?;
        let sent = reconcile::sent(handed.frames, handed.unsent, sending, counts.received);
        ensure!(
            sent > 0 || handed.frames == 0,
            "{} took {} frames and sent none, by its own counters: check its link and flow control, \
             or try another --engine",
            ports[lane.from].name,
            handed.frames
        );
        let counting = match lane.to {
            Some((to, _)) => {
                reconcile::change(before[to].statistics, ports[to].link.state()?.statistics)
            }
            None => None,
        };
        // Untagged frames cannot be told from their duplicates, or from strays.
        let received = counts.received.min(sent);
        let mut dropped =
            reconcile::receive_drops(counting, &counts) + arrivals.map_or(0, |all| all.dropped);
        // Nothing counted what a full ring dropped, so no loss can be blamed on the gateway.
        if dropped == 0 && arrivals.is_some_and(|all| all.overflowed) {
            dropped = sent - received;
        }
        if sent < handed.frames {
            self.timeline.keep_share_of_sent(sent as f64 / handed.frames as f64);
        }
        // A flow may be silent because the tester itself dropped its frames.
        let is_sound = sent == handed.frames && dropped == 0;
        let flows_heard = arrivals.and_then(|arrivals| arrivals.flows_heard).filter(|_| is_sound);
        let stamps = self.counter(ports).map_or("", |counter| counter.stamps());
        // A trial that was ended early still gave each of its frames a whole gap.
        let paced = Duration::from_secs_f64(sent as f64 / self.request.load.0);
        let duration =
            if duration < self.request.duration { duration.max(paced) } else { duration };
        let mut outcome = Outcome {
            offered: self.request.load,
            // A full ring goes on sending after the end, and the rate must not gain from that.
            duration: if self.was_held_back() { handed.emptied } else { duration },
            direction: lane.direction,
            sent,
            received,
            seconds: self.timeline.seconds(duration, sent, received),
            tester: TesterFaults {
                transmit_drops: handed.frames - sent,
                receive_drops: dropped.min(sent - received),
                pauses_received: sending.map_or(0, |port| port.pauses_received),
                pauses_sent: counting.map_or(0, |port| port.pauses_sent),
                longest_stall_ms: handed.longest_stall.as_secs_f64() * 1e3,
            },
            damage: Damage {
                duplicated: counts.duplicated + (counts.received - received),
                reordered: counts.reordered,
                corrupted: counts.corrupted,
                fragmented: counts.fragmented,
                silent_flows: flows_heard.map_or(0, |heard| self.flows_used.saturating_sub(heard)),
            },
            latency: self
                .delays
                .as_ref()
                .and_then(|delays| delays.summary(stamps, handed.hand_over)),
            interrupted,
            ..Outcome::default()
        };
        outcome.forwarded = outcome.sent_rate() * self.timeline.forwarded_share(sent, received);
        if received < sent && received > 0 {
            let Stream { frames, flows, .. } = &lane.stream;
            let by_size =
                outcome.forwarded * reconcile::size_share(&counts, frames, flows.family());
            outcome.forwarded = by_size.min(outcome.sent_rate());
        }
        outcome.timeline = self.timeline.into_samples();
        Ok(Run { outcome, counts })
    }

    /// Whether the port was still working off a full ring well after the end.
    fn was_held_back(&self) -> bool {
        self.handed.emptied > self.request.total_duration() + Duration::from_micros(200)
    }
}
