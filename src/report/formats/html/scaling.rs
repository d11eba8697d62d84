//! Times and failure rates against the number of ranks.

use std::collections::BTreeSet;

use serde::Serialize;

use super::labels::{gather, label, ranks};
use super::scale::{percent, round_up};
use crate::analysis::CellSummary;
use crate::model::factor::{Factor, varied};
use crate::model::phase::Phase;
use crate::model::text::seconds;
use crate::report::summary::Summary;

const MOST_SERIES: usize = 8;
const PHASES: [Phase; 10] = [
    Phase::Loading,
    Phase::Imports,
    Phase::Main,
    Phase::Storm,
    Phase::Gpu,
    Phase::Init,
    Phase::Rendezvous,
    Phase::Compiling,
    Phase::FirstCollective,
    Phase::Workload,
];
/// Ticks closer than this, in per cent of the axis, would overprint.
const TICK_ROOM: f64 = 18.0;

#[derive(Serialize)]
pub(super) struct Scaling {
    series: Vec<String>,
    left_out: usize,
    /// Places on the axis of ranks, which is logarithmic, and their labels.
    ticks: Vec<(f64, String)>,
    plots: Vec<Plot>,
}

#[derive(Serialize)]
struct Plot {
    title: String,
    /// The labels at the top and the middle of the vertical axis, which starts at zero.
    axis: [String; 2],
    /// For each series, the points in per cent from the top left, each with its value as text.
    curves: Vec<Vec<(f64, f64, String)>>,
}

/// `None` if the run has only one size.
pub(super) fn curves(summary: &Summary) -> Option<Scaling> {
    let mut tried: Vec<&CellSummary> = summary.cells.iter().map(|cell| &cell.summary).collect();
    tried.retain(|cell| cell.trials > 0 && ranks(&cell.factors) > 0);
    tried.sort_by_key(|cell| ranks(&cell.factors));
    let sizes: BTreeSet<u32> = tried.iter().map(|cell| ranks(&cell.factors)).collect();
    let (least, most) = (f64::from(*sizes.first()?), f64::from(*sizes.iter().skip(1).next_back()?));
    let place = |ranks: u32| percent((f64::from(ranks) / least).ln(), (most / least).ln());

    let mut others = varied(&summary.source.plan.cells);
    others.retain(|factor| ![Factor::Ranks, Factor::Nodes].contains(factor));
    let mut series = gather(&tried, |cell| &cell.factors, &others);
    let left_out = series.drain(MOST_SERIES.min(series.len())..).count();

    let plot =
        |title: String, value: &dyn Fn(&CellSummary) -> Option<f64>, show: fn(f64) -> String, top: Option<f64>| {
            let highest = series.iter().flatten().filter_map(|cell| value(cell)).reduce(f64::max)?;
            let top = top.unwrap_or(round_up(highest));
            let point = |cell: &&&CellSummary| {
                let (ranks, value) = (ranks(&cell.factors), value(cell)?);
                Some((place(ranks), percent(top - value, top), format!("{ranks} ranks: {}", show(value))))
            };
            let curves = series.iter().map(|cells| cells.iter().filter_map(point).collect()).collect();
            Some(Plot { title, axis: [show(top), show(top / 2.0)], curves })
        };
    let rate = |cell: &CellSummary| Some(f64::from(cell.failures) / f64::from(cell.trials));
    let failures = plot("failure rate".into(), &rate, |rate| format!("{:.0}%", rate * 100.0), Some(1.0));
    let plots = (failures.filter(|_| tried.iter().any(|cell| cell.failures > 0)).into_iter())
        .chain(plot("wall".into(), &|cell| cell.wall_s.median, seconds, None))
        .chain(
            PHASES
                .iter()
                .filter_map(|phase| plot(phase.to_string(), &|cell| cell.phases.get(phase).copied(), seconds, None)),
        )
        .collect();

    let mut ticks: Vec<(f64, String)> = Vec::new();
    for &size in sizes.iter().rev() {
        if ticks.last().is_none_or(|(next, _)| next - place(size) >= TICK_ROOM) {
            ticks.push((place(size), indicatif::HumanCount(size.into()).to_string()));
        }
    }
    let series = series.iter().filter_map(|cells| Some(label(&cells.first()?.factors, &others))).collect();
    Some(Scaling { series, left_out, ticks, plots })
}
