//! Takes a stored run up again, if it is still the same experiment.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::config::plan_file;
use crate::config::settings::{Rounds, Settings};
use crate::experiment::fingerprint;
use crate::experiment::plan::design::Design;
use crate::experiment::store::Store;
use crate::journal::plan::RunKind;
use crate::journal::run::{Entry, Resumed};
use crate::model::text::{counted, shell_line};

/// The stored run's design under `flags`, which the journal records.
pub(crate) fn reopen(dir: &Path, flags: &Settings) -> Result<(Design, Store)> {
    let (mut store, shown) = (Store::reopen(dir)?, dir.display());
    let (run, plan) = (&store.run, &store.run.plan);
    ensure!(run.kind() != RunKind::Narrow, "{shown} holds a search. Go on with 'launchprobe narrow --resume'");
    ensure!(
        run.is_resumable(),
        "{shown} was stored by doctor, watch or firstrun, which cannot be resumed. Run that again"
    );
    std::env::set_current_dir(plan.cwd.path())
        .with_context(|| format!("cannot enter {}, where the run was started", plan.cwd))?;
    let design = Design::new(plan_file::overlay(&plan.settings, flags)?)?;
    let again = design.plan(dir);
    ensure!(
        again.cells == plan.cells && again.settings.program.argv == plan.settings.program.argv,
        "these options, or this allocation, give other set-ups than the run in {shown} has. Resume it as it was, or start a new run"
    );
    let changed = plan_file::differences(&experiment(&plan.settings), &experiment(&again.settings))?;
    ensure!(
        changed.is_empty(),
        "--{} would make another experiment than the one in {shown}. Start a new run, or resume with only --trials, \
         --max-launches, --budget, --keep, --protect or --save-limit",
        changed.join(" and --")
    );
    let Rounds { trials, max_launches, .. } = design.settings.rounds;
    ensure!(
        max_launches.is_none_or(|cap| cap > run.launches.total()),
        "the run has made {}, and they count toward its limit. Give a higher --max-launches",
        counted(run.launches.total(), "launch")
    );
    fingerprint::check(run, design.timeout())?;
    design.check_nodes()?;
    let options = shell_line(plan_file::flags(&design.secrets.mask_all(flags.clone())?)?);
    store.append(Entry::Resumed(Resumed { started: again.started, options, trials, max_launches }))?;
    Ok((design, store))
}

/// The settings that decide what a trial is.
fn experiment(settings: &Settings) -> Settings {
    let mut settings =
        Settings { rounds: Rounds { seed: settings.rounds.seed, ..Rounds::default() }, ..settings.clone() };
    (settings.program.protect, settings.program.save_limit) = Default::default();
    settings
}
