//! An experiment in progress: its parts, and the order in which a trial and the run's end go through them.

use anyhow::{Context as _, Result, bail};

use super::context::Context;
use super::fingerprint;
use super::halt::Halt;
use super::placement::caches::Caches;
use super::placement::copies::{Copies, Copy};
use super::placement::node_health::NodeHealth;
use super::placement::scratch::Scratch;
use super::plan::design::Design;
use super::plan::setup::Setup;
use super::store::Store;
use super::trial::runner::{TrialOptions, TrialRunner};
use super::user::User;
use crate::config::settings::Cache;
use crate::journal::plan::RunKind;
use crate::journal::run::{Ending, Entry, Run};
use crate::model::compile_cache::COMPILERS;
use crate::model::outcome::Outcome;
use crate::model::stuck::STOPPED;
use crate::model::text::counted;
use crate::model::trial::{Group, Trial};

/// End it with [`Experiment::finish`], which removes what it made.
pub(crate) struct Experiment<'a> {
    pub cx: Context<'a>,
    pub scratch: Scratch,
    pub copies: Copies,
    pub caches: Caches,
    pub health: NodeHealth,
    pub runner: TrialRunner,
}

impl<'a> Experiment<'a> {
    /// Nothing is launched or written yet.
    pub fn new(design: Design, store: Store, user: &'a dyn User) -> Self {
        let cx = Context::new(design, store, user);
        let (copies, caches, health) = Default::default();
        Self { scratch: Scratch::new(&cx), runner: TrialRunner::new(&cx), copies, caches, health, cx }
    }

    /// Launches `setup` once, and journals the trial under `cell` and `round`.
    pub fn trial(&mut self, setup: &Setup, cell: usize, round: u32) -> Result<Option<Trial>> {
        let Some(trial) = self.measure(setup)?.map(|trial| Trial { cell, round, ..trial }) else { return Ok(None) };
        self.cx.store.append(Entry::Trial(Box::new(trial.clone())))?;
        Ok(Some(trial))
    }

    /// Launches `setup` once. `None` when its location is, or turns out to be, unusable.
    pub fn measure(&mut self, setup: &Setup) -> Result<Option<Trial>> {
        self.measure_with(setup, &TrialOptions::default())
    }

    pub fn measure_with(&mut self, setup: &Setup, options: &TrialOptions) -> Result<Option<Trial>> {
        let Some(location) = &setup.location else { return self.measure_copy(setup, None, options) };
        if self.cx.store.run.is_retired(location) {
            return Ok(None);
        }
        let at = self.cx.design.locations.iter().find(|at| at.name == *location).cloned();
        let at = at.with_context(|| format!("there is no location {location}"))?;
        if setup.cache != Some(Cache::Fresh) || at.existing {
            let copy = self.copies.find(setup.stack, location).cloned();
            return self.measure_copy(
                setup,
                Some(&copy.with_context(|| format!("there is no copy on {location}"))?),
                options,
            );
        }
        self.health.check_can_launch(&self.cx, setup)?;
        let fresh = match self.copies.make(&mut self.cx, &mut self.scratch, setup.stack, &at) {
            Ok(fresh) => fresh,
            Err(error) => return self.give_up_on(setup, format!("{error:#}")),
        };
        let trial = self.measure_copy(setup, Some(&fresh), options);
        self.copies.release(&mut self.cx, false, |copy| copy.write_root == fresh.write_root)?;
        trial
    }

    /// Launches `setup` once from a given copy, or in place.
    pub fn measure_copy(
        &mut self,
        setup: &Setup,
        copy: Option<&Copy>,
        options: &TrialOptions,
    ) -> Result<Option<Trial>> {
        let mut stops = 0;
        loop {
            let Some((trial, was_suspended)) = self.launch_once(setup, copy, options)? else { return Ok(None) };
            let Self { cx, runner, .. } = self;
            let overran = matches!(trial.outcome, Outcome::Hung | Outcome::TimedOut);
            let is_stopped =
                |group: &Group| group.stuck.as_ref().is_some_and(|it| it.state.as_deref() == Some(STOPPED));
            stops += u32::from(trial.seen.groups.iter().any(is_stopped));
            // A rank that is stopped in two launches running has stopped itself.
            let was_suspended = was_suspended || stops == 1 && trial.seen.groups.iter().any(is_stopped);
            if cx.store.run.kind() == RunKind::FirstRun && cx.store.run.trials.is_empty() {
                // A boot's first launch cannot be made again.
                if was_suspended && overran {
                    cx.warn("The first launch was suspended past its deadline, so it shows nothing.".into())?;
                    bail!(Halt::Interrupted);
                }
                return Ok(Some(trial));
            } else if was_suspended {
                cx.warn("A launch was suspended, as by Ctrl-Z or the scheduler, and does not count.".into())?;
            } else if trial.outcome == Outcome::TimedOut && runner.allow_more_time(cx, setup) {
                let location = setup.location_name();
                cx.warn(format!("A launch on {location} was still advancing at its deadline, and was given longer."))?;
            } else {
                return Ok(Some(trial));
            }
        }
    }

