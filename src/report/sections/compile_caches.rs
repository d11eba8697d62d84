//! What a report says of the caches in which compiled kernels are kept.

use std::collections::BTreeMap;

use crate::analysis::median;
use crate::journal::run::Run;
use crate::model::compile_cache::CompileCache;
use crate::model::factor::Factor;
use crate::model::phase::Phase;
use crate::model::text::{printable, seconds, shell_word};
use crate::model::trial::Trial;
use crate::report::cell::level_name;

fn is_fresh(run: &Run, trial: &Trial) -> bool {
    run.plan.cells.get(trial.cell).is_some_and(|cell| level_name(cell, Factor::Cache) == "fresh")
}

/// The user's own caches, and not the empty ones of fresh trials.
pub(crate) fn used(run: &Run) -> Vec<&CompileCache> {
    let mut by_dir = BTreeMap::new();
    for cache in run.trials.iter().filter(|trial| !is_fresh(run, trial)).flat_map(|trial| &trial.seen.compile_caches) {
        let known = by_dir.entry(&cache.dir).or_insert(cache);
        *known = if cache.stale_lock.is_some() { cache } else { known };
    }
    by_dir.into_values().collect()
}

/// The line that puts the shared ones on each node's own disk.
pub(crate) fn to_nodes(run: &Run) -> Option<String> {
    let shared = used(run).into_iter().filter(|cache| cache.shared);
    let settings: Vec<_> =
        shared.map(|cache| format!("{}={}", shell_word(&cache.variable), cache.on_node("$USER"))).collect();
    (!settings.is_empty()).then(|| format!("export {}", settings.join(" ")))
}

pub(crate) fn notes(run: &Run) -> Vec<String> {
    let shared = used(run).into_iter().filter(|cache| cache.shared).map(|cache| {
        let CompileCache { name, dir, filesystem, variable, .. } = cache;
        format!("The cache of {name}, {dir}, is on a shared filesystem ({filesystem}). {variable} moves it.")
    });
    let compiling = |fresh| {
        let trials = run.trials.iter().filter(|trial| !trial.outcome.is_failure() && is_fresh(run, trial) == fresh);
        median(trials.filter_map(|trial| trial.seen.phases.get(&Phase::Compiling).copied())).map(seconds)
    };
    let cost = match (compiling(true), compiling(false)) {
        (Some(empty), Some(own)) => Some(format!("Compiling takes {empty} with empty caches, and {own} with yours.")),
        (Some(empty), None) => Some(format!("Compiling takes {empty} with empty caches.")),
        (None, Some(own)) => {
            Some(format!("Compiling takes {own}. --cache fresh,warm measures it with empty caches too."))
        }
        (None, None) => None,
    };
    shared.chain(cost).map(|note| printable(&note)).collect()
}
