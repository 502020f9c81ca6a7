//! The values of flags: ratios, times, link speeds and frame mixes.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::units::{Family, FrameMix, FrameSize, Mbps, Rate};

const MAX_TIME: Duration = Duration::from_secs(31 * 86_400);

/// Reads a share, written as `0.005` or `0.5%`.
pub fn ratio(text: &str) -> Result<f64> {
    let text = text.trim();
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share
        .filter(|share| (0.0..=1.0).contains(share))
        // This turns -0 into 0.
        .map(f64::abs)
        .with_context(|| format!("{text:?} is not a share from 0 to 1: write it like 0.01 or 1%"))
}

/// Reads a time above zero, written as seconds or like `90s`, `10m` or `1h 30m`.
pub fn time(text: &str) -> Result<Duration> {
    let time = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    let time = time.filter(|time| !time.is_zero()).with_context(|| {
        format!("{text:?} is not a time above zero: write it like 30, 0.5 or 10m")
    })?;
    ensure!(time <= MAX_TIME, "{text:?} is longer than the limit of 31 days");
    Ok(time)
}

/// Reads the speed of a link that carries other frames than ours.
pub fn bit_rate(text: &str) -> Result<Mbps> {
    match text.parse()? {
        Rate::Bits(rate) => Ok(rate),
        Rate::Bare(number) => Ok(Mbps(number)),
        Rate::Frames(_) => bail!("give this link's speed in bits, like 1000 or 10G"),
    }
}

/// Reads `4` or `6`.
pub fn family(text: &str) -> Result<Family> {
    let (v4, v6) = (Family::Ipv4, Family::Ipv6);
    crate::input::choose("family", text, &[("4", v4), ("6", v6), ("ipv4", v4), ("ipv6", v6)])
}

/// The frame of `bytes` with FCS, or the smallest that holds UDP over `family` (RFC 5180 §5.1).
pub fn standard_frame(bytes: u64, family: Family) -> Result<FrameSize> {
    let size = FrameSize::from_bytes_with_fcs(bytes).with_context(|| {
        let (min, max) = (FrameSize::MIN.bytes_with_fcs(), FrameSize::MAX.bytes_with_fcs());
        format!("sizes count the FCS here, and run from {min} to {max}, not {bytes}")
    })?;
    Ok(size.max(FrameSize::smallest(family)))
}

/// Reads `simple`, or a genome of RFC 6985 §3.
pub fn imix(text: &str, family: Family) -> Result<FrameMix> {
    // Seven, four and one, spread out so that large frames do not come in a row.
    const SIMPLE: [u64; 12] = [64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 594, 64];
    let text = text.trim().to_ascii_lowercase();
    let gene = |letter| match letter {
        'a'..='g' => Ok([64, 128, 256, 512, 1024, 1280, 1518][letter as usize - 'a' as usize]),
        _ => bail!(
            "{letter:?} is not a frame size: --imix takes `simple`, or letters for 64 (a), \
             128 (b), 256 (c), 512 (d), 1024 (e), 1280 (f) and 1518 (g) bytes, like aaafg"
        ),
    };
    let sizes: Vec<u64> = if text == "simple" {
        SIMPLE.into()
    } else {
        text.chars().map(gene).collect::<Result<_>>()?
    };
    FrameMix::new(
        sizes.into_iter().map(|bytes| standard_frame(bytes, family)).collect::<Result<_>>()?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_fractions_or_percentages() {
        assert_eq!(ratio("0.5%").unwrap(), 0.005);
        assert_eq!(ratio(" .01").unwrap(), 0.01);
        for text in ["", "5", "-1%", "nan", "101%", "half"] {
            assert!(ratio(text).is_err(), "{text}");
        }
    }

    #[test]
    fn times_are_seconds_or_have_a_unit() {
        assert_eq!(time("0.5").unwrap(), Duration::from_millis(500));
        assert_eq!(time("1h 30m").unwrap(), Duration::from_secs(5400));
        for text in ["", "0", "-3", "inf", "1e30", "soon", "99years"] {
            assert!(time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn mixes_count_the_fcs_as_their_standards_do() {
        let sizes = |text, family| -> Vec<u16> {
            imix(text, family).unwrap().sizes().iter().map(|size| size.bytes()).collect()
        };
        assert_eq!(sizes("aaFg", Family::Ipv4), [60, 60, 1276, 1514]);
        assert_eq!(sizes("ab", Family::Ipv6), [62, 124]);
        assert_eq!(sizes("simple", Family::Ipv4).iter().sum::<u16>(), 7 * 60 + 4 * 590 + 1514);
        assert!(imix("abz", Family::Ipv4).is_err() && imix("", Family::Ipv4).is_err());
    }
}
