//! A run as a ticket: the finding, what to do, how to repeat it, and where it happened.

use super::rerun::Reruns;
use super::{actions, brief};
use crate::config::plan_file;
use crate::config::settings::{Rounds, Settings};
use crate::journal::run::Run;
use crate::model::text::{shell_line, shell_word};
use crate::report::formats::page::Page;
use crate::report::summary::Summary;

pub(crate) fn write(page: &mut Page, summary: &Summary) {
    brief::answer(page, summary);
    actions::section(page, summary);
    repeat(page, summary);
    page.heading("Where and when");
    facts(summary).iter().for_each(|fact| page.prose(1, fact));
    if !summary.source.trials.is_empty() {
        page.collapsed_heading("Results of each set-up");
        brief::table(page, summary);
    }
    if !summary.warnings.is_empty() {
        page.collapsed_heading("Notes");
        summary.warnings.iter().for_each(|warning| page.prose(1, warning));
    }
}

fn repeat(page: &mut Page, summary: &Summary) {
    let (plan, reruns) = (&summary.source.plan, Reruns::of(summary.source));
    let failing = summary.failed_trials.iter().find_map(|trial| reruns.line(trial));
    let (command, settings) = match summary.first_run {
        Some(_) => ("firstrun", Settings { rounds: Rounds::default(), ..plan.settings.clone() }),
        None => ("run", plan.settings.clone()),
    };
    let whole = plan_file::flags(&settings).ok().filter(|_| summary.first_run.is_none() || failing.is_none());
    let whole =
        whole.map(|flags| format!("cd {} && launchprobe {command} {}", shell_word(&plan.cwd), shell_line(flags)));
    page.heading("How to repeat it");
    for (what, line) in [("The failing launch alone:", failing), ("The whole comparison:", whole)] {
        if let Some(line) = line {
            page.prose(1, what);
            page.verbatim(2, &line);
        }
    }
}

/// The job, the date and the machine.
pub(super) fn place(run: &Run) -> Vec<String> {
    let (plan, system) = (&run.plan, &run.plan.system);
    let mut facts = Vec::from_iter(brief::job_id(run).map(|id| format!("Job: {id}")));
    facts.push(format!("Started: {}", plan.started));
    let os = plan.surroundings.os.as_ref().map(|os| format!("{os}, ")).unwrap_or_default();
    facts.push(format!("Machine: {} ({os}kernel {})", system.host, system.kernel));
    facts.extend(system.allocation.as_ref().map(|nodes| format!("Nodes: {nodes}")));
    facts
}

fn facts(summary: &Summary) -> Vec<String> {
    let (plan, system, mut facts) = (&summary.source.plan, summary.system, place(summary.source));
    for software in summary.software {
        let of = if software.variant.is_empty() { String::new() } else { format!(" of {}", software.variant) };
        facts.push(format!("Launcher{of}: {}", software.launcher));
        facts.extend(summary.mpi_of(software).map(|mpi| format!("MPI{of}: {mpi}")));
    }
    let modules = plan.surroundings.environments.first().filter(|env| !env.modules.is_empty());
    facts.extend(modules.map(|env| format!("Modules: {}", env.modules.join(", "))));
    facts.push(format!("launchprobe: {}", system.launchprobe));
    facts.extend((!summary.run.is_empty()).then(|| format!("Stored in: {}", summary.run)));
    facts
}
