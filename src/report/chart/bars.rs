//! Horizontal bars with whiskers.

use std::collections::BTreeSet;

use super::axis::Axis;
use super::canvas::{COLOURS, Canvas, GRID, INK, LETTER_WIDTH, MARGIN, WIDTH, wrap};
use super::{Chart, paginate};
use crate::report::{Spread, figure};

const MAX_BARS: usize = 24;
const BAR_HEIGHT: f64 = 16.0;
const LEFT: f64 = 14.0;
const RIGHT: f64 = WIDTH - 22.0;

#[derive(Clone, Debug, Default)]
pub struct BarChart {
    pub title: String,
    /// The quantity and its unit.
    pub axis: String,
    pub bars: Vec<Bar>,
    /// What a striped bar means. It is shown if there is one.
    pub striped_means: String,
    /// A remark at the foot, such as what the whiskers are.
    pub note: String,
}

#[derive(Clone, Debug)]
pub struct Bar {
    pub label: String,
    /// The bar's length and its whiskers.
    pub spread: Spread,
    /// The value in words.
    pub text: String,
    pub striped: bool,
    /// An index into the palette.
    pub colour: usize,
}

impl Bar {
    pub fn new(label: impl Into<String>, spread: Spread) -> Self {
        Self { label: label.into(), spread, text: figure(spread.median), striped: false, colour: 0 }
    }
}

impl Chart for BarChart {
    fn title(&self) -> &str {
        &self.title
    }

    fn pages(mut self) -> Vec<Self> {
        let pages = paginate(&self.title, &std::mem::take(&mut self.bars), MAX_BARS);
        pages.into_iter().map(|(title, bars)| Self { title, bars, ..self.clone() }).collect()
    }

    fn svg(&self, number: usize) -> String {
        let mut canvas = Canvas::new(&self.title, number);
        let ends = self.bars.iter().flat_map(|bar| [bar.spread.minimum, bar.spread.maximum]);
        let axis = Axis::linear(ends, LEFT, RIGHT);
        let striped = self.bars.iter().filter(|bar| bar.striped);
        let striped: BTreeSet<usize> = striped.map(|bar| bar.colour % COLOURS.len()).collect();
        striped.iter().for_each(|&colour| canvas.define_stripes(colour));
        self.bars.iter().for_each(|bar| bar.draw(&mut canvas, &axis));
        canvas.bottom_axis(&axis, &self.axis);
        if let Some(&colour) = striped.first() {
            let (x, y) = canvas.legend(&self.striped_means);
            canvas.rectangle((x + MARGIN, x + 24.0), y - 6.0, 12.0, &canvas.stripes(colour));
        }
        canvas.note(&self.note);
        canvas.finish()
    }
}

impl Bar {
    fn draw(&self, canvas: &mut Canvas, axis: &Axis) {
        let letters = ((RIGHT - LEFT) / LETTER_WIDTH) as usize;
        let room = letters.saturating_sub(self.text.chars().count() + 1).max(16);
        for line in wrap(&self.label, room) {
            canvas.y += 16.0;
            canvas.text(LEFT, canvas.y, "", &line);
        }
        canvas.text(RIGHT, canvas.y, r#"text-anchor="end" font-weight="600""#, &self.text);

        let (top, colour) = (canvas.y + 6.0, self.colour % COLOURS.len());
        canvas.rectangle((LEFT, RIGHT), top, BAR_HEIGHT, r##"fill="#f3f5f7""##);
        let grid =
            axis.ticks.iter().map(|&t| format!("M{:.1} {top:.1}v{BAR_HEIGHT}", axis.place(t)));
        canvas.stroke(grid.collect(), GRID);
        let paint = match self.striped {
            true => format!(r#"class="bar striped" {}"#, canvas.stripes(colour)),
            false => format!(r#"class="bar" fill="{}""#, COLOURS[colour]),
        };
        let Spread { median, minimum, maximum } = self.spread;
        canvas.rectangle((axis.place(0.0), axis.place(median)), top, BAR_HEIGHT, &paint);
        if minimum < maximum {
            let (low, high, y) = (axis.place(minimum), axis.place(maximum), top + 3.0);
            let path = format!("M{low:.1} {y:.1}v10m0-5H{high:.1}m0-5v10");
            canvas.push(format!(
                r##"<path d="{path}" stroke="#fff" stroke-opacity=".7" stroke-width="3"/>"##
            ));
            canvas.push(format!(r#"<path d="{path}" stroke="{INK}" stroke-width="1.5"/>"#));
        }
        canvas.y = top + BAR_HEIGHT + 6.0;
    }
}
