//! Where values fall along an axis, and which get a label.

use crate::report::series::tidy;

pub struct Axis {
    pub ticks: Vec<f64>,
    logarithmic: bool,
    from: f64,
    to: f64,
}

impl Axis {
    /// Round steps that cover zero and all of `values`, drawn between two coordinates.
    pub fn linear(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let finite = values.filter(|value| value.abs() < 1e300);
        let (low, high) = finite.fold((0.0, 0.0), |(low, high), v| (v.min(low), v.max(high)));
        let high = if high - low > 1e-9 { high } else { low + 1.0 };
        let rough = (high - low) / 6.0;
        let power = 10f64.powf(rough.log10().floor());
        let steps = [1.0, 2.0, 2.5, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|&step| step >= rough).unwrap_or(10.0 * power);
        let counts = (low / step).floor() as i32..=(high / step - 1e-9).ceil() as i32;
        let ticks = counts.map(|count| tidy(f64::from(count) * step)).collect();
        Self { ticks, logarithmic: false, from, to }
    }

    /// Powers of ten that cover those of `values` that are above zero.
    pub fn logarithmic(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let powers = values.filter(|&value| value > 0.0 && value.is_finite()).map(f64::log10);
        let (low, high) = powers.fold((0.0, 1.0), |(low, high), v| (v.min(low), v.max(high)));
        let powers = low.floor() as i32..=high.ceil() as i32;
        Self { ticks: powers.map(|power| 10f64.powi(power)).collect(), logarithmic: true, from, to }
    }

    /// The coordinate of `value`, which may lie a little way off the axis.
    pub fn place(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.log10() } else { value };
        let (first, last) = (scale(self.ticks[0]), scale(self.last()));
        let share = (scale(value) - first) / (last - first);
        self.from
            + if share.is_nan() { 0.0 } else { share.clamp(-1e3, 1e3) } * (self.to - self.from)
    }

    pub fn last(&self) -> f64 {
        self.ticks[self.ticks.len() - 1]
    }

    /// A tick as short text: 1500, 20k, 2.5M.
    pub fn label(&self, tick: f64) -> String {
        let size = if self.logarithmic { tick } else { self.last() };
        match size {
            _ if tick == 0.0 => "0".to_owned(),
            1e6.. => format!("{}M", tidy(tick / 1e6)),
            2e4.. => format!("{}k", tidy(tick / 1e3)),
            _ => tick.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_zero_and_the_values() {
        let ticks = |values: &[f64]| Axis::linear(values.iter().copied(), 0.0, 1.0).ticks;
        assert_eq!(ticks(&[413.0, 7838.0]), [0.0, 2000.0, 4000.0, 6000.0, 8000.0]);
        assert_eq!(ticks(&[-0.25, 0.1]), [-0.3, -0.2, -0.1, 0.0, 0.1]);
        assert_eq!(ticks(&[f64::NAN, f64::INFINITY]).last(), Some(&1.0));
    }
}
