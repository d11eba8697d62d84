//! `run --dry-run`, as text.

use crate::experiment::run::preview::Preview;
use crate::model::factor::Factor;
use crate::protocol::order::COMMAND;
use crate::report::cell::cell_name;
use crate::report::formats::page::Page;

/// The announcement, then each cell's command line.
pub fn render(announcement: &[String], cells: &[Preview], helper: Option<&str>, width: Option<usize>) -> String {
    let mut page = Page::new(width);
    announcement.iter().for_each(|line| page.prose(0, line));
    for (number, cell) in (1..).zip(cells) {
        let factors: Vec<Factor> = cell.factors.keys().copied().collect();
        page.heading(&format!("Set-up {number}: {}", cell_name(&cell.factors, &factors)));
        page.verbatim(1, &format!("launch:    {}", without_order(&cell.command)));
        page.verbatim(1, &format!("each rank: {}", cell.rank));
    }
    if let Some(helper) = helper {
        page.heading("Helper steps, which survey, copy, evict and clean up");
        page.verbatim(1, &format!("launch:    {helper}"));
    }
    page.gap();
    page.prose(0, "ORDER encodes the rank's command, and --format json gives it whole. In a trial of a copy, its paths lie in that copy. Nothing was launched.");
    page.finish()
}

/// An agent's order is hundreds of encoded characters, which would bury the launcher's options.
fn without_order(command: &str) -> String {
    let Some((launch, order)) = command.rsplit_once(&format!(" {COMMAND} ")) else { return command.to_owned() };
    format!(
        "{launch} {COMMAND} ORDER{}",
        order.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_+/".contains(c))
    )
}
