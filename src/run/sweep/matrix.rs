//! Every combination of a sweep's lists, in the order that needs the fewest changes to the lab.

use anyhow::{Context, Result, ensure};

use super::plan::listed_once;
use super::{SweepPlan, Variant};
use crate::gateway::Vpn;
use crate::gateway::ike::Proposals;
use crate::measure::Direction;
use crate::result::store::{Dimension, Labels, MAX_POINTS};
use crate::run::Description;
use crate::run::plan::Plan;
use crate::units::{Family, FrameMix};
use crate::wire::esp::Cipher;

/// The value of each dimension that a sweep does not list.
#[derive(Clone, Debug)]
pub struct Defaults {
    pub cipher: Option<Cipher>,
    pub family: Family,
    pub sas: u32,
    pub direction: Direction,
    pub pinned: bool,
    /// A label, and the frames over IPv4 and IPv6 if that family has them.
    pub size: (String, [Option<FrameMix>; 2]),
}

/// The state that the gateways must be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Configuration {
    /// Set if it is not the plan's.
    pub vpn: Option<Vpn>,
    pub cipher: Option<Cipher>,
    pub family: Family,
    pub sas: u32,
    pub pinned: bool,
}

/// What one series measures.
#[derive(Clone, Debug)]
pub struct Case<'a> {
    pub name: String,
    pub labels: Labels,
    pub variant: Option<&'a Variant>,
    pub proposals: Option<&'a Proposals>,
    pub configuration: Configuration,
    pub direction: Direction,
    pub frames: FrameMix,
}

#[derive(Debug)]
pub struct Matrix<'a> {
    /// Sizes change fastest, and variants, which may take a reboot, slowest.
    pub cases: Vec<Case<'a>>,
    /// How many cases in a row differ only in size.
    pub sizes: usize,
    pub repeats: u32,
}

impl Case<'_> {
    /// `base` as this series has the gateways.
    pub fn plan(&self, base: &Plan) -> Plan {
        let Configuration { vpn, cipher, family, sas, pinned } = self.configuration;
        let mut plan = base.clone();
        plan.tunnel.vpn = vpn.unwrap_or(plan.tunnel.vpn);
        plan.tunnel.cipher = cipher.unwrap_or(plan.tunnel.cipher);
        (plan.tunnel.family, plan.tunnel.sas) = (family, sas);
        plan.pinning = pinned.then(|| plan.pinning.take().unwrap_or_default());
        if let Some(proposals) = self.proposals {
            plan.ike.get_or_insert_default().proposals = Some(proposals.clone());
        }
        self.variant.iter().for_each(|variant| variant.overwrite(&mut plan));
        plan
    }
}

impl<'a> Matrix<'a> {
    /// The series of a run: just one, unless it is a sweep.
    pub fn of(description: &'a Description) -> Result<Self> {
        let Description { plan, frames, sweep, settings, tester, .. } = description;
        let sizes = [Family::Ipv4, Family::Ipv6].map(|family| frames.frames(family).ok());
        let defaults = Defaults {
            cipher: settings.tunnel.cipher,
            family: plan.tunnel.family,
            sas: plan.tunnel.sas,
            direction: tester.direction(),
            pinned: plan.pinning.is_some(),
            size: (frames.label(plan.tunnel.family)?, sizes),
        };
        Self::new(sweep, &defaults)
    }

