//! From what ranks saw to `doctor`'s checks.

mod containers;
mod differences;
mod directories;
mod gpus;
mod network;
mod peers;
mod program;
mod resources;
mod sheet;
mod subject;
#[cfg(test)]
mod tests;
mod transports;

pub use subject::Subject;

use crate::model::doctor_facts::Limits;
use crate::model::doctor_report::{Check, Status};
use crate::model::text::counted;
use sheet::Sheet;

/// Every check, in the order in which they are reported.
pub fn judge(subject: &Subject) -> Vec<Check> {
    let sheets = [launch(subject)]
        .into_iter()
        .chain(peers::check(subject))
        .chain(resources::check(subject))
        .chain([directories::session(subject)])
        .chain(network::check(subject))
        .chain(gpus::check(subject))
        .chain(program::check(subject))
        .chain([directories::noexec(subject)])
        .chain(directories::locations(subject))
        .chain([differences::check(subject)]);
    sheets.map(Sheet::finish).collect()
}

/// The variables that keep the subject's MPI off every mechanism that failed.
pub fn cure(subject: &Subject) -> Vec<(&'static str, String)> {
    transports::cure(subject, &peers::harmful(subject))
}

/// Whether a launcher that gets these limits may hang.
pub fn may_hang_launcher(limits: &Limits, local_ranks: u32) -> bool {
    limits.files < resources::files_to_start(local_ranks)
}

fn launch<'a>(subject: &'a Subject) -> Sheet<'a> {
    let mut sheet = Sheet::new("launch");
    if let Some(problem) = &subject.launch_problem {
        sheet.whole(Status::Fail, problem);
    }
    for node in &subject.nodes {
        node.failures.iter().for_each(|why| sheet.add(node, Status::Fail, why));
        if node.failures.is_empty() && (node.reported() < node.started || node.facts.is_none()) {
            sheet.add(node, Status::Warn, "some reports were lost in the launcher's output; run doctor again");
        }
    }
    if sheet.is_empty() {
        sheet.whole(Status::Ok, format!("{} started", counted(subject.reported(), "rank")));
    }
    sheet
}
