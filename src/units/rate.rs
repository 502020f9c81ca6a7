//! Rates in frames and in bits, and the ways in which people write them.

use std::fmt;
use std::ops::{Div, Mul};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::FrameMix;

macro_rules! rate {
    ($(#[$doc:meta])* $name:ident, $unit:literal) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema,
        )]
        #[serde(transparent)]
        pub struct $name(pub f64);

        impl $name {
            /// The lower of two rates.
            pub fn min(self, other: Self) -> Self {
                Self(self.0.min(other.0))
            }

            /// The higher of two rates.
            pub fn max(self, other: Self) -> Self {
                Self(self.0.max(other.0))
            }
        }

        impl Mul<f64> for $name {
            type Output = Self;
            fn mul(self, factor: f64) -> Self {
                Self(self.0 * factor)
            }
        }

        impl Div for $name {
            type Output = f64;
            fn div(self, other: Self) -> f64 {
                self.0 / other.0
            }
        }

        /// At least four significant digits, and the unit.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{:.*} {}", decimals(self.0), self.0, $unit))
            }
        }
    };
}

rate!(
    /// Frames a second.
    Pps,
    "pps"
);
rate!(
    /// Millions of bits a second.
    Mbps,
    "Mb/s"
);

/// How many decimals give `value` at least four significant digits.
pub(crate) fn decimals(value: f64) -> usize {
    if value.is_normal() { (3.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize } else { 0 }
}

/// A rate as a user wrote it: `10G`, `2.5Gbps`, `100 Mb/s`, `1.2Mpps` or a bare number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    /// In bits.
    Bits(Mbps),
    /// In frames.
    Frames(Pps),
    /// Without a unit: the flag or key that holds it decides.
    Bare(f64),
}

impl Rate {
    /// No link is faster, in bits or in frames.
    const MAX_PER_SECOND: f64 = 1e13;

    /// The rate in frames; a bare number counts as Mb/s.
    pub fn pps(self, frames: &FrameMix) -> Pps {
        match self {
            Self::Bits(rate) => frames.pps(rate),
            Self::Bare(number) => frames.pps(Mbps(number)),
            Self::Frames(rate) => rate,
        }
    }

    /// The speed of a link; a bare number counts as Mb/s, and a frame rate as the line rate.
    pub fn link_speed(self, frames: &FrameMix) -> Mbps {
        match self {
            Self::Bits(rate) => rate,
            Self::Bare(number) => Mbps(number),
            Self::Frames(rate) => frames.link_filled_by(rate),
        }
    }

    /// Reads a bare number as Kpps, which is what `-p` asks for.
    pub fn bare_as_kpps(self) -> Self {
        match self {
            Self::Bare(number) => Self::Frames(Pps(number * 1e3)),
            other => other,
        }
    }
}

impl FromStr for Rate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let not_a_rate = || format!("{text:?} is not a rate: write it like 1000, 2.5G or 1.2Mpps");
        let text = text.trim();
        let (number, unit) = match text.parse::<f64>() {
            Ok(_) => (text, ""),
            Err(_) => text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len())),
        };
        let number: f64 = number.trim().replace('_', "").parse().ok().with_context(not_a_rate)?;
        // An upper-case B means bytes, unless all of the unit is in upper case.
        if unit.contains("B/s") || unit.contains("Bps") {
            bail!("{text:?} reads as bytes a second: give bits, like 100Mb/s");
        }
        let unit = unit.to_ascii_lowercase();
        let prefixes = [('k', 1e3), ('m', 1e6), ('g', 1e9), ('t', 1e12)];
        let (scale, base) = prefixes
            .iter()
            .find_map(|&(prefix, scale)| Some((scale, unit.strip_prefix(prefix)?)))
            .unwrap_or((1.0, &unit));
        let value = number * scale;
        ensure!(value > 0.0, "{text:?} is not a rate above zero");
        let rate = match base {
            "" if unit.is_empty() => Self::Bare(number),
            "" | "b" | "be" | "bps" | "b/s" | "bit" | "bits" | "bit/s" | "bits/s" => {
                Self::Bits(Mbps(value / 1e6))
            }
            "pps" | "p/s" | "fps" => Self::Frames(Pps(value)),
            _ => bail!(not_a_rate()),
        };
        ensure!(value <= Self::MAX_PER_SECOND, "{text:?} is faster than any link");
        Ok(rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_read_as_people_write_them() {
        for (text, rate) in [
            ("1000", Rate::Bare(1000.0)),
            ("1e3", Rate::Bare(1000.0)),
            ("10G", Rate::Bits(Mbps(10_000.0))),
            ("10GbE", Rate::Bits(Mbps(10_000.0))),
            ("2.5Gbps", Rate::Bits(Mbps(2500.0))),
            (" 100 Mb/s", Rate::Bits(Mbps(100.0))),
            ("500kbit", Rate::Bits(Mbps(0.5))),
            ("1.2Mpps", Rate::Frames(Pps(1_200_000.0))),
            ("1488KPPS", Rate::Frames(Pps(1_488_000.0))),
        ] {
            assert_eq!(text.parse::<Rate>().unwrap(), rate, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "0", "-5", "nan", "inf", "fast", "1,5G", "10X", "100MB/s", "1e99", "5é"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn slow_rates_keep_their_decimals() {
        assert_eq!(Mbps(5.6372).to_string(), "5.637 Mb/s");
        assert_eq!(Mbps(871.38).to_string(), "871.4 Mb/s");
        assert_eq!(Pps(200_965.2).to_string(), "200965 pps");
        assert_eq!(Pps(0.0).to_string(), "0 pps");
    }
}
