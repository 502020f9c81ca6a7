//! Lines through measured points, under the lines that theory draws.

use std::collections::BTreeSet;

use super::axis::Axis;
use super::canvas::{COLOURS, Canvas, FAINT_INK, GRID, MARGIN, WIDTH};
use super::{Chart, paginate};
use crate::report::Spread;

const PLOT_HEIGHT: f64 = 220.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = WIDTH - 22.0;
/// Past this many marks on a line, only the hollow ones are drawn.
const MAX_MARKS: usize = 60;
/// A shape for each colour, drawn from its centre.
const SHAPES: [&str; 8] = [
    "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
    "m-3.5-3.5h7v7h-7z",
    "m0-5l4.5 8h-9z",
    "m0-5l5 5-5 5-5-5z",
    "m0 5l4.5-8h-9z",
    "m5 0l-8 4.5v-9z",
    "m-5 0l8 4.5v-9z",
    "m-2-5h4v10h-4z",
];
const DASHES: [&str; 4] = ["7 4", "2 3", "9 3 2 3", "12 6"];

#[derive(Clone, Debug, Default)]
pub struct LineChart {
    pub title: String,
    /// Each axis's quantity and unit.
    pub x_axis: String,
    pub y_axis: String,
    pub logarithmic_x: bool,
    /// Whether both axes run from 0 to 100, whatever the marks are.
    pub full_percent_axes: bool,
    pub lines: Vec<Line>,
    /// Named grey lines, such as a ceiling. The y axis does not stretch far to show them.
    pub references: Vec<(String, Vec<(f64, f64)>)>,
    /// Moments on the x axis, each drawn as an upright line, and what they are.
    pub events: Vec<f64>,
    pub event_means: String,
    /// What a hollow mark means. It is shown if there is one.
    pub hollow_means: String,
    /// A remark at the foot, such as what the whiskers are.
    pub note: String,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub name: String,
    /// In any order.
    pub marks: Vec<Mark>,
}

#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub x: f64,
    /// The mark's height and its whiskers.
    pub y: Spread,
    pub hollow: bool,
}

impl Mark {
    /// A solid mark without whiskers.
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y: Spread { median: y, minimum: y, maximum: y }, hollow: false }
    }
}

impl Chart for LineChart {
    fn title(&self) -> &str {
        &self.title
    }

    fn pages(mut self) -> Vec<Self> {
        let mut lines = std::mem::take(&mut self.lines);
        lines.retain(|line| !line.marks.is_empty());
        lines.iter_mut().for_each(|line| line.marks.sort_by(|a, b| a.x.total_cmp(&b.x)));
        let pages = paginate(&self.title, &lines, COLOURS.len());
        pages.into_iter().map(|(title, lines)| Self { title, lines, ..self.clone() }).collect()
    }

