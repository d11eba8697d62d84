//! `doctor`'s checks as a page: what will break, what to do, and then what is fine.

use crate::model::doctor_report::{Check, DoctorReport, Group, Status};
use crate::model::text::counted;
use crate::protocol::meeting::ONLY_RANK;
use crate::report::formats::page::{Column, Page};

/// A check that differs on every node must not bury the others.
const SHOWN_GROUPS: usize = 8;

/// The report, for a terminal of `width` columns or else for a file.
pub fn render(doctor_report: &DoctorReport, width: Option<usize>) -> String {
    let mut page = Page::new(width);
    write(&mut page, doctor_report);
    page.finish()
}

/// The report, for any format.
pub(crate) fn write(page: &mut Page, doctor_report: &DoctorReport) {
    sentences(doctor_report).iter().for_each(|sentence| page.prose(0, sentence));
    if doctor_report.with(Status::Fail).next().is_none() {
        let what = if doctor_report.mpi.is_some() { "MPI" } else { "The program" };
        page.prose(0, &format!("{what} itself was not exercised: the run on the last line does that."));
    }
    let mut advised = Vec::new();
    for check in doctor_report.with(Status::Fail).chain(doctor_report.with(Status::Warn)) {
        page.heading(&format!("{} {}", check.status.to_string().to_uppercase(), check.id));
        groups(page, check);
        // One option often cures several checks, and is said under the first.
        let new: Vec<_> = check.advice.iter().filter(|advice| !advised.contains(advice)).collect();
        new.iter().for_each(|advice| page.prose(1, &format!("Fix: {advice}")));
        if new.is_empty() && !check.advice.is_empty() {
            page.prose(1, "Fix: As above.");
        }
        advised.extend(&check.advice);
    }
    if doctor_report.with(Status::Fail).nth(1).is_some() {
        page.prose(1, "Every failed check must be cured, and one fix may cure several. Run doctor again to see.");
    }
    if let Some(cure) = &doctor_report.cure {
        let mpi = doctor_report.mpi.map_or("MPI".to_owned(), |mpi| mpi.to_string());
        page.heading(&format!(
            "Or tell {mpi} not to use what fails, at some cost in speed. The run on the last line tests that:"
        ));
        page.verbatim(1, &format!("export {cure}"));
        let settings = cure.split(' ').filter_map(|word| word.split_once('='));
        crate::causes::costs(settings).into_iter().for_each(|cost| page.prose(1, &format!("Cost: {cost}")));
    }
    the_rest(page, doctor_report);
    page.implied_heading("This launch");
    doctor_report.notes.iter().for_each(|note| page.prose(0, note));
    page.prose(0, &format!("Launcher: {}", doctor_report.launcher));
    if let Some(runtime) = doctor_report.runtime {
        page.prose(0, &format!("Container: {runtime}"));
    }
    page.verbatim(0, &format!("Next: {}", doctor_report.next));
}

/// What failed, and what was warned of.
pub(crate) fn sentences(doctor_report: &DoctorReport) -> Vec<String> {
    let ids = |status| doctor_report.with(status).map(|check| check.id.as_str()).collect::<Vec<_>>();
    let (failed, warned) = (ids(Status::Fail), ids(Status::Warn));
    let place = format!("{} on {}", counted(doctor_report.ranks, "rank"), doctor_report.nodes);
    let failures = match failed.len() {
        0 => format!("No check failed in {place}."),
        count => format!("{} failed in {place}: {}.", counted(count, "check"), failed.join(", ")),
    };
    let warnings =
        (!warned.is_empty()).then(|| format!("{}: {}.", counted(warned.len(), "warning"), warned.join(", ")));
    let mut groups = doctor_report.with(Status::Skipped).flat_map(|check| &check.groups);
    let alone = groups.any(|group| group.detail == ONLY_RANK && group.nodes == doctor_report.nodes);
    let alone = alone.then(|| "Nothing was checked between ranks, as no node has two. Add --ranks-per-node 2.".into());
    [failures].into_iter().chain(alone).chain(warnings).collect()
}

fn groups(page: &mut Page, check: &Check) {
    for group in check.groups.iter().take(SHOWN_GROUPS) {
        let status = if group.status == check.status { String::new() } else { format!(" ({})", group.status) };
        let nodes = if group.nodes.is_empty() { String::new() } else { format!("{}{status}: ", group.nodes) };
        page.prose(1, &format!("{nodes}{}", group.detail));
    }
    if check.groups.len() > SHOWN_GROUPS {
        page.prose(1, &format!("And {} more, which --format json lists.", check.groups.len() - SHOWN_GROUPS));
    }
}

/// One line for each result that is neither a failure nor a warning.
fn the_rest(page: &mut Page, doctor_report: &DoctorReport) {
    let rest = doctor_report.with(Status::Ok).chain(doctor_report.with(Status::Skipped));
    let rows: Vec<_> =
        rest.flat_map(|check| check.groups.iter().take(SHOWN_GROUPS).map(move |group| (check, group))).collect();
    if rows.is_empty() {
        return;
    }
    let seen = |group: &Group| match &group.nodes {
        nodes if nodes.is_empty() || *nodes == doctor_report.nodes => group.detail.clone(),
        nodes => format!("{nodes}: {}", group.detail),
    };
    page.implied_heading("Checks that passed or were skipped");
    page.rows(vec![
        Column::words("status", rows.iter().map(|(_, group)| group.status.to_string())),
        Column::words("check", rows.iter().map(|(check, _)| check.id.clone())),
        Column::words("what was seen", rows.iter().map(|(_, group)| seen(group))),
    ]);
}
