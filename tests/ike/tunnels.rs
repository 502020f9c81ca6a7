//! `equilibrium tunnels`.

use serde_json::Value;

use crate::{Bench, SITES, common, is_thorough};

fn tunnels(bench: &Bench) -> Value {
    let line = "tunnels plan.toml --sources 10.1.0.200-203 --json --out tunnels --fresh";
    let all = common::json(&mut bench.run(line));
    bench.assert_no_tunnel();
    all["tunnel_tests"][0].clone()
}

pub fn every_tunnel_carries_frames(bench: &Bench) {
    let limit = if is_thorough() { 200 } else { 12 };
    let plan = format!(
        "{SITES}daemons = 2\n[tunnels]\nlimit = {limit}\ntests = ['capacity']\ntimeout = 60"
    );
    bench.set_up(&plan, str::to_owned);
    let capacity = &tunnels(bench)["capacity"];
    assert_eq!(
        (&capacity["tunnels"], &capacity["limited_by"]),
        (&limit.into(), &"unknown".into()),
        "{capacity}"
    );
    let summary = common::json(
        common::equilibrium().args(["report", "--json"]).arg(bench.folder.path().join("tunnels")),
    );
    assert_eq!(
        (&summary["series"][0]["median"], &summary["series"][0]["lower_bound"]),
        (&limit.into(), &true.into())
    );
    if is_thorough() {
        bench.plan(&format!("{plan}\n[tunnel]\nsas = {limit}"));
        bench.trial("");
    }
}

pub fn the_set_up_rate_follows_a_limit(bench: &Bench) {
    bench.set_up(&format!("{SITES}[tunnels]\nlimit = 100\ntests = ['setup-rate']"), str::to_owned);
    for limit in [1.5, 3.0] {
        let rule = format!(
            "udp dport 500 @th,208,8 34 limit rate over {}/minute burst 2 packets drop",
            limit * 60.0
        );
        bench.on_dut(&format!("nft 'add table guard; add chain guard in {{ type filter hook input priority 0; }}; add rule guard in {rule}'"));
        let rate = &tunnels(bench)["rate"];
        bench.on_dut("nft delete table guard");
        println!("A limit of {limit} a second read {}: {}", rate["per_second"], rate["verdict"]);
        assert!((0.85..1.12).contains(&(rate["per_second"].as_f64().unwrap() / limit)), "{rate}");
        assert_eq!(
            (&rate["limited_by"], &rate["throttled"]),
            (&"device".into(), &true.into()),
            "{rate}"
        );
    }
}

pub fn a_full_gateway_is_the_limit(bench: &Bench) {
    // It has room for the first 15 of the tester's addresses.
    let narrow = |text: &str| match text.contains("remote_addrs") {
        true => text.replace("203.0.113.0/24", "203.0.113.0/28"),
        false => text.to_owned(),
    };
    let plan =
        |limit| format!("{SITES}[tunnels]\nlimit = {limit}\ntests = ['capacity']\ntimeout = 20");
    bench.set_up(&plan(15), narrow);
    bench.plan(&plan(100));
    let capacity = &tunnels(bench)["capacity"];
    assert_eq!(
        (&capacity["tunnels"], &capacity["limited_by"]),
        (&15.into(), &"device".into()),
        "{capacity}"
    );
}
