//! The first launch of each stack, which shows what a copy must hold.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};

use super::copies::timeout_for;
use crate::binary::mpi::Mpi;
use crate::binary::search::missing_libraries;
use crate::config::settings::Settings;
use crate::config::values::At;
use crate::experiment::context::Context;
use crate::experiment::fingerprint;
use crate::experiment::halt::Halt;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::setup::{PROGRAM, Setup};
use crate::experiment::plan::site::Site;
use crate::experiment::plan::sizes;
use crate::host::deadline;
use crate::journal::run::{Discovery, Entry};
use crate::journal::secrets::Secrets;
use crate::model::outcome::Outcome;
use crate::model::shape::Shape;
use crate::model::usage::{Access, Use};
use crate::stage::{KeptRequest, Manifest, Request};

/// What the `start` of a copy that is kept at one of `locations` needs.
pub(crate) fn kept_request(site: &Site, settings: &Settings, locations: &[At]) -> KeptRequest {
    let mut settings = settings.clone();
    settings.compare.at = locations.to_vec();
    let secrets = Secrets::of([&site.env], &settings);
    KeptRequest { agent: site.exe.clone(), here: site.cwd.clone(), settings, secrets, pack: None }
}

/// [`Manifest::build`], which reads the whole install, under a deadline.
pub(crate) fn build_manifest(request: Request, site: &Site) -> Result<Manifest> {
    let program = request.argv.first().map(std::path::PathBuf::from).unwrap_or_default();
    let built = deadline::stoppable(
        &program,
        timeout_for(None),
        || Halt::check(site).is_err(),
        move |_| Manifest::build(&request),
    );
    Halt::check(site)?;
    built
}

/// Generates the storm, launches each stack once unless told not to, and lists what to copy.
pub(crate) fn discover(experiment: &mut Experiment) -> Result<()> {
    experiment.scratch.generate_storm(&mut experiment.cx)?;
    for stack in 0..experiment.cx.design.stacks.len() {
        let shape = sizes::for_discovery(&experiment.cx.design.shapes).context("the run has no size")?;
        let request = request_for(experiment, stack, shape)?;
        let Experiment { cx, copies, runner, scratch, .. } = experiment;
        runner.ask_about_files(cx)?;
        let manifest = list_files(cx, request)?;
        fingerprint::take(cx, stack, scratch.path(), manifest.as_ref().map(Manifest::build_files).unwrap_or_default())?;
        manifest.into_iter().for_each(|manifest| copies.set_manifest(stack, manifest));
    }
    Ok(())
}

/// What to stage of a stack, after a launch of `shape` unless the user wants none.
pub(crate) fn request_for(experiment: &mut Experiment, stack: usize, shape: Shape) -> Result<Request> {
    let skips = experiment.cx.design.skips_discovery;
    let uses = if skips { Vec::new() } else { launch_traced(experiment, stack, shape)? };
    let (design, software, scratch) = (&experiment.cx.design, experiment.cx.stack(stack)?, experiment.scratch.path());
    let argv = design.installed_argv(software, scratch);
    let mut request = Request::new(&design.settings, argv, &design.site.cwd, &software.env).after_discovery(uses);
    request.ship.extend(design.storm_dir(scratch));
    request.kept = design.settings.rounds.keep.then(|| kept_request(&design.site, &design.settings, &design.locations));
    Ok(request)
}

