//! Changes that would shorten a start-up, each with the measured cost of the problem.

use serde::Serialize;

use super::entries::{Entries, Library, Searched, Sent};
use crate::analysis::phrases::{list, percent};
use crate::analysis::stats::median;
use crate::model::hostlist;
use crate::model::startup::Rule;
use crate::model::text::{counted, printable, seconds};

/// Below these thresholds, a change is not worth the user's time.
const FEWEST_OPENS: u64 = 20;
const SHORTEST_S: f64 = 0.05;
const SMALLEST_SHARE: f64 = 0.15;
const SHARED: [&str; 11] =
    ["lustre", "gpfs", "dvs", "nfs", "beegfs", "cephfs", "weka", "panfs", "daos", "moosefs", "cvmfs"];

/// One thing to change.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Advice {
    /// `library-path`, `runpath`, `shared-filesystem`, `constructor`, `import` or `compiling`.
    pub id: &'static str,
    /// What the problem costs a rank now.
    pub seconds: f64,
    /// What was measured, and what to do.
    pub text: String,
}

/// What advice is weighed against.
pub(super) struct Job<'a> {
    /// What the ranks of each trial sent.
    pub trials: &'a [Vec<Sent>],
    pub startup_s: f64,
    pub compiling_s: Option<f64>,
    pub ranks: u32,
    /// The storm's search path is wasteful on purpose.
    pub is_built_in: bool,
    /// A copy's search path has entries that are not the user's.
    pub is_copy: bool,
}

/// The costliest first.
pub(super) fn advise(entries: &Entries, job: &Job) -> Vec<Advice> {
    let candidates = [
        library_path(entries, job).filter(|_| !job.is_copy),
        runpath(entries, job).filter(|_| !job.is_copy && !job.is_built_in),
        shared_filesystem(entries, job),
        constructor(entries, job),
        import(entries, job),
        compiling(job),
    ];
    let mut advice: Vec<Advice> = candidates.into_iter().flatten().collect();
    advice.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    advice
}

impl Job<'_> {
    /// The slowest rank's median time. Summing entries would overstate: each comes from its own slowest rank.
    fn slowest(&self, time: impl Fn(&Entries) -> f64) -> f64 {
        median(self.trials.iter().filter_map(|ranks| ranks.iter().map(|sent| time(&sent.entries)).reduce(f64::max)))
            .unwrap_or(0.0)
    }

    /// "300 ms, 80% of start-up". `None` if the time is too small to mention.
    fn weigh(&self, time: f64) -> Option<String> {
        let share = (time / self.startup_s).min(1.0);
        (time >= SHORTEST_S && share >= SMALLEST_SHARE)
            .then(|| format!("{}, {} of start-up", seconds(time), percent(share)))
    }
}

/// The directories that `rule` added in vain, their time, and their cost in words.
fn waste<'a>(entries: &'a Entries, rule: Rule, job: &Job) -> Option<(Vec<&'a Searched>, f64, String)> {
    let is_idle =
        |it: &&Searched| it.rule == rule && it.served == 0 && (rule != Rule::LibraryPath || it.entry.is_some());
    let idle: Vec<&Searched> = entries.searches.iter().filter(is_idle).collect();
    let failed = idle.iter().map(|it| it.failed).fold(0, u64::saturating_add);
    let time = job.slowest(|rank| rank.searches.iter().filter(is_idle).map(|it| it.failed_s).sum());
    let cost = format!(
        "held no library and cost {} a rank ({}; {} for the job)",
        counted(failed, "failed open"),
        seconds(time),
        indicatif::HumanCount(failed.saturating_mul(job.ranks.into()))
    );
    (failed >= FEWEST_OPENS).then_some((idle, time, cost))
}

fn library_path(entries: &Entries, job: &Job) -> Option<Advice> {
    let (idle, seconds, cost) = waste(entries, Rule::LibraryPath, job)?;
    let numbers = hostlist::ranges(idle.iter().filter_map(|it| it.entry));
    let numbers = list(numbers.split(',').map(|range| range.replace('-', " to ")), "and");
    let (noun, them) = if idle.len() == 1 { ("entry", "it") } else { ("entries", "them") };
    let text = format!("LD_LIBRARY_PATH {noun} {numbers} {cost}. Leave {them} out for this program.");
    Some(Advice { id: "library-path", seconds, text })
}

/// Changing a RUNPATH takes a rebuild, so the advice is given only where the waste costs real time.
fn runpath(entries: &Entries, job: &Job) -> Option<Advice> {
    let (idle, seconds, cost) =
        waste(entries, Rule::Runpath, job).filter(|(_, time, _)| *time >= SHORTEST_S.max(job.startup_s / 100.0))?;
    let text = format!(
        "{} in RPATH or RUNPATH, led by {}, {cost}. Link without them, or remove them with patchelf --shrink-rpath.",
        counted(idle.len(), "directory"),
        printable(&idle.first()?.path)
    );
    Some(Advice { id: "runpath", seconds, text })
}

fn shared_filesystem(entries: &Entries, job: &Job) -> Option<Advice> {
    let on = |kind: &'static str| {
        let is_served = |it: &&Library| it.filesystem == kind;
        let time = job.slowest(|rank| rank.libraries.iter().filter(is_served).map(|it| it.open_s + it.link_s).sum());
        (time, entries.libraries.iter().filter(is_served).count(), kind)
    };
    let (seconds, count, kind) = SHARED.map(on).into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let text = format!(
        "Opening and linking {} from {kind} takes {}. A copy on each node avoids that: --at /tmp measures one, and \
         launchprobe stage makes one.",
        counted(count, "library"),
        job.weigh(seconds)?
    );
    Some(Advice { id: "shared-filesystem", seconds, text })
}

fn constructor(entries: &Entries, job: &Job) -> Option<Advice> {
    let library = entries.libraries.iter().max_by(|a, b| a.constructors_s.total_cmp(&b.constructors_s))?;
    let text = format!(
        "The constructors of {} take {}. If the job does not use it, do not link it, or turn off the plug-in that loads it.",
        printable(&library.name),
        job.weigh(library.constructors_s)?
    );
    Some(Advice { id: "constructor", seconds: library.constructors_s, text })
}

fn import(entries: &Entries, job: &Job) -> Option<Advice> {
    let import = entries.imports.iter().find(|import| import.package != "mpi4py")?;
    let text = format!(
        "Importing {} takes {}. Import it only on the ranks, and at the point, where it is used.",
        printable(&import.package),
        job.weigh(import.import_s)?
    );
    Some(Advice { id: "import", seconds: import.import_s, text })
}

fn compiling(job: &Job) -> Option<Advice> {
    let seconds = job.compiling_s?;
    let text = format!(
        "Compiling takes {}. Keep the compile cache between jobs, so that only the first job pays.",
        job.weigh(seconds)?
    );
    Some(Advice { id: "compiling", seconds, text })
}
