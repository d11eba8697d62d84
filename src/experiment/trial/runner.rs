//! One launch of the program, be it discovery or a trial: its preparation, and its result.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, bail, ensure};

use super::file_guard::{FileGuard, LaunchFacts};
use super::groups::{groups, whereabouts};
use super::judge::{Rules, judge};
use super::launched::{Launched, Stop};
use super::listener::SLACK;
use super::observe::observe;
use super::placement::misbinding;
use super::shell_lines::{give_lines, run_leaving_daemons};
use crate::experiment::context::Context;
use crate::experiment::fingerprint;
use crate::experiment::halt::Halt;
use crate::experiment::placement::copies::Copy;
use crate::experiment::placement::scratch::Scratch;
use crate::experiment::plan::setup::Setup;
use crate::host::deadline;
use crate::host::processes::ProcessTree;
use crate::journal::launches::Purpose;
use crate::journal::run::{CutShort, Entry};
use crate::model::environment::Edit;
use crate::model::exit::{Exit, Status};
use crate::model::outcome::Outcome;
use crate::model::text::{OsText, printable};
use crate::model::trial::Trial;
use crate::protocol::node_task::NodeTask;
use crate::protocol::order::Program;
use crate::stage::{self, Links};

const BEFORE_DEADLINE: Duration = Duration::from_secs(3600);
const FOR_SLOW_LOCATIONS: u32 = 5;
const FOR_LEFTOVERS: Duration = Duration::from_secs(20);

/// How one trial differs from the others of its set-up.
#[derive(Clone, Default)]
pub(crate) struct TrialOptions {
    /// Whether it is traced, if not as the others are.
    pub traced: Option<bool>,
    pub purpose: Purpose,
    /// The variables of the compile caches that are to be empty.
    pub empty_caches: Vec<&'static str>,
}

impl TrialOptions {
    /// For a launch that counts toward no cell.
    pub fn control(purpose: Purpose) -> Self {
        Self { purpose, ..Self::default() }
    }
}

/// Launches the program, and keeps what one launch means for the next.
pub(crate) struct TrialRunner {
    is_traced: bool,
    /// A deadline in place of the design's.
    timeout: Option<Duration>,
    /// By stack: how long a launch took that came to its end.
    first_launch: BTreeMap<usize, Duration>,
    /// Those at which a launch was still advancing at its deadline.
    slow_locations: BTreeSet<String>,
    /// Made before the first launch of a user's program.
    guard: Option<FileGuard>,
    /// Where old content may go, for a command that keeps no run directory.
    saved_parents: Vec<PathBuf>,
    /// The stack of a launch that had no chance to clean up.
    cut_short: Option<usize>,
    /// How many launches the run may have made when it ends.
    most_launches: u32,
    /// What `--before` has started, which lives until the launch is over.
    from_before: Option<ProcessTree>,
}

impl TrialRunner {
    pub fn new(cx: &Context) -> Self {
        let (timeout, first_launch, guard, saved_parents, cut_short) = Default::default();
        let (is_traced, most_launches) = (!cx.design.settings.program.no_trace, u32::MAX);
        Self {
            is_traced,
            timeout,
            first_launch,
            guard,
            saved_parents,
            cut_short,
            most_launches,
            from_before: None,
            slow_locations: BTreeSet::new(),
        }
    }

    /// Allows this many more launches, and no more.
    pub fn limit_launches(&mut self, cx: &Context, more: usize) {
        self.most_launches = cx.store.run.launches.total().saturating_add(more.try_into().unwrap_or(u32::MAX));
    }

    pub fn launches_left(&self, cx: &Context) -> u32 {
        self.most_launches.saturating_sub(cx.store.run.launches.total())
    }

    pub fn is_traced(&self) -> bool {
        self.is_traced
    }

