//! Host-to-host IPsec as a run: one iperf3 measurement for each point.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::assess::Seen;
use super::layout::{self, Resources};
use super::programs::{self, IperfRun};
use super::settings::HostsPlan;
use crate::benchmark::{Attempt, Halt, Keep};
use crate::gateway::deploy::Deployment;
use crate::gateway::readings::Observer;
use crate::gateway::{Role, Vpn, tuning};
use crate::remote::on_each;
use crate::report::Report;
use crate::result::FORMAT;
use crate::result::evidence::GatewayEvidence;
use crate::result::hosts::{HostsPoint, HostsResult, HostsResults};
use crate::result::store::{Manifest, Point, RunKind, Stored};
use crate::run::identity;
use crate::run::plan::Plan;
use crate::run::session::{Programme, Step};
use crate::run::testbed::Testbed;
use crate::tester::iperf::Version;

/// About 100 Gb/s of full-sized packets: more than one SA carries.
const MAX_PACKETS_PER_SECOND: u64 = 8_000_000;
/// Starting and stopping iperf3, and reading the hosts.
const OVERHEAD: Duration = Duration::from_secs(10);

/// A plan whose every point has been checked.
pub struct Study<'a> {
    plan: &'a Plan,
    settings: HostsPlan,
    points: Vec<HostsPoint>,
    /// Of iperf3 on each host.
    versions: Vec<Version>,
}

impl<'a> Study<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let settings = HostsPlan::of(plan)?;
        let points = settings.points();
        for group in points.chunk_by(share_sas) {
            group[0].plan(plan).check().with_context(|| format!("for {}", group[0].name()))?;
        }
        Ok(Self { plan, settings, points, versions: Vec::new() })
    }

    pub fn names(&self) -> Vec<String> {
        self.points.iter().map(HostsPoint::name).collect()
    }

    /// How long iperf3 will send in all.
    pub fn sending_time(&self) -> Duration {
        programs::run_length(&self.settings) * (self.points.len() as u32 * self.repeats())
    }

    fn repeats(&self) -> u32 {
        self.settings.repeats.get().into()
    }

    /// Fails unless both hosts have iperf3.
    pub fn find_iperf3(&mut self) -> Result<()> {
        self.versions = on_each(self.plan.site().hosts(), |(_, host)| {
            programs::version(&host, &self.settings.iperf3)
        })?;
        Ok(())
    }

    fn resources(&self, observers: &[Observer; 2], plan: &Plan) -> Result<[Resources; 2]> {
        both(on_each(observers.iter().zip(&self.versions), |(observer, version)| {
            let Observer { host, os, interface, .. } = observer;
            let interface = interface.as_deref().context("set tunnel_interface in the plan")?;
            let [cpus, node_cpus] =
                tuning::application_cpus(host, *os, interface, plan.pinning.as_ref())?;
            Ok(Resources { version: version.clone(), cpus, node_cpus })
        })?)
    }

    fn run(
        &self,
        deployment: &mut Deployment,
        plan: &Plan,
        point: &HostsPoint,
    ) -> Result<HostsResult> {
        let length = programs::run_length(&self.settings);
        // The rate is not known beforehand. An SA that does run out shows as a dead stream.
        deployment.make_room((length.as_secs() * MAX_PACKETS_PER_SECOND).min(1 << 31))?;
        let observers = &both(Observer::all(deployment.site())?)?;
        let resources = self.resources(observers, plan)?;
        let pairs = deployment.site().pairs(Role::Dut)?;
        let pairs: Vec<_> = pairs.iter().map(|pair| [pair.local, pair.remote]).collect();
        let connections =
            layout::connections(point, &pairs, self.settings.port.get(), resources.each_ref());
        let run = IperfRun {
            settings: &self.settings,
            protocol: point.protocol,
            connections: &connections,
            hosts: observers.each_ref(),
        };
        let before = on_each(observers, Observer::snapshot)?;
        let finished = run.run_clients(run.start_servers()?)?;
        let hosts =
            on_each(observers.iter().zip(&before).zip(&finished), |((observer, before), run)| {
                let after = observer.snapshot_since(Some(before))?;
                let activity = observer.activity(before, &after, length)?;
                Ok(GatewayEvidence { cores: run.cores.clone(), ..observer.evidence(&activity)? })
            })?;
        let [clients, servers] = finished.map(|host| host.transfers);
        let seen = Seen {
            point: *point,
            seconds: self.settings.seconds.get(),
            connections: &connections,
            transfers: clients.into_iter().zip(servers).map(Into::into).collect(),
            versions: resources.each_ref().map(|host| host.version.text.clone()),
            hosts: both(hosts)?,
        };
        seen.assess()
    }
}

impl Programme for Study<'_> {
    type Data = HostsResult;
    type Document = HostsResults;

    fn manifest(&self) -> Result<Manifest> {
        let Plan { dut, reference, tunnel, hooks, pinning, .. } = self.plan;
        let mut settings = serde_json::json!({
            "dut": dut, "reference": reference, "tunnel": tunnel, "hooks": hooks,
            "pinning": pinning, "hosts": self.settings,
        });
        let most_sas = self.points.iter().map(|point| point.sas.into()).max().unwrap_or(1);
        identity::record_sa_addresses(&mut settings, &self.plan.site(), most_sas);
        Ok(Manifest {
            title: self.plan.name.clone(),
            description: self.settings.description.clone(),
            ..Manifest::new(RunKind::Hosts, self.names(), self.repeats(), settings)
        })
    }

    fn measure(
        &mut self,
        testbed: &mut Testbed,
        step: Step,
        _: Keep<HostsResult>,
    ) -> Result<Option<Attempt<HostsResult>>> {
        let point = &self.points[step.series];
        let plan = point.plan(self.plan);
        let deployment = testbed.set_up(None, &plan)?.context("the hosts cannot be reached")?;
        Ok(Some(match self.run(deployment, &plan, point) {
            Ok(result) => Attempt { data: Some(result), halt: None },
            Err(fault) => Attempt { data: None, halt: Some(Halt::Failed(fault)) },
        }))
    }

    fn document(&self, stored: &Stored<HostsResult>, _: &Report) -> Option<HostsResults> {
        let results = stored.points.iter().filter_map(Point::finished).cloned().collect();
        Some(HostsResults { format: FORMAT, results, gaps: stored.gaps() })
    }

    fn learn(&mut self, _: usize, result: &HostsResult) -> String {
        format!("{} of payload", result.payload_mbps)
    }

    fn staging_number(&self, series: usize) -> usize {
        let HostsPlan { protocols, directions, streams, .. } = &self.settings;
        series / (protocols.len() * directions.len() * streams.len())
    }

    fn duration(&self, _: Step) -> [Duration; 2] {
        [programs::run_length(&self.settings) + OVERHEAD; 2]
    }
}

fn share_sas(a: &HostsPoint, b: &HostsPoint) -> bool {
    (a.family, a.cipher, a.sas) == (b.family, b.cipher, b.sas)
}

fn both<T>(hosts: Vec<T>) -> Result<[T; 2]> {
    hosts.try_into().map_err(|_| anyhow!("the plan must say how to reach both hosts"))
}

impl HostsPoint {
    /// `plan` with this point's SAs.
    pub fn plan(&self, plan: &Plan) -> Plan {
        let mut plan = plan.clone();
        let tunnel = &mut plan.tunnel;
        (tunnel.family, tunnel.sas, tunnel.dual_stack) = (self.family, self.sas.into(), false);
        match self.cipher {
            Some(cipher) => tunnel.cipher = cipher,
            None => tunnel.vpn = Vpn::Clear,
        }
        plan
    }
}
