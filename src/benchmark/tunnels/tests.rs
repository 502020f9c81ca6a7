//! The tests of tunnels, on a model of a gateway and of our own daemons.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;

use super::{TunnelRules, capacity, rate};
use crate::measure::ike::{Handshake, IkeFailure, Round, TunnelMeasurer, TunnelTask};
use crate::result::LimitedBy;
use crate::result::tunnels::TunnelRate;

const RULES: TunnelRules = TunnelRules {
    limit: 5000,
    trial: Duration::from_secs(10),
    timeout: Duration::from_secs(10),
    max_rate: 1000.0,
};

/// Two queues in a row: our daemons, and then the gateway. Rates are in tunnels a second.
#[derive(Default)]
struct Model {
    gateway: f64,
    each_daemon: f64,
    most_daemons: usize,
    /// Requests above this rate are dropped.
    policer: Option<f64>,
    cookies_above: Option<f64>,
    /// How many it holds, and whether it then drops the oldest.
    room: Option<(usize, bool)>,
    /// The handshake, counted over all rounds, whose request is lost for good.
    unlucky: Option<usize>,
    /// Above this rate it answers nothing, and then nothing more until it has had a rest.
    collapses_above: Option<f64>,
    has_collapsed: AtomicBool,
    begun: AtomicUsize,
    added: AtomicUsize,
    up: Mutex<Vec<u32>>,
}

impl Model {
    fn new(gateway: f64) -> Self {
        Self { gateway, each_daemon: 1e4, most_daemons: 1, ..Self::default() }
    }

    fn rate(&self, task: TunnelTask) -> TunnelRate {
        let mut found = None;
        rate::search(self, (&RULES, task), &mut |so_far| found = Some(so_far.clone())).unwrap();
        assert!(self.up.lock().unwrap().is_empty());
        found.unwrap()
    }
}

impl TunnelMeasurer for Model {
    fn negotiate(&self, round: &Round) -> Result<Vec<Handshake>> {
        let (mut own_free, mut gateway_free, mut tokens) = (0.0, 0.0, 2.0);
        let (rate, mut up) = (round.rate.unwrap_or(0.1), self.up.lock().unwrap());
        let mut random = fastrand::Rng::with_seed(rate.to_bits());
        self.has_collapsed.fetch_or(self.collapses_above.is_some_and(|most| rate > most), Relaxed);
        let handshake = |(place, tunnel): (usize, u32)| {
            let due = place as f64 / rate;
            own_free = due.max(own_free) + 1.0 / (self.each_daemon * self.daemons() as f64);
            gateway_free = own_free.max(gateway_free) + (0.8 + 0.4 * random.f64()) / self.gateway;
            tokens = (tokens + self.policer.map_or(1.0, |most| most / rate)).min(2.0);
            let is_dropped = tokens < 1.0;
            tokens -= f64::from(u8::from(!is_dropped));
            let end = gateway_free + if is_dropped { 2.0 } else { 0.0 };
            let failure = match (round.task, self.room) {
                _ if self.has_collapsed.load(Relaxed) => Some(IkeFailure::NoAnswer),
                _ if Some(self.begun.fetch_add(1, Relaxed)) == self.unlucky => {
                    Some(IkeFailure::NoAnswer)
                }
                (TunnelTask::SetUp, Some((room, false))) if up.len() == room => {
                    Some(IkeFailure::Refused("NO_ADDITIONAL_SAS".into()))
                }
                (TunnelTask::SetUp, _) => {
                    up.push(tunnel);
                    let excess = self.room.map_or(0, |(room, _)| up.len().saturating_sub(room));
                    up.drain(..excess);
                    None
                }
                _ => up.binary_search(&tunnel).is_err().then_some(IkeFailure::NoFrame),
            };
            let [negotiation, gateway_time] =
                [due, own_free].map(|from| Duration::from_secs_f64(end - from));
            let had_cookie = self.cookies_above.is_some_and(|most| rate > most);
            Handshake {
                negotiation,
                gateway_time,
                first_frame: negotiation,
                unanswered: is_dropped.into(),
                had_cookie,
                failure,
            }
        };
        Ok(round.tunnels.clone().enumerate().map(handshake).collect())
    }

    fn hang_up(&self) -> Result<()> {
        self.up.lock().unwrap().clear();
        Ok(())
    }

