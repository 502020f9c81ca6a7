//! Every parser of ours, as a function of any bytes. None may panic, hang or exhaust memory.

use std::sync::LazyLock;

use super::TRIAL;
use crate::cli::shared::values;
use crate::dut::{self, Os};
use crate::plan::Plan;
use crate::port::{netmap, os::freebsd_tables};
use crate::store::{self, Manifest, Measurement, Point};
use crate::sweep::{SweepPlan, sizes::SizeList};
use crate::units::{Family, Pps, Rate};
use crate::wire::control::Message;
use crate::wire::flows::{AddressRange, PortRange};
use crate::wire::stream::Stream;
use crate::wire::tally::{Counts, Expectation, Tally};
use crate::wire::{mac::Mac, mix};
use crate::{evidence, hosts, input, report, simulate, tuning};

/// Reads the bytes and throws the result away.
pub type Parser = fn(&[u8]);

/// The parsers, in groups by what they read.
pub const ALL: [(&str, Parser); 9] = [
    ("frame", frame),
    ("value", |bytes| as_text(bytes, value)),
    ("plan", |bytes| as_text(bytes, plan)),
    ("model", |bytes| as_text(bytes, |text| _ = simulate::Model::parse(text))),
    ("setkey", |bytes| as_text(bytes, |text| _ = dut::setkey::read(text))),
    ("bsdrp", |bytes| as_text(bytes, bsdrp)),
    ("stored", |bytes| as_text(bytes, stored)),
    ("answer", |bytes| as_text(bytes, answer)),
    ("tables", |bytes| _ = freebsd_tables::routes(bytes, 1)),
];

fn as_text(bytes: &[u8], parse: fn(&str)) {
    if let Ok(text) = input::decode(bytes) {
        parse(&text);
    }
}

fn frame(frame: &[u8]) {
    static TALLIES: LazyLock<[Tally; 3]> = LazyLock::new(|| {
        [(Family::Ipv4, 18), (Family::Ipv6, 0), (Family::Ipv6, 33)].map(|(family, payload)| {
            let stream = Stream::example(family, payload);
            Tally::new(Expectation::new(&stream, TRIAL, Pps(1.0), stream.hop.to, true))
        })
    });
    TALLIES.iter().for_each(|tally| _ = tally.count(frame, &mut Counts::default()));
    Message::parse(frame);
}

/// What a flag or a plan's key may hold.
fn value(text: &str) {
    let _ = (text.parse::<Rate>(), text.parse::<Mac>(), text.parse::<tuning::CpuSet>());
    let _ = text.parse::<AddressRange>().map(|range| range.to_string());
    let _ = (text.parse::<PortRange>(), text.parse::<SizeList>(), mix::imix(text, Family::Ipv6));
    let _ = (values::ratio(text), values::time(text), values::frame_rate(text));
    let _ = netmap::name::PortName::parse(text);
}

fn plan(text: &str) {
    if let Ok(plan) = Plan::parse(text) {
        let _ = (plan.site().flows(), plan.section::<SweepPlan>("sweep"));
        let _ = plan.section::<hosts::settings::HostsPlan>("hosts");
    }
}

fn bsdrp(text: &str) {
    let _ = (report::bsdrp::parse_transcript(text), report::bsdrp::parse_values(text));
}

fn stored(text: &str) {
    let _ = store::parse_document::<Manifest>(text);
    let _ = store::parse_document::<Point<Measurement>>(text);
}

/// What a gateway's commands print.
fn answer(text: &str) {
    let _ = (dut::linux::survey::parse(text), dut::freebsd::survey::parse(text));
    let _ = (tuning::linux::Linux::parse(text), tuning::freebsd::FreeBsd::parse(text));
    let _ = [Os::Linux, Os::FreeBsd].map(|os| evidence::snapshot::Snapshot::parse(os, text, true));
    let _ = (evidence::machine::parse(text, &["eth0"]), evidence::counters::parse(text));
    let _ = (hosts::iperf::Version::parse(text), hosts::iperf::Transfer::parse(text, 1));
    freebsd_tables::interrupt_cpus(text, "ix0");
}