    fn svg(&self, number: usize) -> String {
        let mut canvas = Canvas::new(&self.title, number);
        canvas.text(MARGIN, canvas.y + 10.0, r#"class="axis""#, &self.y_axis);
        let (top, bottom) = (canvas.y + 26.0, canvas.y + 26.0 + PLOT_HEIGHT);
        let (x, y) = self.axes(top, bottom);
        for &tick in &y.ticks {
            canvas.stroke(format!("M{LEFT} {:.1}H{RIGHT}", y.place(tick)), GRID);
            canvas.faint_text(LEFT - 7.0, y.place(tick) + 4.5, "end", &y.label(tick));
        }
        canvas.y = bottom;
        canvas.bottom_axis(&x, &self.x_axis);
        let places = self.events.iter().map(|&event| x.place(event).round() as i64);
        let places = BTreeSet::from_iter(places.filter(|&across| across as f64 <= RIGHT));
        if !places.is_empty() {
            let (left, middle) = canvas.legend(&self.event_means);
            let path =
                String::from_iter(places.iter().map(|across| format!("M{across} {top}V{bottom}")));
            canvas.push(format!(
                r#"<path class="events" d="{path}M{:.1} {:.1}v14" stroke="{FAINT_INK}" stroke-dasharray="3 3"/>"#,
                left + 12.0,
                middle - 7.0
            ));
        }
        for (line, style) in self.lines.iter().zip(0..COLOURS.len()) {
            line.draw(&mut canvas, style, &x, &y);
        }

        canvas.push(format!(
            r#"<clipPath id="plot-{number}"><path d="M{LEFT} {top}H{RIGHT}V{bottom}H{LEFT}z"/></clipPath>"#
        ));
        for ((name, points), dashes) in self.references.iter().zip(DASHES.iter().cycle()) {
            let paint = format!(r#"fill="none" stroke="{FAINT_INK}" stroke-dasharray="{dashes}""#);
            let path = path(points.iter().copied(), &x, &y);
            canvas.push(format!(r#"<path d="{path}" {paint} clip-path="url(#plot-{number})"/>"#));
            let lowest = points.iter().map(|point| point.1).fold(f64::INFINITY, f64::min);
            let (left, middle) = match lowest > y.last() {
                true => canvas.legend(&format!("{name}: off the scale, from {lowest:.0} up")),
                false => canvas.legend(name),
            };
            canvas.push(format!(r#"<path d="M{left:.1} {middle:.1}h24" {paint}/>"#));
        }
        if self.marks().any(|mark| mark.hollow) {
            let (left, middle) = canvas.legend(&self.hollow_means);
            canvas.push(shape(left + 12.0, middle, SHAPES[0], FAINT_INK, true));
        }
        canvas.note(&self.note);
        canvas.finish()
    }
}

impl LineChart {
    fn marks(&self) -> impl Iterator<Item = &Mark> {
        self.lines.iter().flat_map(|line| &line.marks)
    }

    fn axes(&self, top: f64, bottom: f64) -> (Axis, Axis) {
        if self.full_percent_axes {
            let whole = |from, to| Axis::linear([100.0].into_iter(), from, to);
            return (whole(LEFT, RIGHT), whole(bottom, top));
        }
        let along = self.marks().map(|mark| mark.x);
        let x = match self.logarithmic_x {
            true => Axis::logarithmic(along, LEFT, RIGHT),
            false => Axis::linear(along, LEFT, RIGHT),
        };
        // A ceiling far above the results would flatten them into the axis.
        let highest = self.marks().map(|mark| mark.y.maximum).fold(0.0, f64::max);
        let theory = self.references.iter().flat_map(|(_, points)| points).map(|point| point.1);
        let near = theory.filter(|&height| height <= 2.0 * highest);
        (x, Axis::linear(near.chain([highest]), bottom, top))
    }
}

impl Line {
    fn draw(&self, canvas: &mut Canvas, style: usize, x: &Axis, y: &Axis) {
        let colour = COLOURS[style];
        let (left, middle) = canvas.legend(&self.name);
        let path = path(self.marks.iter().map(|mark| (mark.x, mark.y.median)), x, y);
        canvas.push(format!(
            r#"<path d="{path}M{left:.1} {middle:.1}h24" fill="none" stroke="{colour}" stroke-width="1.8"/>"#
        ));
        canvas.push(shape(left + 12.0, middle, SHAPES[style], colour, false));
        for mark in self.marks.iter().filter(|mark| mark.hollow || self.marks.len() <= MAX_MARKS) {
            let (across, low, high) = (x.place(mark.x), mark.y.minimum, mark.y.maximum);
            if low < high {
                let (low, high) = (y.place(low), y.place(high));
                canvas.stroke(
                    format!("M{:.1} {low:.1}h8m-4 0V{high:.1}m-4 0h8", across - 4.0),
                    colour,
                );
            }
            canvas.push(shape(across, y.place(mark.y.median), SHAPES[style], colour, mark.hollow));
        }
    }
}

fn shape(x: f64, y: f64, outline: &str, colour: &str, hollow: bool) -> String {
    let fill = if hollow { "#fff" } else { colour };
    format!(
        r#"<path d="M{x:.1} {y:.1}{outline}" fill="{fill}" stroke="{colour}" stroke-width="1.5"/>"#
    )
}

fn path(points: impl Iterator<Item = (f64, f64)>, x: &Axis, y: &Axis) -> String {
    let step = |(index, (across, up))| {
        format!("{}{:.1} {:.1}", if index == 0 { 'M' } else { 'L' }, x.place(across), y.place(up))
    };
    points.enumerate().map(step).collect()
}