    fn rest(&self, duration: Duration) {
        self.has_collapsed.fetch_and(duration < Duration::from_secs(30), Relaxed);
    }

    fn daemons(&self) -> usize {
        1 << self.added.load(Relaxed)
    }

    fn add_daemons(&self) -> Result<bool> {
        if self.daemons() == self.most_daemons {
            return Ok(false);
        }
        self.added.fetch_add(1, Relaxed);
        self.hang_up().map(|()| true)
    }
}

#[track_caller]
fn assert_near(found: &TunnelRate, truth: f64, limited_by: LimitedBy, throttled: bool) {
    assert!((0.93..=1.06).contains(&(found.per_second.unwrap() / truth)), "{found:?}");
    assert_eq!((found.limited_by, found.throttled), (limited_by, throttled), "{}", found.verdict);
}

#[test]
fn the_rate_of_a_gateway_is_found_and_blamed_on_it() {
    for gateway in [1.3, 7.0, 45.0, 333.0] {
        for task in [TunnelTask::SetUp, TunnelTask::Rekey] {
            assert_near(&Model::new(gateway).rate(task), gateway, LimitedBy::Device, false);
        }
    }
    assert_near(
        &Model::new(5000.0).rate(TunnelTask::SetUp),
        RULES.max_rate,
        LimitedBy::Unknown,
        false,
    );
    assert_eq!(Model::new(0.1).rate(TunnelTask::SetUp).per_second, None);
}

#[test]
fn a_gateway_that_has_collapsed_gets_time_to_recover() {
    let gateway = Model { collapses_above: Some(28.0), ..Model::new(1000.0) };
    assert_near(&gateway.rate(TunnelTask::SetUp), 28.0, LimitedBy::Device, false);
}

#[test]
fn a_slow_daemon_gets_help_or_makes_the_rate_a_lower_bound() {
    for task in [TunnelTask::SetUp, TunnelTask::Rekey] {
        let with = |most_daemons| {
            Model { each_daemon: 30.0, most_daemons, ..Model::new(100.0) }.rate(task)
        };
        assert_near(&with(1), 30.0, LimitedBy::Generator, false);
        assert_near(&with(2), 60.0, LimitedBy::Generator, false);
        assert_near(&with(8), 100.0, LimitedBy::Device, false);
    }
}

#[test]
fn flood_protection_is_not_taken_for_speed() {
    let policed = Model { policer: Some(20.0), ..Model::new(300.0) };
    assert_near(&policed.rate(TunnelTask::SetUp), 20.0, LimitedBy::Device, true);
    let with_cookies = Model { cookies_above: Some(20.0), ..Model::new(50.0) };
    assert_near(&with_cookies.rate(TunnelTask::SetUp), 50.0, LimitedBy::Device, true);
}

#[test]
fn capacity_counts_only_the_tunnels_that_still_carry_frames() {
    for (room, expected) in [
        (None, (5000, LimitedBy::Unknown)),
        (Some((70, false)), (70, LimitedBy::Device)),
        (Some((70, true)), (70, LimitedBy::Device)),
    ] {
        let model = Model { room, ..Model::new(50.0) };
        let memory = || Some(1000 + 300 * model.up.lock().unwrap().len() as u64);
        let found = capacity::measure(&model, &RULES, &memory).unwrap();
        assert_eq!(
            ((found.tunnels, found.limited_by), found.bytes_per_tunnel),
            (expected, Some(300.0))
        );
    }
}

#[test]
fn one_failure_by_chance_is_no_limit() {
    let unlucky = || Model { unlucky: Some(17), ..Model::new(50.0) };
    assert_near(&unlucky().rate(TunnelTask::SetUp), 50.0, LimitedBy::Device, false);
    let found = capacity::measure(&unlucky(), &RULES, &|| None).unwrap();
    assert_eq!((found.tunnels, found.limited_by), (4999, LimitedBy::Unknown));
}

#[test]
fn a_small_limit_is_not_tried_at_a_rate_that_cannot_be_judged() {
    let (rules, mut found) = (TunnelRules { limit: 20, ..RULES }, None);
    rate::search(&Model::new(500.0), (&rules, TunnelTask::SetUp), &mut |it| {
        found = Some(it.clone())
    })
    .unwrap();
    assert_near(&found.unwrap(), 40.0, LimitedBy::Unknown, false);
}
