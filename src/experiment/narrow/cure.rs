//! `--for cure`: the fewest environment settings that make the cell pass, and what they cost.

use std::collections::BTreeSet;

use anyhow::Result;

use super::session::Session;
use super::{command, goal};
use crate::analysis::paired_ratio;
use crate::analysis::search::{Subject, find_cure};
use crate::binary::mpi::Mpi;
use crate::causes;
use crate::config::values::Assignments;
use crate::experiment::plan::setup::Setup;
use crate::journal::search::{Cost, CureResult, Found, Rejected, Retest, SearchResult, Variables};
use crate::model::outcome::Outcome;
use crate::model::phase::Phase;
use crate::model::text::shell_word;
use crate::model::trial::Trial;
use crate::model::workload::Workload;

/// Pairs of trials in which a cure is timed.
const PAIRS: usize = 5;
/// Wrong data and hangs in one-sided traffic print nothing that points to this cause.
const ONE_SIDED: ([&str; 2], &str) = (["rma", "windows"], "mpi-library-bug");

struct CureTrials<'s, 'l, 'a> {
    session: &'s mut Session<'l, 'a>,
    /// The failing one first.
    workloads: Vec<String>,
}

fn added(env: &Assignments, cure: &Variables) -> Assignments {
    let kept = env.pairs.iter().filter(|(name, _)| !cure.contains_key(name)).cloned();
    let pairs: Vec<(String, String)> = kept.chain(cure.clone()).collect();
    let word =
        |(name, value): &(String, String)| match value.contains(|c: char| c.is_whitespace() || "'\"\\#".contains(c)) {
            true => format!("{name}={}", shell_word(value)),
            false => format!("{name}={value}"),
        };
    Assignments { text: pairs.iter().map(word).collect::<Vec<_>>().join(" "), pairs }
}

/// Adds an exclusion to the list that the trials already have, from the cell or from the site.
fn keeping_list(env: &Assignments, (name, wanted): (String, String)) -> (String, String) {
    let own = env.pairs.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.clone());
    let value = causes::keeping(&name, own.or_else(|| std::env::var(&name).ok()).as_deref(), &wanted);
    (name, value)
}

/// Open MPI 4 and 5 share a soname. The file behind it is libmpi.so.40.40 or later only in 5.
fn version(mpi: &Mpi) -> Option<u32> {
    let file = mpi.library.canonicalize().ok()?;
    let age: u32 = file.file_name()?.to_str()?.strip_prefix("libmpi.so.40.")?.split('.').next()?.parse().ok()?;
    Some(if age >= 40 { 5 } else { 4 })
}

fn job_name(cure: &Variables, how: &str) -> String {
    let with = if cure.is_empty() { "unchanged".to_owned() } else { added(&Assignments::default(), cure).text };
    if how.is_empty() { with } else { format!("{with}, {how}") }
}

/// What tells one fault from another: the outcome, the likeliest cause, and how far the ranks got.
fn symptoms(trial: &Trial) -> (Outcome, Option<&str>, Option<Phase>) {
    let seen = &trial.seen;
    let furthest = seen.groups.iter().filter_map(|group| group.phase).max();
    (trial.outcome, seen.causes.first().map(|cause| cause.id.as_str()), furthest)
}

impl CureTrials<'_, '_, '_> {
    /// `how` says what sets `setup` apart from the failing cell.
    fn trial(&mut self, setup: &Setup, cure: &Variables, how: &str) -> Option<&Trial> {
        let setup = Setup { env: added(&setup.env, cure), ..setup.clone() };
        self.session.trial(job_name(cure, how), |experiment| experiment.measure(&setup))
    }

    fn in_workload(&self, workload: usize) -> (Setup, String) {
        let name = &self.workloads[workload];
        let how = if workload == 0 { String::new() } else { format!("in the {name} workload") };
        (Setup { workload: name.clone(), ..self.session.setup.clone() }, how)
    }

    /// Times the cure in the nearest job that passes without it too.
    fn cost(&mut self, cure: &Variables) -> Option<Cost> {
        let cell = self.session.setup.clone();
        let unwrapped = (Setup { wrap: Default::default(), ..cell.clone() }, "without the wrap".to_owned());
        let in_place = (Setup { location: None, cache: None, ..cell.clone() }, "in place".to_owned());
        let mut jobs = Vec::new();
        jobs.extend((!cell.wrap.words.is_empty()).then_some(unwrapped));
        jobs.extend(cell.location.is_some().then_some(in_place));
        jobs.extend((self.workloads.len() > 1).then(|| self.in_workload(1)));
        let mut small = cell.clone();
        small.shape.ranks = 2;
        small.shape.per_node = small.shape.per_node.min(2);
        small.shape.hosts.truncate(small.shape.nodes() as usize);
        jobs.extend((cell.shape.ranks > 2).then_some((small, "at 2 ranks".to_owned())));
        jobs.into_iter().find_map(|(setup, how)| {
            let mut wall = |cure: &Variables| {
                self.trial(&setup, cure, &how).filter(|trial| !trial.outcome.is_failure()).map(|trial| trial.wall_s)
            };
            let plain = Variables::new();
            // The order alternates, so that drift favours neither.
            let pair = |nth: usize| match nth % 2 {
                0 => wall(&plain).and_then(|without| Some((wall(cure)?, without))),
                _ => Some((wall(cure)?, wall(&plain)?)),
            };
            let pairs: Vec<(f64, f64)> = (0..PAIRS).map(pair).collect::<Option<_>>()?;
            let (ratio, interval) = paired_ratio(&pairs)?;
            Some(Cost { measured: how, pairs: PAIRS, ratio, low: interval.low, high: interval.high })
        })
    }
}

