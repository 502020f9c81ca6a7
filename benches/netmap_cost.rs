//! The netmap engine's cost a frame on a model of the kernel, beside a ring that costs nothing:
//! `cargo bench --features internals --bench netmap_cost`.
#![allow(clippy::print_stdout)]

use std::time::Duration;

use equilibrium::internals::{netmap_cost, sending_cost};
use equilibrium::units::Family::{Ipv4, Ipv6};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_millis(200);

fn main() -> anyhow::Result<()> {
    println!("Nanoseconds a frame: median (least to most) of {ROUNDS} interleaved rounds");
    for (family, payload, flows) in [(Ipv4, 18, 4970), (Ipv4, 500, 4970), (Ipv6, 500, 2000)] {
        let mut costs = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            costs[0].push(netmap_cost(family, payload, flows, ROUND)?);
            costs[1].push(sending_cost(family, payload, flows, ROUND)?);
        }
        let [netmap, bare] = costs.map(|mut costs| {
            costs.sort_by(f64::total_cmp);
            format!("{:5.2} ({:.2} to {:.2})", costs[ROUNDS / 2], costs[0], costs[ROUNDS - 1])
        });
        println!("{family} payload {payload:4}  netmap {netmap}  bare ring {bare}");
    }
    Ok(())
}
