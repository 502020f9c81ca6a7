use super::*;
use crate::measure::Outcome;
use crate::result::Purpose;
use crate::result::evidence::{CpuTime, Encryption, Machine, SaUse};
use crate::result::profile::{PartShare, Profile};
use crate::units::FrameSize;

fn core(cpu: u32, softirq: f64, steal: f64) -> CoreUse {
    CoreUse {
        cpu,
        time: CpuTime { softirq, steal, idle: 1.0 - softirq - steal, ..CpuTime::default() },
    }
}

/// Saturated, and with nothing to change.
fn sound() -> GatewayEvidence {
    let nic = Nic {
        name: "eth0".to_owned(),
        receive_queues: Some(2),
        numa_node: Some(0),
        interrupt_cpus: vec![0, 1],
        ring_slots: Some(512),
        most_ring_slots: Some(4096),
        ..Nic::default()
    };
    let machine = Machine {
        has_aes: Some(true),
        governor: Some("performance".to_owned()),
        nics: vec![nic],
        crypto_drivers: vec!["seqiv(rfc4106-gcm-aesni)".to_owned()],
        firewall_rules: Some(12),
        conntrack_entries: Some(3),
        ..Machine::default()
    };
    let address = [192, 0, 2, 1].into();
    GatewayEvidence {
        role: "dut".to_owned(),
        machine,
        cores: vec![core(0, 0.98, 0.0), core(1, 0.97, 0.0)],
        sas: vec![SaUse { spi: 7, source: address, destination: address, packets: 1, bytes: 1 }],
        receiving_port: Some("eth0".to_owned()),
        ..GatewayEvidence::default()
    }
}

fn topics(change: impl Fn(&mut GatewayEvidence), direction: Direction, limit: LimitedBy) -> String {
    let mut gateway = sound();
    change(&mut gateway);
    let (encryption, idle_settings, gateways) = (Encryption::Verified, Vec::new(), vec![gateway]);
    let evidence = Evidence { encryption, trial: None, renewals: 0, idle_settings, gateways };
    let outcome = Outcome { direction, sent: 50_000, received: 50_000, ..Outcome::default() };
    let trial = TrialRecord::new(&outcome, &FrameSize::MIN.into(), Purpose::Full);
    let cipher = Some(Cipher::AesGcm128);
    let occasion = Occasion { limited_by: Some(limit), trial: Some(&trial), flows: 4970, cipher };
    Vec::from_iter(give(Some(&evidence), &occasion).into_iter().map(|it| it.topic)).join(" ")
}

fn software(gateway: &mut GatewayEvidence) {
    gateway.machine.crypto_drivers =
        vec!["rfc4106(gcm_base(ctr(aes-generic),ghash-generic))".into()];
}

fn one_idle(gateway: &mut GatewayEvidence) {
    gateway.cores[1] = core(1, 0.02, 0.0);
}

#[test]
fn each_fault_gets_its_own_advice_and_no_other() {
    type Plant = fn(&mut GatewayEvidence);
    let cases: [(Plant, &str); 15] = [
        (|_| {}, ""),
        (software, "software-crypto"),
        (|it| _ = (software(it), it.machine.has_aes = Some(false)), ""),
        (
            |it| (it.machine.os, it.machine.crypto_drivers) = ("FreeBSD 14".into(), vec![]),
            "software-crypto",
        ),
        (|it| it.machine.firewall_rules = Some(3000), "firewall"),
        (|it| it.machine.conntrack_entries = Some(4975), "connection-tracking"),
        (|it| it.fragments = 100_000, "fragmentation"),
        (one_idle, ""),
        (|it| _ = (one_idle(it), it.machine.nics[0].interrupt_cpus = vec![0]), "interrupts"),
        (|it| _ = (one_idle(it), it.machine.nics[0].receive_queues = Some(1)), "one-queue"),
        (|it| it.machine.nics[0].distant_cpus = vec![1], "numa"),
        (|it| it.machine.governor = Some("powersave".into()), "governor"),
        (|it| it.cores[0] = core(0, 0.7, 0.3), "stolen-time"),
        (|it| it.ipsec_errors = [("XfrmInStateSeqError".into(), 90)].into(), "replay-window"),
        (|it| it.ring_drops = 400, "receive-ring"),
    ];
    for (plant, topic) in cases {
        assert_eq!(topics(plant, Direction::Forward, LimitedBy::Device), topic);
    }
    assert_eq!(topics(one_idle, Direction::Reverse, LimitedBy::Device), "one-sa");
}

#[test]
fn a_gateway_that_was_not_the_limit_or_had_time_left_gets_none() {
    for limit in [LimitedBy::TunnelLink, LimitedBy::Generator, LimitedBy::Reference] {
        assert_eq!(topics(software, Direction::Forward, limit), "");
    }
    let idle = |it: &mut GatewayEvidence| _ = (software(it), it.cores = vec![core(0, 0.3, 0.0)]);
    assert_eq!(topics(idle, Direction::Forward, LimitedBy::Device), "");
}

#[test]
fn a_profile_outranks_the_guesses() {
    let plant = |firewall, cipher| {
        move |it: &mut GatewayEvidence| {
            software(it);
            it.machine.firewall_rules = Some(3000);
            let parts = [(Subsystem::Firewall, firewall), (Subsystem::Cipher, cipher)];
            let parts = parts.map(|(part, share)| PartShare { part, share }).into();
            it.profile =
                Some(Profile { tool: "perf".into(), samples: 900, parts, functions: vec![] });
        }
    };
    let ranked =
        |firewall, cipher| topics(plant(firewall, cipher), Direction::Forward, LimitedBy::Device);
    assert_eq!(ranked(0.6, 0.2), "firewall software-crypto");
    assert_eq!(ranked(0.2, 0.6), "software-crypto firewall");
    assert_eq!(ranked(0.02, 0.6), "software-crypto");
}

#[test]
fn with_no_evidence_it_says_how_to_get_some() {
    let advice = |limit| {
        give(None, &Occasion { limited_by: Some(limit), trial: None, flows: 1, cipher: None })
    };
    assert!(advice(LimitedBy::Device)[0].action.contains("--observe"));
    assert_eq!(advice(LimitedBy::Link), []);
}
