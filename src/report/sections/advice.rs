//! What to do about a cause, spelled for one MPI and launcher.

use crate::causes::{self, Cause, Change, Stack};
use crate::journal::plan::Software;
use crate::launch;
use crate::launch::env_line;
use crate::model::launcher::{LauncherKind, MpiFamily};
use crate::model::text::shell_word;
use crate::report::formats::page::Page;

/// Advice on a cause, for this MPI and launcher. `evidence` is the line that pointed to it, if one did.
pub fn for_line(page: &mut Page, id: &str, evidence: &str, mpi: Option<MpiFamily>, launcher: Option<LauncherKind>) {
    let Some(cause) = causes::find(id) else { return };
    // The line tells which form of the cause it is, and so which advice does not apply.
    let diagnosis = causes::scan(evidence);
    let (notes, cases) = diagnosis.suspect(id).map(|found| (&found.notes[..], &found.cases[..])).unwrap_or_default();
    write(page, cause, &Stack { mpi, launcher, ..diagnosis.stack.clone() }, notes, cases);
    look_alikes(page, cause, |other| diagnosis.suspect(other).is_some());
}

/// The MPI and the launcher that advice on a run is for. Advice for the wrong MPI is worse than general advice.
pub(crate) fn audience_of(software: &[Software]) -> (Option<MpiFamily>, Option<LauncherKind>) {
    let Some(first) = software.first() else { return (None, None) };
    let mpi = first.mpi_family.filter(|_| software.iter().all(|other| other.mpi_family == first.mpi_family));
    (mpi, Some(first.launcher_kind).filter(|&kind| mpi.is_some() || kind == LauncherKind::Torchrun))
}

/// The first thing to try for a cause, with its line if it is a setting.
pub(crate) fn first_change(
    id: &str,
    evidence: &str,
    mpi: Option<MpiFamily>,
    launcher: Option<LauncherKind>,
) -> Option<(String, Option<String>)> {
    let diagnosis = causes::scan(evidence);
    let (stack, cases) =
        (Stack { mpi, launcher, ..diagnosis.stack.clone() }, diagnosis.suspect(id).map(|it| &it.cases[..]));
    let change = *causes::find(id)?.changes(&stack, cases.unwrap_or_default()).first()?;
    let settings = Some(change.settings()).filter(|settings| !settings.is_empty());
    let text = format!("Try{}: {}", audience(change, &stack), change.text);
    Some((text, settings.map(|settings| command(None, &settings))))
}

/// What a job script puts before its program.
pub(crate) fn command_of(launcher: LauncherKind) -> &'static str {
    match launcher {
        LauncherKind::OpenMpi => "mpirun",
        LauncherKind::Hydra | LauncherKind::Pals => "mpiexec",
        LauncherKind::Flux => "flux run",
        LauncherKind::Torchrun => "torchrun --no_python",
        LauncherKind::Local => "env",
        LauncherKind::Srun | LauncherKind::Template => "srun",
    }
}

/// What the cause means, how to confirm it, what to change and what to ask.
pub fn write(page: &mut Page, cause: &Cause, stack: &Stack, notes: &[&str], cases: &[&str]) {
    page.prose(1, &format!("Meaning: {}", cause.meaning));
    notes.iter().for_each(|note| page.prose(1, &format!("Here: {note}")));
    page.prose(1, &format!("Check: {}", cause.check));
    cause.changes(stack, cases).into_iter().for_each(|change| write_change(page, change, stack));
    page.prose(1, &format!("Ask your site: {}", cause.admin));
}

pub fn write_change(page: &mut Page, change: &Change, stack: &Stack) {
    page.prose(1, &format!("Try{}: {}", audience(change, stack), change.text));
    let settings = change.settings();
    if !settings.is_empty() {
        page.verbatim(3, &command(stack.launcher, &settings));
    }
    for (name, _) in settings.iter().filter(|(_, value)| value.starts_with('^')) {
        page.prose(3, &format!("If your site sets {name}, change its list, since this one replaces it."));
    }
    change.cost.iter().for_each(|cost| page.prose(3, &format!("Cost: {cost}")));
}

/// What separates the cause from each of its look-alikes that is still `open`.
pub fn look_alikes(page: &mut Page, cause: &Cause, open: impl Fn(&str) -> bool) {
    for (id, difference) in cause.unlike.iter().filter(|(id, _)| open(id)) {
        page.prose(1, &format!("Look-alike, {id}: {difference}"));
    }
}

pub fn launcher_name(launcher: LauncherKind) -> String {
    launch::describe(launcher).label.to_owned()
}

/// Whom a change is for, where the log does not show that it is for this job.
fn audience(change: &Change, stack: &Stack) -> String {
    let mpi = match (change.mpi.as_slice(), change.version) {
        ([mpi], Some(version)) if stack.version.is_none() => format!(" with {mpi} {version}"),
        ([mpi], _) if stack.mpi.is_none() => format!(" with {mpi}"),
        ([one, other], _) if stack.mpi.is_none() => format!(" with {one} or {other}"),
        _ => String::new(),
    };
    match change.launcher.as_slice() {
        [launcher] if stack.launcher.is_none() => format!("{mpi} under {}", launcher_name(*launcher)),
        _ => mpi,
    }
}

fn command(launcher: Option<LauncherKind>, settings: &[(String, String)]) -> String {
    // The launcher itself reads these, so handing them only to its ranks would change nothing.
    let for_launcher =
        settings.iter().any(|(name, _)| name == "TMPDIR" || name.starts_with("PMIX_") || name.starts_with("SLURM_"));
    match launcher.filter(|_| !for_launcher) {
        Some(launcher) => format!("{} ...", env_line(launcher, settings)),
        None => {
            let words: Vec<_> = settings.iter().map(|(name, value)| format!("{name}={}", shell_word(value))).collect();
            format!("export {}", words.join(" "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_alike_is_named_only_if_the_line_fits_it_too() {
        let names_it = |line| {
            let mut page = Page::new(None);
            for_line(&mut page, "noexec-mount", line, None, None);
            page.finish().contains("Look-alike, out-of-memory")
        };
        assert!(names_it("libsolver.so: failed to map segment from shared object"));
        assert!(!names_it("libsolver.so: failed to map segment from shared object: Operation not permitted"));
    }
}
