//! Student's t test with pooled variance, which is the test that ministat makes.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// How far the mean of one sample lies from that of another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Difference {
    pub mean_a: f64,
    pub mean_b: f64,
    /// Half the width of the confidence interval around `mean_b - mean_a`.
    pub margin: f64,
}

impl Difference {
    /// `None` unless each side has two values, without which it has no variance.
    pub fn between(a: &[f64], b: &[f64], confidence: f64) -> Option<Self> {
        if a.len() < 2 || b.len() < 2 {
            return None;
        }
        let (count_a, count_b) = (a.len() as f64, b.len() as f64);
        let freedom = count_a + count_b - 2.0;
        let pooled = ((count_a - 1.0) * a.variance() + (count_b - 1.0) * b.variance()) / freedom;
        let t = StudentsT::new(0.0, 1.0, freedom).ok()?.inverse_cdf(0.5 + confidence / 2.0);
        let margin = t * (pooled.max(0.0) * (1.0 / count_a + 1.0 / count_b)).sqrt();
        Some(Self { mean_a: a.mean(), mean_b: b.mean(), margin })
    }

    pub fn change(self) -> f64 {
        self.mean_b - self.mean_a
    }

    /// Whether the interval leaves out zero, by more than rounding.
    pub fn is_shown(self) -> bool {
        self.change().abs() > self.margin + 1e-9 * self.mean_a.abs()
    }

    /// `value` in percent of the first mean, unless that is zero.
    pub fn percent(self, value: f64) -> Option<f64> {
        Some(100.0 * value / self.mean_a).filter(|percent| percent.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_the_one_that_ministat_prints() {
        let difference =
            Difference::between(&[1.0, 2.0, 4.0, 5.0], &[7.0, 8.0, 9.5], 0.95).unwrap();
        assert!((difference.change() - 5.16667).abs() < 1e-5);
        assert!((difference.margin - 3.1865).abs() < 1e-3);
    }

    #[test]
    fn equal_samples_and_single_runs_show_nothing() {
        assert!(!Difference::between(&[0.1; 3], &[0.1; 7], 0.95).unwrap().is_shown());
        assert_eq!(Difference::between(&[1.0], &[5.0, 6.0], 0.95), None);
    }
}
