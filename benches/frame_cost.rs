//! Our own cost a frame, with the kernel left out: `cargo bench --features internals --bench frame_cost`.
#![allow(clippy::print_stdout)]

use std::time::Duration;

use equilibrium::internals::{counting_cost, sending_cost};
use equilibrium::units::Family::{self, Ipv4, Ipv6};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(200);
const CASES: [(Family, u64, u32); 6] = [
    (Ipv4, 18, 4970),
    (Ipv4, 500, 4970),
    (Ipv4, 1472, 4970),
    (Ipv6, 18, 2000),
    (Ipv4, 18, 1),
    (Ipv4, 18, 1_000_000),
];

fn main() -> anyhow::Result<()> {
    let mut costs = CASES.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        for (&(family, payload, flows), [sending, counting]) in CASES.iter().zip(&mut costs) {
            sending.push(sending_cost(family, payload, flows, ROUND)?);
            counting.push(counting_cost(family, payload, flows, ROUND)?);
        }
    }
    println!("Nanoseconds a frame: median (least to most) of {ROUNDS} interleaved rounds");
    for ((family, payload, flows), costs) in CASES.into_iter().zip(costs) {
        let [sending, counting] = costs.map(|mut costs| {
            costs.sort_by(f64::total_cmp);
            format!("{:5.2} ({:.2} to {:.2})", costs[ROUNDS / 2], costs[0], costs[ROUNDS - 1])
        });
        println!("{family} payload {payload:4} flows {flows:7}  send {sending}  count {counting}");
    }
    Ok(())
}
