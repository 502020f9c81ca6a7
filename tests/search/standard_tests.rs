//! `rfc2544` and `soak`.

use serde_json::{Value, json};

use crate::common;
use crate::simulated::{Gateway, flat, near, number};

/// Forwards 100,000 frames a second of any size, and queues 2,000.
fn router() -> Gateway {
    flat(
        2000.0,
        json!({ "max_pps": 100_000, "buffer_ms": 20, "delay_us": 50, "recovery_ms": 1500 }),
    )
}

fn each(list: &Value, value: impl Fn(&Value) -> f64) -> Vec<f64> {
    list.as_array().unwrap().iter().map(value).collect()
}

#[test]
fn by_default_it_keeps_the_rfcs_sizes_and_times() {
    let result = router().json("rfc2544");
    assert_eq!(result["shortened"], false);
    let sizes = each(&result["sizes"], |size| number(&size["frame_bytes"]) + 4.0);
    assert_eq!(sizes, [64.0, 128.0, 256.0, 512.0, 1024.0, 1280.0, 1518.0]);

    let smallest = &result["sizes"][0];
    let lengths = |purpose: &str| -> Vec<f64> {
        let trials = smallest["trials"].as_array().unwrap().iter();
        trials.filter(|t| t["purpose"] == purpose).map(|t| number(&t["seconds"])).collect()
    };
    assert_eq!((lengths("full"), lengths("latency")), (vec![60.0], vec![120.0; 20]));
    assert_eq!(smallest["back_to_back"]["runs"].as_array().unwrap().len(), 50);
    assert!(near(&smallest["theoretical"]["pps"], 1_488_095.0, 1e-6));

    let largest = &result["sizes"][6];
    assert_eq!([&smallest["limited_by"], &largest["limited_by"]], ["device", "link"]);
    assert_eq!(largest["back_to_back"]["lower_bound"], true);
    assert!(largest["recovery"]["mean_ms"].is_null());
}

#[test]
fn each_test_recovers_what_the_model_holds() {
    let result = router().json("rfc2544 --sizes 512 --repeat 2");
    let size = &result["sizes"][0];
    let line_rate = 1e9 / (532.0 * 8.0);
    assert!(near(&size["throughput"]["pps"], 100_000.0, 0.005));
    assert!(near(&size["latency"]["mean_us"], 50.0, 0.001), "{}", size["latency"]);
    // The queue fills at the difference between the link's rate and the router's.
    let burst = 2000.0 / (1.0 - 100_000.0 / line_rate);
    assert!(near(&size["back_to_back"]["mean_frames"], burst, 0.011), "{}", size["back_to_back"]);
    assert!(near(&size["recovery"]["mean_ms"], 1500.0, 0.1), "{}", size["recovery"]);

    let shares = each(&size["frame_loss"], |point| number(&point["share_of_line_rate"]));
    assert_eq!(shares, [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3]);
    assert!(near(&size["frame_loss"][0]["loss_ratio"], 1.0 - 100_000.0 / line_rate, 0.001));
}

#[test]
fn a_shortened_run_says_so_everywhere() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().display();
    let text = router()
        .text(&format!("rfc2544 -6 --sizes 64,512 --imix aaafg --trial-seconds 5 --out {out}"));
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(text.contains("SHORTENED") && text.contains("5 in place of 60"));
    assert!(
        read("index.html").contains("SHORTENED") && read("throughput.svg").contains("Theoretical")
    );
    // UDP over IPv6 does not fit 64 bytes.
    assert!(text.contains("\n66 ") && text.contains("IMIX 599"), "{text}");
}

#[test]
fn a_size_with_no_throughput_is_an_error_after_the_report() {
    let lossy = flat(400.0, json!({ "loss": 0.01 }));
    let message = common::error(&mut lossy.command("rfc2544 --sizes 64 --tests throughput"));
    assert!(message.contains("64 bytes: no full trial passed"), "{message}");
}

#[test]
fn a_soak_shows_each_outage_and_its_length() {
    let rekeying =
        flat(400.0, json!({ "stalls": { "every_seconds": 120, "milliseconds": 40 }, "seed": 3 }));
    let result = rekeying.json("soak --pps 50k --seconds 10m");
    let course = &result["directions"][0];
    let lost = each(&course["seconds"], |second| number(&second["lost"]));
    assert_eq!((lost.len(), lost.iter().sum()), (600, number(&result["trials"][0]["lost"])));
    let outages = each(&course["episodes"], |episode| number(&episode["outage_ms"]));
    assert!(!outages.is_empty() && outages.iter().all(|ms| (ms - 40.0).abs() < 0.1), "{outages:?}");

    let code = |limit: &str| {
        let line = format!("soak --pps 50k --seconds 10m --max-loss {limit}");
        rekeying.command(&line).output().unwrap().status.code()
    };
    assert_eq!([code("0"), code("1%")], [Some(3), Some(0)]);
}

#[test]
fn a_soak_that_the_tester_spoiled_is_not_judged() {
    let slow = flat(400.0, json!({ "generator_max_mbps": 100 }));
    let message = common::error(&mut slow.command("soak --mbps 300 --seconds 5 --max-loss 0"));
    assert!(message.contains("spoiled"), "{message}");
}
