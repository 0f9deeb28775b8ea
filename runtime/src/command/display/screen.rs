//! The lines at the foot of a terminal that are drawn again and again: a summary, and under it a
//! bar for each table.

use std::io::{self, Write};

use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::gauge::Gauge;

const SUMMARY: &str = "{wide_msg}";
const BAR: &str = "{prefix} {wide_bar} {msg}";
/// The spaces in [`BAR`].
const GAPS: usize = 2;
const LEAST_BAR_WIDTH: usize = 10;
const LEAST_NAME_WIDTH: usize = 12;
const USUAL_NAME_WIDTH: usize = 32;
/// Figures get this much where there is room, so that a bar keeps its length while they change.
const USUAL_FIGURES_WIDTH: usize = 56;

/// Draws nothing unless standard error is a terminal that can move its cursor.
pub struct Screen {
    all: MultiProgress,
    /// The summary is the first.
    lines: Vec<ProgressBar>,
}

impl Screen {
    pub fn new(wants_bars: bool) -> Self {
        let target = if wants_bars {
            // Each frame is forced once it is whole. The low rate leaves out the half-made ones.
            ProgressDrawTarget::stderr_with_hz(1)
        } else {
            ProgressDrawTarget::hidden()
        };
        Self {
            all: MultiProgress::with_draw_target(target),
            lines: Vec::new(),
        }
    }

    pub fn is_live(&self) -> bool {
        !self.all.is_hidden()
    }

    /// Half of the terminal is left to the logs.
    pub fn draw(&mut self, summary: String, gauges: &[Gauge]) {
        let (height, width) = Term::stderr().size();
        let shown = &gauges[..gauges.len().min(usize::from(height / 2))];
        self.resize(1 + shown.len());
        self.lines[0].set_message(summary);
        let labels = lay_out(shown, width.into());
        for ((bar, gauge), (name, figures)) in self.lines[1..].iter().zip(shown).zip(labels) {
            bar.set_position(gauge.percent());
            bar.set_prefix(name);
            bar.set_message(figures);
        }
        self.lines[0].force_draw();
    }

    /// `MultiProgress::suspend` would panic once the terminal has been closed, and end the job.
    pub fn write_above(&self, text: &[u8]) -> io::Result<()> {
        let Some(summary) = self.lines.first() else {
            return io::stderr().write_all(text);
        };
        let _ = self.all.clear();
        let written = io::stderr().write_all(text);
        summary.force_draw();
        written
    }

    pub fn clear(&mut self) {
        if !self.lines.is_empty() {
            self.resize(0);
            let _ = self.all.clear();
        }
    }

    fn resize(&mut self, count: usize) {
        for line in self.lines.split_off(count.min(self.lines.len())) {
            self.all.remove(&line);
        }
        while self.lines.len() < count {
            let template = if self.lines.is_empty() { SUMMARY } else { BAR };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            let line = ProgressBar::with_draw_target(Some(100), ProgressDrawTarget::hidden());
            self.lines.push(self.all.add(line.with_style(style)));
        }
    }
}

/// What goes before and after each bar, in columns that line up and fit `width`. On a narrow
/// terminal the counts of rows give way to a percentage, and then the names are cut.
fn lay_out(gauges: &[Gauge], width: usize) -> Vec<(String, String)> {
    let room = width.saturating_sub(GAPS + LEAST_BAR_WIDTH);
    let names: Vec<_> = gauges.iter().map(Gauge::name).collect();
    let longest_name = widest(&names);
    let mut figures: Vec<_> = gauges
        .iter()
        .map(|gauge| format!("{}, {}", gauge.amount(), gauge.outlook()))
        .collect();
    if longest_name.min(USUAL_NAME_WIDTH) + widest(&figures) > room {
        figures = gauges
            .iter()
            .map(|gauge| format!("{:2}%, {}", gauge.percent(), gauge.outlook()))
            .collect();
    }
    let room_for_names = room.saturating_sub(widest(&figures));
    let name_width = longest_name.min(room_for_names.max(LEAST_NAME_WIDTH.min(room)));
    let figures_width = widest(&figures)
        .max(USUAL_FIGURES_WIDTH)
        .min(room - name_width);
    let mut labels = Vec::new();
    for (name, figures) in names.iter().zip(&figures) {
        labels.push((fit(name, name_width), fit(figures, figures_width)));
    }
    labels
}

fn widest(texts: &[String]) -> usize {
    let widths = texts.iter().map(|text| measure_text_width(text));
    widths.max().unwrap_or_default()
}

fn fit(text: &str, width: usize) -> String {
    let mark = if width > 0 { "…" } else { "" };
    let cut = truncate_str(text, width, mark);
    pad_str(&cut, width, Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::{super::gauge::tests::follow, *};

    fn labels(table: &str, width: usize) -> (String, String) {
        let (gauges, _) = follow(table, 900_000, &[0, 50_000, 100_000]);
        lay_out(gauges.all(), width).remove(0)
    }

    #[test]
    fn a_line_fits_any_terminal() {
        for table in ["a.t".to_owned(), "long".repeat(99), "表".repeat(64)] {
            for width in GAPS + LEAST_BAR_WIDTH..200 {
                let (name, figures) = labels(&table, width);
                let used = measure_text_width(&name) + measure_text_width(&figures);
                assert!(used + GAPS + LEAST_BAR_WIDTH <= width, "{name} {figures}");
            }
        }
        assert_eq!(labels("a.t", 1), (String::new(), String::new()));
    }

    #[test]
    fn the_rate_and_the_time_left_are_the_last_to_go() {
        let (name, figures) = labels("shop.orders", 80);
        assert_eq!(name, "shop.orders");
        assert_eq!(
            figures.trim_end(),
            "100,000 of ~900,000 rows, 50,000 rows/s, 16s left"
        );
        let (name, figures) = labels("shop.orders_of_last_year", 56);
        assert_eq!(name, "shop.orders_of_…");
        assert_eq!(figures, "11%, 50,000 rows/s, 16s left");
    }
}