    pub fn new(plan: &'a SweepPlan, defaults: &Defaults) -> Result<Self> {
        plan.check()?;
        // A variant with a VPN of its own joins the list of VPNs, and is not measured with each.
        let needs_plain = !plan.vpns.is_empty() && plan.variants.iter().all(|it| it.vpn.is_some());
        let variants =
            or(needs_plain.then_some(None).into_iter().chain(plan.variants.iter().map(Some)), None);
        let vpns = or(plan.vpns.iter().copied().map(Some), None);
        let compares_vpns =
            !plan.vpns.is_empty() || plan.variants.iter().any(|it| it.vpn.is_some());
        let proposals = or(plan.proposals.iter().map(Some), None);
        let ciphers = or(plan.ciphers.iter().copied().map(Some), defaults.cipher);
        let families = or(plan.families.iter().copied(), defaults.family);
        let sa_counts = or(plan.sa_counts.iter().copied(), defaults.sas);
        let pinning = or(plan.pinning.iter().copied(), defaults.pinned);
        let directions = or(plan.directions.iter().copied(), defaults.direction);
        let sizes = or(plan.sizes.sizes(plan.sizes_are).into_iter().map(Some), None);
        let size_labels =
            or(sizes.iter().flatten().map(|size| size.label()), defaults.size.0.clone());
        listed_once("sizes", &size_labels)?;

        let repeats = plan.repeats.unwrap_or(1);
        let counts = [
            variants.len(),
            vpns.len(),
            proposals.len(),
            ciphers.len(),
            families.len(),
            sa_counts.len(),
            pinning.len(),
            directions.len(),
            sizes.len(),
        ];
        let series = counts.into_iter().fold(1, usize::saturating_mul);
        let points = series.saturating_mul(repeats as usize);
        ensure!(points <= MAX_POINTS, "this makes {points} points and the limit is {MAX_POINTS}");

        let case = |index| {
            let [variant, listed, proposal, cipher, family, sas, pinned, direction, size] =
                digits(index, counts);
            let (variant, direction) = (variants[variant], directions[direction]);
            let own_vpn = variant.and_then(|it| it.vpn);
            let vpn = own_vpn.or(vpns[listed]);
            let is_ipsec = vpn.is_none_or(|it| it == Vpn::Ipsec);
            if own_vpn.is_some() && listed > 0 || !is_ipsec && proposal + cipher + sas > 0 {
                return Ok(None);
            }
            let configuration = Configuration {
                vpn,
                cipher: ciphers[cipher].filter(|_| is_ipsec),
                family: families[family],
                sas: if is_ipsec { sa_counts[sas] } else { 1 },
                pinned: pinning[pinned],
            };
            let (Configuration { cipher, family, sas, pinned, .. }, proposals) =
                (configuration, proposals[proposal].filter(|_| is_ipsec));
            let label = &size_labels[size];
            let frames = match sizes[size] {
                Some(size) => size.frames(family).with_context(|| format!("the size {label}"))?,
                None => (defaults.size.1[usize::from(family == Family::Ipv6)].clone())
                    .with_context(|| format!("the size {label} makes no {family} frame"))?,
            };
            let if_varied = |values: usize, word: String| (values > 1).then_some(word);
            let pinned = if pinned { "pinned" } else { "unpinned" };
            let words = [
                (Dimension::Variant, variant.map(|variant| variant.name.clone())),
                (Dimension::Vpn, vpn.filter(|_| own_vpn.is_none()).map(|vpn| vpn.to_string())),
                (Dimension::Proposal, proposals.map(Proposals::to_string)),
                (Dimension::Cipher, cipher.map(|cipher| cipher.to_string())),
                (Dimension::Family, if_varied(families.len(), family.name().into())),
                (Dimension::Sas, if_varied(sa_counts.len(), format!("{sas}-sa"))),
                (Dimension::Direction, if_varied(directions.len(), direction.name().into())),
                (Dimension::Pinning, if_varied(pinning.len(), pinned.into())),
                // With a cipher and one size, the names are BSDRP's.
                (
                    Dimension::Size,
                    (sizes.len() > 1 || cipher.is_none() || compares_vpns).then(|| label.clone()),
                ),
            ];
            let labels =
                Labels(words.into_iter().filter_map(|(d, word)| Some((d, word?))).collect());
            Ok(Some(Case {
                name: labels.name(|_| true),
                labels,
                variant,
                proposals,
                configuration,
                direction,
                frames,
            }))
        };
        let cases: Vec<Case<'a>> =
            (0..series).filter_map(|index| case(index).transpose()).collect::<Result<_>>()?;
        Ok(Self { cases, sizes: sizes.len(), repeats })
    }

    pub fn names(&self) -> Vec<String> {
        self.cases.iter().map(|case| case.name.clone()).collect()
    }
}

/// `values`, or `default` alone if there are none.
fn or<T>(values: impl Iterator<Item = T>, default: T) -> Vec<T> {
    let values: Vec<T> = values.collect();
    if values.is_empty() { vec![default] } else { values }
}

/// `index` as a number whose digits have the bases `counts`.
fn digits<const N: usize>(mut index: usize, counts: [usize; N]) -> [usize; N] {
    let mut digits = [0; N];
    for (digit, count) in digits.iter_mut().zip(counts).rev() {
        (*digit, index) = (index % count, index / count);
    }
    digits
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn defaults() -> Defaults {
        let frames = crate::units::FrameSize::new(542).unwrap().into();
        Defaults {
            cipher: None,
            family: Family::Ipv4,
            sas: 1,
            direction: Direction::Forward,
            pinned: false,
            size: ("payload-500".to_owned(), [Some(frames), None]),
        }
    }

    fn names(plan: &str) -> Result<Vec<String>> {
        Ok(Matrix::new(&toml::from_str(plan)?, &defaults())?.names())
    }

    #[test]
    fn names_hold_what_varies_and_sizes_change_fastest() {
        assert_eq!(names("").unwrap(), ["payload-500"]);
        assert_eq!(names("ciphers = ['null']\nsa_counts = [4]").unwrap(), ["null"]);
        assert_eq!(
            names("sizes = [64, 'imix']\nfamilies = ['IPv4', 'ipv6']\n[[variant]]\nname = 'new'")
                .unwrap(),
            ["new.ipv4.payload-64", "new.ipv4.imix", "new.ipv6.payload-64", "new.ipv6.imix"]
        );
    }

    #[test]
    fn what_cannot_be_measured_is_refused_beforehand() {
        for (plan, cause) in [
            ("sizes = [64, 64]", "twice"),
            ("sizes = 5", "payload-5"),
            ("sizes = '100-1099/1'\nrepeats = 4000000000", "limit is 100000"),
        ] {
            assert!(format!("{:#}", names(plan).unwrap_err()).contains(cause), "{plan}");
        }
    }
}