    pub fn stop_tracing(&mut self) {
        self.is_traced = false;
    }

    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = Some(timeout);
    }

    /// Later deadlines of `stack` follow from `time`.
    pub fn note_first_launch(&mut self, stack: usize, time: Duration) {
        self.first_launch.insert(stack, time);
    }

    /// Gives a location more time, if its deadline was only launchprobe's guess from the launch in place. Says
    /// whether that is new.
    pub fn allow_more_time(&mut self, cx: &Context, setup: &Setup) -> bool {
        let was_guessed = cx.design.settings.launch.timeout.is_none() && self.timeout.is_none();
        was_guessed
            && self.first_launch.contains_key(&setup.stack)
            && self.slow_locations.insert(setup.location_name().into())
    }

    /// Call it before the first launch.
    pub fn save_files_in(&mut self, parents: Vec<PathBuf>) {
        self.saved_parents = parents;
    }

    /// Asks the user, if a launch has changed their files.
    pub fn ask_about_files(&mut self, cx: &Context) -> Result<()> {
        self.guard.as_mut().map_or(Ok(()), |guard| guard.ask_before_launch(cx.user))
    }

    /// Saves the user's files and those behind a copy's `links`, runs `--before`, and gives the launch's working
    /// directory: `workdir`, or a fresh one.
    pub fn prepare(
        &mut self,
        cx: &mut Context,
        scratch: &mut Scratch,
        stack: usize,
        workdir: &Path,
        links: Option<&Links>,
    ) -> Result<PathBuf> {
        let (settings, site) = (&cx.design.settings, &cx.design.site);
        ensure!(self.launches_left(cx) > 0, Halt::LaunchLimit);
        self.end_before();
        self.ask_about_files(cx)?;
        if self.guard.is_none() && !settings.program.is_built_in() {
            let guard = self.guard.insert(FileGuard::new(cx, scratch.parent(), &self.saved_parents)?);
            guard.cover(cx.design.files_at_risk(), site, cx.user)?;
        }
        let mut dir = workdir.to_owned();
        if settings.program.has_fresh_workdir() {
            let (marked, owner) = (scratch.make(cx)?.join(format!("work-{:08x}", fastrand::u32(..))), cx.owner());
            dir = deadline::in_dir(&marked, cx.timeout(), move |marked| {
                let dir = stage::claim(marked, &owner).map(|()| marked.join("work"))?;
                fs::create_dir(&dir).with_context(|| format!("cannot make the working directory {}", dir.display()))?;
                Ok(dir)
            })?;
        }
        if let Some(lines) = &settings.program.before {
            let mut command = Command::new("sh");
            command.current_dir(&dir).env_clear().envs(&cx.stack(stack)?.env.0);
            give_lines(command.env("LAUNCHPROBE_CWD", &site.cwd).env("PWD", &dir), lines);
            let deadline = settings.launch.timeout.map_or(BEFORE_DEADLINE, |timeout| timeout.0);
            self.from_before = Some(ProcessTree::adopt().in_own_group());
            run_leaving_daemons(site, command, deadline).context("the --before command failed")?;
            self.guard.as_mut().map_or(Ok(()), |guard| guard.after_before(&dir, site, cx.user))?;
        }
        if let Some((guard, links)) = self.guard.as_mut().zip(links) {
            guard.cover_links(stack, links, site, cx.user)?;
        }
        if settings.program.before.is_some() {
            fingerprint::renew(cx)?;
        }
        Ok(dir)
    }

    fn end_before(&mut self) {
        self.from_before.take().map(|tree| tree.end());
    }

    /// Removes a fresh working directory. One that a dying rank still holds goes with the scratch directory.
    pub fn leave_workdir(cx: &Context, dir: &Path) {
        if let Some(marked) = dir.parent().filter(|_| cx.design.settings.program.has_fresh_workdir()) {
            let _ = deadline::in_dir(marked, cx.timeout(), stage::remove);
        }
    }

    /// Launches `setup` from `copy`, or in place. The trial is numbered, and not journalled.
    pub fn launch_trial(
        &mut self,
        cx: &mut Context,
        scratch: &Scratch,
        setup: &Setup,
        copy: Option<&Copy>,
        cwd: &Path,
        options: &TrialOptions,
    ) -> Result<(Trial, Launched)> {
        let installed = cx.design.installed_argv(cx.stack(setup.stack)?, scratch.path());
        let mut program = cx.design.program(setup, &installed, copy.map(|copy| &copy.relocation), cwd);
        program.trace = options.traced.unwrap_or(self.is_traced);
        program.overtime = self.timeout.map_or(program.overtime, |_| Duration::ZERO);
        let usual = cx.design.deadline(setup, self.first_launch.get(&setup.stack).copied());
        let is_slow = self.slow_locations.contains(setup.location_name());
        let deadline = self.timeout.unwrap_or(if is_slow { usual * FOR_SLOW_LOCATIONS } else { usual });
        let number = cx.store.run.trials.last().map_or(1, |last| last.number + 1);
        let launches = cx.store.run.launches.by_purpose().into_iter();
        let controls: u32 = launches.filter(|(purpose, _)| purpose.is_control()).map(|(_, count)| count).sum();
        let name =
            if options.purpose.is_control() { format!("control-{}", controls + 1) } else { format!("{number:04}") };
        // The scratch directory goes with the run.
        let empty = |variable: &&str| {
            let dir = scratch.path().join(format!("caches-{name}")).join(variable.to_lowercase());
            Edit::Set(variable.to_string(), OsText::new(dir))
        };
        program.env.splice(0..0, options.empty_caches.iter().map(empty));
        let (trial, launched) = self.launch(cx, setup, program, deadline, &name, options.purpose)?;
        if let Some(guard) = &mut self.guard {
            let (ranks, env, wrap) = (setup.shape.ranks, &setup.env.text, &setup.wrap.text);
            let setup = format!("{} {} {ranks} {env} {wrap}", setup.stack, setup.location_name());
            guard.after_launch(LaunchFacts { setup, copy_on: copy.map(|copy| &*copy.location), workdir: cwd })?;
        }
        Ok((Trial { number, ..trial }, launched))
    }

    /// Launches `setup` in place, under discovery's tracer. `None` if the tracer ended the program to spare a
    /// file, and the user has agreed to another launch.
    pub fn launch_discovery(
        &mut self,
        cx: &mut Context,
        scratch: &Scratch,
        setup: &Setup,
        cwd: &Path,
    ) -> Result<Option<(Trial, Launched)>> {
        let installed = cx.design.installed_argv(cx.stack(setup.stack)?, scratch.path());
        let mut program = Program { discover: true, trace: false, ..cx.design.program(setup, &installed, None, cwd) };
        program.safeguards.saving = self.guard.as_ref().map(FileGuard::order);
        let name = format!("discovery-{}", cx.store.run.discoveries.len() + 1);
        // Under ptrace a rank shows neither its phase nor its stack, so a hang here must leave time for a trial.
        let deadline = cx.design.deadline(setup, None).min(cx.design.site.time_left() / 2);
        let (trial, launched) = self.launch(cx, setup, program, deadline, &name, Purpose::Discovery)?;
        Self::leave_workdir(cx, cwd);
        let all_reported = launched.tally.ended == launched.tally.ranks.len() && launched.lost == 0;
        let Some(guard) = &mut self.guard else { return Ok(Some((trial, launched))) };
        let was_stopped = guard.after_discovery(&launched.tally.uses, all_reported, &cx.design.site, cx.user);
        if !matches!(was_stopped, Ok(false)) {
            cx.store.remove_output(&name);
        }
        Ok((!was_stopped?).then_some((trial, launched)))
    }

    /// Launches `program`, judges the launch, and keeps its output under `name`.
    fn launch(
        &mut self,
        cx: &mut Context,
        setup: &Setup,
        mut program: Program,
        deadline: Duration,
        name: &str,
        purpose: Purpose,
    ) -> Result<(Trial, Launched)> {
        let rules = Rules { built_in: program.built_in, awaits_pass: cx.design.patterns.awaits_pass() };
        program.safeguards.run = Some((cx.owner(), cx.design.site.began));
        cx.check_halt()?;
        cx.store.append(Entry::Launching(purpose))?;
        let was_cut_short = self.cut_short.replace(setup.stack);
        // The ranks must say where they are before the run's time is up.
        let left = cx.design.site.time_left();
        let usable = left - SLACK.min(left / 3);
        let overtime = program.overtime.min(usable.saturating_sub(deadline + deadline / 3));
        let has_less_overtime = std::mem::replace(&mut program.overtime, overtime) > overtime;
        let request = cx.design.step(cx.stack(setup.stack)?, setup, program, deadline.min(usable));
        let launched = request.run_once_granted(|reason| {
            cx.user.tell(&format!("The scheduler refused a step, which is no trial: {reason}"));
        });
        self.end_before();
        let launched = launched?;
        ensure!(launched.stop != Some(Stop::Cancelled), Halt::Interrupted);
        cx.store.check_exists()?;
        if let Some(fault) = &launched.tally.fault {
            bail!("launchprobe's own agent failed {}", printable(fault));
        }
        let ended_well = |exit: Exit| exit.status == Status::Code(0) && exit.stopped_by.is_none();
        if launched.tally.ranks.iter().all(|heard| heard.exit.is_some_and(ended_well)) {
            self.cut_short = was_cut_short;
        }
        // Copies and caches were prepared on the planned nodes only, and the others would blame the location.
        let (planned, used) = (setup.shape.nodes() as usize, launched.tally.nodes.len());
        ensure!(
            used <= planned || !setup.shape.hosts.is_empty(),
            "the launcher spread the ranks over {used} nodes, and the plan has {planned}. Give -N and --ranks-per-node"
        );
        let (mut outcome, mut summary) = judge(&launched, rules);
        let lacked_time = usable < deadline && outcome == Outcome::Hung
            || (usable < deadline || has_less_overtime) && outcome == Outcome::TimedOut;
        let is_cut_short = lacked_time || launched.stop == Some(Stop::OutOfTime);
        if is_cut_short {
            (outcome, summary) = (Outcome::TimedOut, Some(whereabouts(&groups(&launched.tally, None))));
        }
        let mut seen = observe(&launched, &setup.shape, outcome);
        seen.summary = summary;
        seen.notes.extend(misbinding(&launched.tally, cx.stack(setup.stack)?.launcher.asked_binding()));
        seen.output = cx.store.save_output(name, &launched.output.bytes())?;
        let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(launched.began.elapsed());
        let (started, wall_s) = (started.as_secs_f64(), launched.ended.wall.as_secs_f64());
        let trial = Trial { number: 0, cell: 0, round: 0, started, wall_s, outcome, seen };
        if is_cut_short {
            cx.store.append(Entry::CutShort(Box::new(CutShort { cell: cx.design.cell(setup), launch: trial })))?;
            bail!(Halt::OutOfTime);
        }
        Ok((trial, launched))
    }

    /// Sorts out the user's saved files, and removes the shared memory of ranks that were killed.
    pub fn finish(&mut self, cx: &mut Context) -> Result<()> {
        self.end_before();
        let notes = self.guard.take().map(|guard| guard.finish(cx.user)).unwrap_or_default();
        if let Some(stack) = self.cut_short.take() {
            // What a node that cannot be reached keeps is for `clean`.
            let _ = cx.nodes(stack, &cx.design.largest())?.tell(NodeTask::RemoveLeftovers(cx.owner()), FOR_LEFTOVERS);
        }
        notes.into_iter().try_for_each(|note| cx.store.warn(note))
    }
}
