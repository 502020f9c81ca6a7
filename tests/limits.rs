//! Input past each stated limit is refused by name, and the largest that is allowed works, both
//! within a cap on memory and on CPU time.

mod common;
mod results;

use results::Desk;

#[track_caller]
fn assert_refused(desk: &Desk, line: &str, cause: &str) {
    let message = common::error(&mut desk.capped(line));
    assert!(message.contains(cause), "{line:.80}: {message:.300}");
}

#[test]
fn files_are_not_read_past_their_limit() {
    let desk = Desk::new();
    assert_refused(&desk, "dut render /dev/zero", "limit of 1024 KiB");
    assert_refused(&desk, "--simulate /dev/zero", "limit of 1024 KiB");
    assert_refused(&desk, "dut check /dev/zero", "limit of 32768 KiB");
    for name in ["ours/run.json", "theirs/null.equilibrium"] {
        desk.write(name, "");
        let file = std::fs::File::options().write(true).open(desk.path(name)).unwrap();
        file.set_len(1 << 30).unwrap();
    }
    assert_refused(&desk, "report ours", "limit of 65536 KiB");
    let left_out = desk.capped("report theirs --out out").output().unwrap();
    assert_eq!(left_out.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&left_out.stderr).contains("limit of 1024 KiB"));
}

#[test]
fn flags_past_their_limit_are_refused() {
    let desk = Desk::new();
    for (flags, cause) in [
        ("--sources 10.0.0.0/8", "over 2097152 addresses"),
        ("-6 --sources ::/0", "over 2097152 addresses"),
        ("--source-ports 1-65535 --destination-ports 1-65535", "the limit is 2097152"),
        ("--trial-seconds 2d", "0.1 to 86400 seconds"),
        ("--time-budget 1e15", "limit of 31 days"),
        ("--repeat 1001", "1..=1000"),
        ("--cpus 0-4000000000", "the limit is 8191"),
        ("-l 1e300", "faster than any link"),
        (&format!("--imix {}", "a".repeat(1025)), "1 to 1024 frame sizes"),
        (&format!("--loss {}0", "0,".repeat(16)), "at most 16"),
    ] {
        assert_refused(&desk, &format!("--simulate model.json {flags}"), cause);
    }
    assert_refused(&desk, "soak --simulate model.json --pps 10 --seconds 32d", "limit of 31 days");
    let sweep = "sweep --simulate model.json --out out --sizes";
    assert_refused(&desk, &format!("{sweep} {}", "1-65535/1,".repeat(5000)), "at most 10000 sizes");
    assert_refused(&desk, &format!("{sweep} 64 --repeat 4000000000"), "the limit is 100000");
}

#[test]
fn plans_past_their_limit_are_refused() {
    let desk = Desk::new();
    let hosts = "dut.ssh = 'a'\nreference.ssh = 'b'\ntunnel.mode = 'transport'\n";
    let counts = Vec::from_iter(1..=10_000);
    for (command, plan, cause) in [
        ("dut render", "tunnel.sas = 4000000000".to_owned(), "from 1 to 10000"),
        ("dut render", format!("name = {}", "[".repeat(500_000)), "line 1"),
        (
            "sweep --dry-run",
            format!("sweep = {{ sizes = '18-9000/1', sas = {counts:?} }}"),
            "the limit is 100000",
        ),
        (
            "hosts --dry-run",
            format!("{hosts}hosts = {{ sas = {counts:?}, repeats = 65535 }}"),
            "over 100000 runs",
        ),
        (
            "hosts --dry-run",
            format!("{hosts}hosts = {{ sas = [10000], streams = [128] }}"),
            "the limit is 2048",
        ),
    ] {
        desk.write("plan.toml", &plan);
        assert_refused(&desk, &format!("{command} plan.toml"), cause);
    }
}

#[test]
fn the_largest_jobs_fit_the_same_caps() {
    let desk = Desk::new();
    desk.write("sas.toml", "tunnel = { sas = 10000, dual_stack = true }");
    let rendered = common::succeed(&mut desk.capped("dut render sas.toml"));
    assert_eq!(rendered.matches("xfrm state add").count(), 80_000);
    common::succeed(&mut desk.capped("sweep --dry-run --sizes 18-5017/1 --repeat 20"));

    let soak = "soak --simulate model.json --pps 1000 --seconds 31d";
    assert!(common::succeed(&mut desk.capped(soak)).contains("Lost 0 of 2678400000 frames"));
    desk.write("noise.conf", &"a ".repeat(16 << 20));
    assert_refused(&desk, "dut check noise.conf", "line 1");
}
