//! The benchmark's output: lines of figures against their targets, and a chart.

use std::fmt::Write;

use crate::meter::{self, Usage};

pub fn heading(text: &str) {
    println!("\n{text}");
}

pub fn figure(name: &str, value: f64, unit: &str) {
    println!("  {name:<52} {value:>10.2} {unit}");
}

pub fn at_most(name: &str, value: f64, unit: &str, target: f64) {
    judge(
        name,
        value,
        unit,
        format!("at most {target}"),
        value <= target,
    );
}

pub fn at_least(name: &str, value: f64, unit: &str, target: f64) {
    judge(
        name,
        value,
        unit,
        format!("at least {target}"),
        value >= target,
    );
}

fn judge(name: &str, value: f64, unit: &str, target: String, met: bool) {
    figure(
        name,
        value,
        &format!(
            "{unit:<6} {target:<14} {}",
            if met { "met" } else { "MISSED" }
        ),
    );
}

/// Tailrace against its floor, and what it used.
pub fn contest(name: &str, ours: Usage, floor: Usage, most_over_floor: f64) {
    at_most(
        &format!("{name}: time over the floor's"),
        ours.seconds / floor.seconds,
        "times",
        most_over_floor,
    );
    at_most(&format!("{name}: CPU"), ours.cpu_seconds, "s", 2.0);
    at_most(&format!("{name}: peak memory"), ours.peak_mib, "MiB", 96.0);
}

/// Headings, each with its contestants' times.
#[derive(Default)]
pub struct Chart(Vec<(String, Vec<(String, f64)>)>);

impl Chart {
    pub fn begin(&mut self, title: &str) {
        heading(title);
        self.0.push((title.into(), Vec::new()));
    }

    /// Prints a contestant's runs, and returns their median.
    pub fn add(&mut self, name: &str, runs: &[Usage]) -> Usage {
        let (usage, each) = (
            meter::typical(runs),
            runs.iter().map(|run| format!("{:.1}", run.seconds)),
        );
        figure(
            name,
            usage.seconds,
            &format!("s      ({})", each.collect::<Vec<_>>().join(", ")),
        );
        self.0
            .last_mut()
            .into_iter()
            .for_each(|(_, bars)| bars.push((name.into(), usage.seconds)));
        usage
    }

    pub fn svg(&self) -> String {
        let (mut body, mut y) = (String::new(), 0);
        let longest = self
            .0
            .iter()
            .flat_map(|(_, bars)| bars)
            .map(|(_, seconds)| *seconds)
            .fold(1.0, f64::max);
        for (title, bars) in &self.0 {
            y += 34;
            let _ = writeln!(
                body,
                r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#
            );
            for (name, seconds) in bars {
                y += 24;
                let (width, top) = (400.0 * seconds / longest, y - 13);
                let colour = if name.starts_with("Tailrace") {
                    "#0b6bcb"
                } else {
                    "#9aa4af"
                };
                let _ = writeln!(
                    body,
                    "<text x=\"232\" y=\"{y}\" text-anchor=\"end\">{name}</text>\
                     <rect x=\"240\" y=\"{top}\" width=\"{width:.0}\" height=\"17\" \
                     fill=\"{colour}\"/><text x=\"{:.0}\" y=\"{y}\">{seconds:.1} s</text>",
                    246.0 + width
                );
            }
        }
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"720\" height=\"{}\" \
             font-family=\"sans-serif\" font-size=\"13\">\n<rect width=\"100%\" height=\"100%\" \
             fill=\"white\"/>\n{body}</svg>\n",
            y + 20
        )
    }
}