impl Subject for CureTrials<'_, '_, '_> {
    fn fails(&mut self, cure: &Variables, workload: usize) -> Option<bool> {
        let (setup, how) = self.in_workload(workload);
        self.trial(&setup, cure, &how).map(|trial| trial.outcome.is_failure())
    }

    fn is_another_fault(&self, cure: &Variables, workload: usize) -> bool {
        let seen = |cure: &Variables, workload: usize| -> BTreeSet<_> {
            let job = job_name(cure, &self.in_workload(workload).1);
            let trials = self.session.used.iter().filter(|(own, trial)| *own == job && trial.outcome.is_failure());
            trials.map(|(_, trial)| symptoms(trial)).collect()
        };
        let (with, plain) = (seen(cure, workload), Variables::new());
        with.is_subset(&seen(&plain, workload)) && with.is_disjoint(&seen(&plain, 0))
    }

    fn has_just_hung(&self) -> bool {
        self.session.used.last().is_some_and(|(_, trial)| matches!(trial.outcome, Outcome::Hung | Outcome::TimedOut))
    }

    fn candidates(&self) -> Vec<Variables> {
        let Session { goal, experiment, used, setup, .. } = &*self.session;
        let mpi = experiment.cx.stack(0).ok().and_then(|stack| stack.mpi.as_ref());
        let stack =
            causes::Stack { mpi: mpi.map(|mpi| mpi.family), version: mpi.and_then(version), ..Default::default() };
        let since = goal::causes(used.iter().map(|(_, trial)| trial));
        let hinted = ONE_SIDED.0.iter().any(|name| setup.workload.starts_with(name)).then_some(ONE_SIDED.1);
        let ids = goal.causes.iter().chain(&since).map(String::as_str).chain(hinted);
        let advised = ids.flat_map(|id| {
            // The lines tell which form of the cause it is, and whether NCCL or Gloo met it.
            let sightings = used.iter().flat_map(|(_, trial)| &trial.seen.causes).filter(|cause| cause.id == id);
            let seen = causes::scan(sightings.map(|cause| format!("{}\n", cause.evidence)).collect::<String>());
            let layers = seen.stack.layers.iter().copied().filter(|layer| !layer.is_under_mpi()).collect();
            let cases = seen.suspect(id).map_or(&[][..], |suspect| &suspect.cases);
            causes::cures_on(id, &causes::Stack { layers, ..stack.clone() }, cases)
        });
        let advised = advised.map(|pairs| pairs.into_iter().map(|pair| keeping_list(&setup.env, pair)).collect());
        let user = experiment.cx.design.site.env.get("USER").unwrap_or("my");
        let caches = used.iter().flat_map(|(_, trial)| &trial.seen.compile_caches);
        let caches: BTreeSet<_> = caches.map(|cache| (cache.variable.clone(), cache.on_node(user))).collect();
        let mut candidates: Vec<Variables> = Vec::new();
        for pairs in goal.tries.iter().map(|tried| tried.pairs.clone()).chain([Vec::from_iter(caches)]).chain(advised) {
            let candidate = pairs.into_iter().filter(|pair| !setup.env.pairs.contains(pair)).collect();
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
        candidates
    }
}

pub fn search(session: &mut Session) -> Result<SearchResult> {
    let mut workloads = vec![session.setup.workload.clone()];
    if session.experiment.cx.design.settings.program.is_built_in() {
        // A limit on the failing workload's time holds for the retests too.
        let time = session.setup.workload.split(':').find(|setting| setting.starts_with("time="));
        let all = Workload::parse_list(&time.map_or("all".to_owned(), |time| format!("all:{time}")))?;
        workloads.extend(all.iter().map(Workload::to_string).filter(|name| *name != session.setup.workload));
    }
    let (run, count) = (session.goal.tally, workloads.len());
    let mut trials = CureTrials { session, workloads };
    let cure = find_cure(&mut trials, count, run);
    let cost = cure.settings.as_ref().and_then(|settings| trials.cost(settings));

    let name = |workload: usize| trials.workloads[workload].clone();
    let retests = cure.retests.iter().map(|one| Retest {
        workload: name(one.workload),
        with: one.with,
        without: one.without,
        another_fault: one.another_fault,
    });
    let rejected = cure.rejected.into_iter().map(|one| Rejected {
        env: one.settings,
        workload: (one.workload > 0).then(|| name(one.workload)),
        harmful: one.harmful,
    });
    let (retests, rejected) = (retests.collect(), rejected.collect());
    let command = cure.settings.as_ref().and_then(|settings| {
        command::run(trials.session, |run| {
            run.compare.only = false;
            run.compare.env.push(added(&trials.session.setup.env, settings));
        })
    });
    let remedy = CureResult { env: cure.settings, cured: cure.with, retests, rejected, cost };
    Ok(SearchResult { conclusion: cure.conclusion, failing: cure.without, found: Found::Cure(remedy), command })
}
