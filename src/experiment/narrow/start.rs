//! Sets a search up, or takes one up again, and runs it to its end.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::goal::{self, Request, name};
use super::session::Session;
use super::{cure, files, placement};
use crate::config::settings::Settings;
use crate::config::values::Span;
use crate::experiment::fingerprint;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::placement::discovery::discover;
use crate::experiment::placement::location_check::check_locations;
use crate::experiment::plan::design::Design;
use crate::experiment::store::Store;
use crate::experiment::user::User;
use crate::journal::plan::{Plan, RunKind};
use crate::journal::run::{Entry, Run};
use crate::journal::search::{Goal, SearchEntry, Target};
use crate::model::factor::{Cell, Factor, IN_PLACE};
use crate::model::text::shell_line;

fn numbered(run: &Path, target: Target) -> impl Iterator<Item = PathBuf> {
    (1..).map(move |n| run.join(if n == 1 { format!("narrow-{target}") } else { format!("narrow-{target}-{n}") }))
}

/// The directory of a run's last search for `target`.
pub fn latest(run: &Path, target: Target) -> Option<PathBuf> {
    numbered(run, target).take_while(|dir| dir.exists()).last()
}

/// Searches in `run`, whose directory is `dir`. Changes to the working directory that the run had.
pub fn start(run: &Run, dir: &Path, mut request: Request, user: &dyn User) -> Result<Run> {
    ensure!(
        run.kind() != RunKind::Narrow,
        "{} holds a search. Name the run that failed, or go on with --resume",
        dir.display()
    );
    let here = std::env::current_dir().context("the working directory is gone. Change to one that exists")?;
    let dir = here.join(dir);
    let out = request.out.take().or_else(|| numbered(&dir, request.target).find(|dir| !dir.exists()));
    let out = here.join(out.unwrap_or_default());
    if let Some(good) =
        request.good.as_mut().filter(|good| !run.locations.contains_key(&good.name) && !good.dir.starts_with("~"))
    {
        good.dir = here.join(&good.dir);
    }
    let cell = goal::choose(run, &request)?;
    let (goal, settings) = goal::plan(run, &dir, cell, request, &out)?;
    let design = design(&run.plan, settings, cell, &goal)?;
    let mut store = Store::create(Some(&out), |dir| Plan {
        kind: Some(RunKind::Narrow),
        cells: vec![cell.clone()],
        ..design.plan(dir)
    })?;
    store.append(Entry::Search(SearchEntry::Goal(Box::new(goal.clone()))))?;
    search(Experiment::new(design, store, user), goal, &here)
}

/// Goes on with the search in `dir`. Its trials are not launched again.
pub fn resume(dir: &Path, budget: Option<Span>, user: &dyn User) -> Result<Run> {
    let here = std::env::current_dir().context("the working directory is gone. Change to one that exists")?;
    let store = Store::reopen(dir)?;
    let plan = &store.run.plan;
    let (Some(goal), Some(cell)) = (store.run.search.goal.clone(), plan.cells.first()) else {
        bail!("{} holds no search. Name one of its narrow-* directories, or add --for", dir.display());
    };
    let mut settings = plan.settings.clone();
    settings.rounds.budget = budget;
    let design = design(plan, settings, cell, &goal)?;
    fingerprint::check(&store.run, design.timeout())?;
    search(Experiment::new(design, store, user), goal, &here)
}

/// A design whose only set-up is `cell`, on the nodes on which it failed if the allocation has them.
fn design(plan: &Plan, settings: Settings, cell: &Cell, goal: &Goal) -> Result<Design> {
    std::env::set_current_dir(plan.cwd.path()).with_context(|| {
        format!("cannot change to {}, where the run was started. Narrow it on that machine", plan.cwd)
    })?;
    let mut design = Design::new(settings)?;
    design.check_nodes()?;
    let mut setup = design.setups.first().cloned().context("the run's settings no longer make the cell that failed")?;
    setup.location = Some(name(cell, Factor::Location).to_owned()).filter(|location| location != IN_PLACE);
    placement::prepare(&mut design, &mut setup, goal)?;
    design.setups = vec![setup];
    Ok(design)
}

pub(crate) fn search(mut experiment: Experiment, goal: Goal, here: &Path) -> Result<Run> {
    let searched = run_in(&mut experiment, goal, here);
    experiment.finish(searched)
}

fn run_in(experiment: &mut Experiment, goal: Goal, here: &Path) -> Result<()> {
    let (stack, setup) =
        (experiment.cx.stack(0)?, experiment.cx.design.setups.first().cloned().context("the search has no cell")?);
    experiment.cx.user.tell(&format!("Launcher: {}", stack.launcher));
    let program = shell_line(stack.argv.iter().map(|word| experiment.cx.design.secrets.mask_word(word)));
    experiment.cx.user.tell(&format!("Narrowing {}, which failed in {} trials.", program, goal.tally));
    if !experiment.cx.design.settings.program.is_built_in()
        && !experiment.cx.design.settings.program.has_fresh_workdir()
    {
        experiment.cx.user.tell("If your program writes files, it will rewrite its outputs in every launch.");
    }
    placement::warn_of_other_nodes(experiment, &goal)?;
    check_locations(experiment)?;
    discover(experiment)?;
    if goal.target != Target::Files {
        experiment.copies.make_all(&mut experiment.cx, &mut experiment.scratch)?;
    }
    let mut session = Session::new(experiment, setup, goal, here);
    let narrowed = match session.goal.target {
        Target::Ranks => placement::ranks(&mut session),
        Target::Nodes => placement::nodes(&mut session),
        Target::Files => files::search(&mut session)?,
        Target::Cure => cure::search(&mut session)?,
    };
    session.finish(narrowed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::experiment::trial::scripted::experiment;
    use crate::journal::search::{Conclusion, Found};
    use crate::model::failure_count::FailureCount;

    #[test]
    fn a_search_finds_the_fewest_ranks_that_fail_in_few_launches() {
        let (experiment, dir) = experiment("-n 64 --only", |ranks| ranks.run(ranks.order.ranks >= 23));
        let (run, nodes, causes, tries, among, good) = Default::default();
        let tally = FailureCount::from_iter([true; 5]);
        let goal = Goal { run, target: Target::Ranks, tally, nodes, causes, tries, among, good, copy_doubt: None };
        let run = search(experiment, goal, dir.path()).unwrap();
        let narrowed = run.search.result.unwrap();
        assert!(
            matches!(narrowed.found, Found::Ranks(size) if size.ranks == 23)
                && narrowed.conclusion == Conclusion::Confirmed
        );
        assert!(run.trials.len() < 32, "{}", run.trials.len());
    }
}
