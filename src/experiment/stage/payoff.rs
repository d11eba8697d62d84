//! Measures whether a copy pays: one cold start of the original, and one start from the copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::kept::{Kept, LeftBehind, Payoff};
use super::steps::{in_experiment, last_start, warn};
use crate::analysis::timing::payoff::launches_to_break_even;
use crate::config::settings::Settings;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::placement::copies::timeout_for_size;
use crate::experiment::placement::discovery::launch_traced;
use crate::experiment::user::User;
use crate::model::location::CacheState;
use crate::model::text::OsText;
use crate::model::usage::{Access, Use};
use crate::protocol::node_task::{Files, cache_state};
use crate::stage::{self, Copied};

/// Launches the program of `settings` twice, and adds what that shows to `kept`.
pub(crate) fn measure(kept: &mut Kept, settings: Settings, user: &dyn User) {
    // The copy is made, so the user must hear of it in any case.
    let failure = launch_both(kept, settings, user).err();
    warn(failure.map(|error| format!("Whether the copy pays was not measured: {error:#}.")), &mut kept.warnings, user);
}

fn launch_both(kept: &mut Kept, settings: Settings, user: &dyn User) -> Result<()> {
    let ((), later) = in_experiment(settings, &std::env::temp_dir(), None, user, |experiment, _| {
        let (shape, run_root) = (experiment.cx.design.largest(), kept.script.path().parent().map(OsText::new));
        let run_root = run_root.context("the copy has no directory")?;
        let timeout = timeout_for_size(Copied { files: kept.files, bytes: kept.bytes });
        let mut evict = |experiment: &Experiment, files| {
            let (cx, mut is_cold) = (&experiment.cx, true);
            for (_, state) in cx.nodes(0, &shape)?.query(cache_state(files, true, cx.timeout()), timeout)? {
                is_cold &= state == Ok(CacheState::Verified);
            }
            let doubt =
                "Not every file was seen to leave the nodes' caches, so a cold start may take longer than this.";
            warn((!is_cold).then(|| doubt.into()), &mut kept.warnings, user);
            anyhow::Ok(())
        };

        user.tell("Timing one cold start of the original, and one start from the copy.");
        evict(experiment, Files::OriginalsOf(run_root.clone()))?;
        launch_traced(experiment, 0, shape.clone())?;
        let original_seconds = last_start(experiment);

        // A node's own copy is cached when a job starts from it, as it is now.
        if kept.nodes.is_none() {
            evict(experiment, Files::Below(run_root.clone()))?;
        }
        let program = experiment.cx.design.stacks.first_mut().and_then(|stack| stack.argv.first_mut());
        *program.context("there is no program")? = kept.script.0.clone();
        let uses = launch_traced(experiment, 0, shape.clone())?;
        let copy_seconds = last_start(experiment);
        let saved_seconds = original_seconds.zip(copy_seconds).map(|(original, copy)| original - copy);
        let launches_to_break_even = saved_seconds.and_then(|saved| launches_to_break_even(kept.seconds, saved));
        kept.payoff = Payoff { original_seconds, copy_seconds, saved_seconds, launches_to_break_even };
        kept.left_behind =
            copy_seconds.map(|_| LeftBehind::of(outside(run_root.path(), &uses), experiment.cx.design.site.began));
        Ok(())
    })?;
    kept.warnings.extend(later);
    Ok(())
}

/// The user's files that a start from the copy at `root` read elsewhere, directly or through the copy's links.
fn outside(root: &Path, uses: &[Use]) -> BTreeSet<PathBuf> {
    let read = uses.iter().filter(|Use(access, _)| matches!(access, Access::Execute | Access::Map | Access::Read));
    let elsewhere = read.map(|Use(_, path)| path.path()).filter(|path| !path.starts_with(root));
    elsewhere
        .filter_map(|path| path.canonicalize().ok())
        .filter(|file| stage::is_users(file) && !file.starts_with(root))
        .collect()
}
