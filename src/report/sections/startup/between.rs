//! Start-up between cells: the widest gap, and growth with ranks.

use crate::analysis::startup::{Gap, Growth};
use crate::model::factor::Factor;
use crate::model::text::{counted, seconds};
use crate::report::cell::cell_name;
use crate::report::formats::page::{Column, Page};

/// The growth of a phase that stays shorter than this is noise.
const SHORTEST_S: f64 = 0.02;

pub fn gap(page: &mut Page, gap: &Gap, factors: &[Factor]) {
    let (slow, fast) = (cell_name(gap.slow, factors), cell_name(gap.fast, factors));
    let mut text = format!(
        "Among like set-ups that passed, start-up takes {} at its slowest ({slow}) and {} at its fastest ({fast}).",
        seconds(gap.slow_s),
        seconds(gap.fast_s)
    );
    match gap.phase.and_then(|phase| Some((phase, gap.phases.get(&phase)?))).filter(|_| gap.clear) {
        Some((phase, &more)) => {
            text += &format!(" The gap is in {phase}: {} more", seconds(more));
            text.extend(gap.culprit.iter().map(|(name, more)| format!("; {name} alone takes {} more", seconds(*more))));
            text.push('.');
        }
        None => text += " These trials do not tell the two apart.",
    }
    page.gap();
    page.prose(1, &text);
}

pub fn growth(page: &mut Page, growth: &Growth, factors: &[Factor]) {
    let (Some(&fewest), Some(&most)) = (growth.ranks.first(), growth.ranks.last()) else { return };
    let name = cell_name(&growth.factors, factors);
    page.heading(&format!("Growth with ranks{}", if name.is_empty() { name } else { format!(" ({name})") }));
    let size = |(nth, &ranks): (usize, &u32)| {
        Column::figures(counted(ranks, "rank"), growth.phases.values().map(|times| (*times.get(nth)?).map(seconds)))
    };
    let ratio = |times: &Vec<Option<f64>>| {
        let (first, last) = ((*times.first()?).filter(|&time| time > 0.0)?, (*times.last()?)?);
        (last >= SHORTEST_S).then(|| format!("{:.1}x", last / first))
    };
    let mut columns: Vec<Column> = growth.ranks.iter().enumerate().map(size).collect();
    let heading = format!("for {:.1}x the ranks", f64::from(most) / f64::from(fewest.max(1)));
    columns.push(Column::figures(heading, growth.phases.values().map(ratio)));
    page.table(&[Column::words("phase", growth.phases.keys().map(ToString::to_string))], &columns);
}
