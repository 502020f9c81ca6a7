//! Sweeps with real packets, through a router whose rate the variants' hooks set.

mod common;
mod results;

use common::Lab;
use results::{Desk, series};

const PLAN: &str = r#"
[tester]
transmit = "eth2"
receive = "eth3"
link_rate = "100"

[sweep]
sizes = [500, 1000]
trial_seconds = 1
tolerance = "5%"

[[sweep.variant]]
name = "slow"
before = "echo enter $EQUILIBRIUM_VARIANT >>log; ip netns exec dut tc qdisc replace dev eth1 root tbf rate 2mbit burst 4k latency 10ms"
after = "echo leave $EQUILIBRIUM_VARIANT >>log"

[[sweep.variant]]
name = "broken"
before = "echo enter $EQUILIBRIUM_VARIANT >>log; echo no such kernel >&2; exit 1"
after = "echo leave $EQUILIBRIUM_VARIANT >>log"

[[sweep.variant]]
name = "fast"
before = "ip netns exec dut tc qdisc replace dev eth1 root tbf rate 8mbit burst 16k latency 10ms"
"#;

#[test]
fn variants_are_set_up_once_a_round_and_a_broken_one_stops_no_other() {
    const TEST: &str = "variants_are_set_up_once_a_round_and_a_broken_one_stops_no_other";
    let Some(lab) = Lab::up(TEST, "--kind router") else { return };
    let desk = Desk::new();
    desk.write("plan.toml", PLAN);
    let fault =
        common::error(lab.equilibrium("sweep plan.toml --out out").current_dir(desk.path("")));
    assert!(fault.contains("2 of the points failed"), "{fault}\n{}", desk.read("out/summary.json"));
    assert_eq!(desk.read("log"), "enter slow\nleave slow\nenter broken\nleave broken\n");
    let summary = desk.json("out/summary.json");
    assert!(summary["gaps"][0].as_str().unwrap().contains("no such kernel"));
    for (variant, mbps) in [("slow", 2.0), ("fast", 8.0)] {
        for size in [500, 1000] {
            let series = series(&summary, &format!("{variant}.payload-{size}"));
            let share = series["median"].as_f64().unwrap() / mbps;
            // A busy machine can only lower the result.
            assert!((0.3..1.1).contains(&share), "{series}");
        }
    }
}

#[test]
fn a_misspelt_port_ends_the_sweep_at_once_and_spoils_no_folder() {
    const TEST: &str = "a_misspelt_port_ends_the_sweep_at_once_and_spoils_no_folder";
    let Some(lab) = Lab::up(TEST, "--kind router") else { return };
    let desk = Desk::new();
    let mut sweep = lab.equilibrium("sweep -t eth9 -r eth3 --sizes 64,512 --out out");
    assert!(common::error(sweep.current_dir(desk.path(""))).contains("eth9"));
    assert!(desk.files("out/points").is_empty());
    desk.run("sweep --simulate model.json --sizes 64 --out out");
}
