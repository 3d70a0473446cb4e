//! Draws the ratios against other systems, and their targets, as bars on a logarithmic scale.

use std::fmt::Write;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;

use super::Peer;

const WIDTH: f64 = 960.0;
const LABELS: f64 = 520.0;
const MARGIN: f64 = 60.0;
const HEADER: f64 = 56.0;
const LINE: f64 = 22.0;
/// It has a background of its own, since a page's theme need not be the system's.
const STYLE: &str = "
svg { --paper: #fff; --ink: #1f2328; --grid: #d1d9e0; --met: #0969da; --missed: #bc4c00 }
@media (prefers-color-scheme: dark) {
  svg { --paper: #0d1117; --ink: #e6edf3; --grid: #3d444d; --met: #4493f8; --missed: #f0883e }
}
text { fill: var(--ink); font: 13px system-ui, sans-serif; dominant-baseline: central }
.paper { fill: var(--paper) } .grid { stroke: var(--grid) } .target { stroke: var(--ink); stroke-width: 2 }
.met { fill: var(--met) } .missed { fill: var(--missed) }
";

/// What the chart needs of a row of JSON.
#[derive(Deserialize)]
pub struct Ratio {
    workload: String,
    peer: String,
    ratio: Option<f64>,
    target: Option<f64>,
}

pub fn draw(rows: &[Ratio]) -> Result<String> {
    let is_system =
        |name: &str| Peer::from_str(name.split(',').next().unwrap_or(name), true).is_ok();
    let bars = rows.iter().filter(|row| is_system(&row.peer));
    let bars = Vec::from_iter(bars.filter_map(|row| Some((row, row.ratio?, row.target?))));
    ensure!(!bars.is_empty(), "no row compares Squall with a peer, so there is nothing to draw");

    let powers = || bars.iter().flat_map(|&(_, ratio, target)| [ratio, target]).map(f64::log10);
    let least = powers().fold(0.0, f64::min).floor();
    let most = powers().fold(1.0, f64::max).ceil();
    let x = |ratio: f64| {
        (LABELS + (WIDTH - LABELS - 2.0 * MARGIN) * (ratio.log10() - least) / (most - least))
            .round()
    };
    let height = HEADER + LINE * (bars.len() as f64 + 0.5);
    let mut svg = String::new();
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}">"#)?;
    writeln!(svg, r#"<style>{STYLE}</style><rect class="paper" width="100%" height="100%"/>"#)?;
    let title = "How many times better Squall is than each peer. A tick is the target.";
    writeln!(svg, r#"<text x="12" y="16">{title}</text>"#)?;
    for ratio in (least as i32..=most as i32).map(|power| 10f64.powi(power)) {
        let x = x(ratio);
        writeln!(svg, r#"<path class="grid" d="M{x} {HEADER}V{height}"/>"#)?;
        writeln!(svg, r#"<text x="{x}" y="44" text-anchor="middle">{ratio}×</text>"#)?;
    }
    for (index, &(row, ratio, target)) in bars.iter().enumerate() {
        let (y, right) = (HEADER + LINE * (index as f64 + 0.5), LABELS - 12.0);
        let label = format!("{} · {}", row.workload, row.peer).replace('&', "&amp;");
        let label = label.replace('<', "&lt;");
        writeln!(svg, r#"<text x="{right}" y="{y}" text-anchor="end">{label}</text>"#)?;
        let (class, note) = if ratio < target { ("missed", ", missed") } else { ("met", "") };
        let (from, to, top) = (x(1.0), x(ratio), y - 6.0);
        writeln!(svg, r#"<path class="{class}" d="M{from} {top}H{to}v12H{from}z"/>"#)?;
        writeln!(svg, r#"<path class="target" d="M{} {}v18"/>"#, x(target), y - 9.0)?;
        let (after, ratio) = (x(ratio.max(target)) + 8.0, crate::report::number(ratio));
        writeln!(svg, r#"<text x="{after}" y="{y}">{ratio}×{note}</text>"#)?;
    }
    Ok(svg + "</svg>\n")
}