    /// Gives the trial, and whether it was suspended.
    fn launch_once(
        &mut self,
        setup: &Setup,
        copy: Option<&Copy>,
        options: &TrialOptions,
    ) -> Result<Option<(Trial, bool)>> {
        let Self { cx, scratch, copies, caches, health, runner } = self;
        if cx.store.run.is_retired(setup.location_name()) {
            return Ok(None);
        }
        health.check_can_launch(cx, setup)?;
        let (workdir, manifest) = (health.workdir(cx, scratch), copies.manifest(setup.stack));
        let links = manifest.as_deref().filter(|_| copy.is_some()).map(|manifest| manifest.links());
        let cwd = runner.prepare(cx, scratch, setup.stack, &workdir, links)?;
        let cache = caches.prepare(cx, scratch, setup, copy, manifest.as_deref());
        cx.check_halt()?;
        let cache = match cache? {
            Ok(state) => state,
            Err(problem) => return self.give_up_on(setup, problem).map(|_| None),
        };
        let files = manifest.filter(|_| setup.cache == Some(Cache::Fresh)).map(|it| it.files()).unwrap_or_default();
        let compilers = COMPILERS.iter().filter(|compiler| compiler.is_among(&files));
        let own = TrialOptions { empty_caches: compilers.map(|it| it.variable).collect(), ..options.clone() };
        if !own.empty_caches.is_empty() {
            scratch.make(cx)?;
        }
        let (mut trial, launched) = runner.launch_trial(cx, scratch, setup, copy, &cwd, &own)?;
        trial.seen.cache = cache;
        fingerprint::check(&cx.store.run, cx.timeout())?;
        if !health.check_after_trial(cx, &workdir, setup, copy, &mut trial, &launched)? {
            return self.launch_once(setup, copy, options);
        }
        TrialRunner::leave_workdir(cx, &cwd);
        if launched.ended.survivors > 0 {
            let survivors = counted(launched.ended.survivors, "process");
            let reason = format!("trial {} left {survivors} that SIGKILL does not end", trial.number);
            cx.retire(setup.location_name(), reason)?;
        }
        Ok(Some((trial, launched.was_suspended)))
    }

    fn give_up_on(&mut self, setup: &Setup, problem: String) -> Result<Option<Trial>> {
        self.cx.check_halt()?;
        let workdir = self.health.workdir(&self.cx, &self.scratch);
        self.health.retire_location(&mut self.cx, &workdir, setup, problem).map(|()| None)
    }

    /// Cleans up, notes why the run ended, and gives the run. An error before the first trial is
    /// passed on instead, and leaves no run behind.
    pub fn finish(mut self, result: Result<()>) -> Result<Run> {
        self.cx.user.doing("cleaning up");
        let halt = result.as_ref().err().and_then(|error| error.downcast_ref().copied().or(self.cx.check_halt().err()));
        let measured = !self.cx.store.run.trials.is_empty();
        let noted = if result.is_err() && halt.is_none() { NodeHealth::note_lost_nodes(&mut self.cx) } else { Ok(()) };
        let cleaned = self.clean_up(self.cx.design.settings.rounds.keep && measured).and(noted);
        let mut store = self.cx.store;
        let ending = match (halt, result.and_then(|()| store.check_exists())) {
            (Some(Halt::Interrupted), _) => Ending::Interrupted,
            (Some(Halt::OutOfTime), _) => Ending::OutOfTime,
            (Some(Halt::LaunchLimit), _) => Ending::LaunchLimit,
            (None, Err(error)) if !measured => {
                store.discard();
                return Err(error);
            }
            (None, Err(error)) => Ending::Error(format!("{error:#}").replace("\n  ", " ").replace('\n', " ")),
            (None, Ok(())) => Ending::Complete,
        };
        // The report comes from memory, so it is not lost with the journal.
        if let Err(error) = cleaned.and(store.append(Entry::Ended(ending))) {
            store.run.warnings.push(format!("The run did not end cleanly: {error:#}."));
        }
        Ok(store.run)
    }

    /// Sorts out the user's saved files, and removes all that the run made. Each step is made, whatever the others give.
    pub fn clean_up(&mut self, keep_copies: bool) -> Result<()> {
        let Self { cx, scratch, copies, runner, .. } = self;
        runner.finish(cx).and(copies.release(cx, keep_copies, |_| true)).and(scratch.remove(cx))
    }
}