/// Gives what the program used.
pub(crate) fn launch_traced(experiment: &mut Experiment, stack: usize, shape: Shape) -> Result<Vec<Use>> {
    let Experiment { cx, scratch, health, runner, .. } = experiment;
    cx.user.doing("discovering what the program uses");
    let workload = match cx.design.setups.first().map_or(PROGRAM, |setup| &setup.workload) {
        plain @ (PROGRAM | "gather") => plain,
        // The others are long, or are meant to hang, and this launch has the longest deadline.
        _ => "none",
    };
    let setup = Setup::plain(stack, shape, workload);
    health.check_can_launch(cx, &setup)?;
    let (launch, launched) = loop {
        let workdir = health.workdir(cx, scratch);
        let cwd = runner.prepare(cx, scratch, stack, &workdir, None)?;
        let Some((launch, launched)) = runner.launch_discovery(cx, scratch, &setup, &cwd)? else { continue };
        let was_held_up = launched.was_suspended && launch.outcome.is_failure();
        if !adopt_mpi(cx, stack, &launched.tally.uses)? && !was_held_up {
            break (launch, launched);
        }
    };

    let (outcome, summary) = (launch.outcome, launch.seen.summary.clone().unwrap_or_default());
    let variant = cx.stack(stack)?.name.clone();
    cx.store.append(Entry::Discovered(Box::new(Discovery { variant, ranks: setup.shape.ranks, launch })))?;
    let software = cx.stack(stack)?;
    if launched.tally.started == 0 && cx.design.settings.compare.env.is_empty() {
        bail!(
            "the launcher, {}, started no rank. Check that it works by itself, or choose another with --launcher{}",
            software.launcher,
            launched.output.quote()
        );
    }
    if outcome.is_failure() {
        let program = software.argv.first().map(Path::new);
        let missing = program.and_then(|program| missing_libraries(program, &software.env));
        cx.user.tell(&format!("The discovery launch did not pass ({outcome}): {summary}."));
        if matches!(outcome, Outcome::Hung | Outcome::TimedOut) && !cx.design.settings.program.is_built_in() {
            cx.user.tell("If the program runs for long, --pass-on ends each launch at a line of its output.");
        }
        missing.map_or(Ok(()), |missing| cx.warn(missing))?;
    }
    // A launch that was cut short says nothing of how long a whole one takes. The built-in program is
    // bounded in time, so even its failure gives the scale.
    let is_bounded = cx.design.settings.program.is_built_in() && !matches!(outcome, Outcome::Hung | Outcome::TimedOut);
    if !outcome.is_failure() || is_bounded {
        runner.note_first_launch(stack, launched.ended.wall);
    }
    let (uses, Design { site, stacks, settings, .. }) = (launched.tally.uses, &mut cx.design);
    let executed: BTreeSet<_> = used(&uses, Access::Execute).collect();
    if settings.launch.base_wrap.is_none() && executed.len() > usize::from(stacks[stack].tls_bytes.is_some()) {
        stacks[stack].size_tls(site, executed);
    }
    Ok(uses)
}

fn used(uses: &[Use], wanted: Access) -> impl Iterator<Item = PathBuf> {
    uses.iter().filter(move |Use(access, _)| *access == wanted).map(|Use(_, path)| path.path().to_owned())
}

/// Takes the MPI that the program was seen to load, where a wrapper hid it. Says whether the launcher has changed.
fn adopt_mpi(cx: &mut Context, stack: usize, uses: &[Use]) -> Result<bool> {
    let Design { site, stacks, settings, .. } = &mut cx.design;
    let software = &mut stacks[stack];
    let seen = Mpi::among(&used(uses, Access::Map).collect::<Vec<_>>(), &software.env);
    let Some(mpi) = seen.filter(|_| software.mpi.is_none() && settings.launch.base_wrap.is_none()) else {
        return Ok(false);
    };
    let before = software.launcher.to_string();
    software.use_mpi(site, &settings.launch, mpi)?;
    let now = software.describe();
    let has_changed = now.launcher != before;
    if has_changed {
        let (mpi, launcher) = (now.mpi.as_deref().unwrap_or_default(), &now.launcher);
        cx.user.tell(&format!("The program loads {mpi}, so the launcher is now {launcher}."));
    }
    cx.store.append(Entry::Software(Box::new(now)))?;
    Ok(has_changed)
}

fn list_files(cx: &mut Context, request: Request) -> Result<Option<Manifest>> {
    cx.user.doing("listing the files to copy");
    let copies_anything = cx.design.locations.iter().any(|at| !at.existing);
    match build_manifest(request, &cx.design.site) {
        Ok(manifest) => {
            let warnings = if copies_anything { manifest.warnings() } else { Vec::new() };
            warnings.into_iter().try_for_each(|warning| cx.warn(warning))?;
            Ok(Some(manifest))
        }
        Err(error) if copies_anything || error.is::<Halt>() => Err(error),
        Err(error) => {
            cx.warn(format!("The program's files are unknown, so they cannot be made cold: {error:#}.")).map(|()| None)
        }
    }
}
