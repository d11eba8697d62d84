//! Looks at every location from the driver and from the nodes, before anything is copied.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail};

use super::nodes::{NoneReached, Replies, fold, is_not_reached, problems};
use super::scratch::Scratch;
use crate::agent::node_tasks::location_check::{TIMEOUT, view_all};
use crate::config::values::At;
use crate::experiment::context::Context;
use crate::experiment::lifecycle::Experiment;
use crate::journal::run::{CheckedLocation, Entry};
use crate::model::factor::IN_PLACE;
use crate::model::hostlist;
use crate::model::location::Filesystem;
use crate::model::shape::Shape;
use crate::model::text::OsText;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{DirToCheck, DirView, dir_views};

/// Why a directory is looked at.
enum Role {
    Location(At),
    InPlace,
    Workdir,
    Scratch,
}

type Dirs = Vec<(Role, DirToCheck)>;
type Views = Replies<Vec<Result<DirView, NodeError>>>;

/// Identifies the locations. One that was asked for and works nowhere is an error; one that
/// fails on some nodes is retired, with their names.
pub(crate) fn check_locations(experiment: &mut Experiment) -> Result<()> {
    let Experiment { cx, scratch, health, .. } = experiment;
    cx.user.doing("looking at the locations");
    let locations = cx.design.locations.clone();
    let shape = cx.design.largest();
    let remote = cx.nodes(0, &shape)?.are_remote();
    for at in locations.iter().filter(|at| at.via.is_some() || remote && !at.local) {
        check_from_driver(cx, at)?;
    }

    let scratch_is_shared = !remote || scratch.move_to_shared(cx);
    scratch.copy_built_in_programs(cx)?;
    let workdir = health.workdir(cx, scratch);
    let (mut dirs, mut replies) = ask_nodes(cx, scratch, &workdir, &shape, scratch_is_shared)?;
    let unreached = |replies: &Result<Views>| match replies {
        Ok(replies) => replies.iter().any(|(_, reply)| is_not_reached(reply)),
        Err(error) => error.is::<NoneReached>(),
    };
    if unreached(&replies) && cx.check_halt().is_ok() {
        let exe = cx.design.site.exe.clone();
        scratch.ship_binaries(cx)?;
        let (new_dirs, retried) = ask_nodes(cx, scratch, &workdir, &shape, scratch_is_shared)?;
        if unreached(&retried) {
            let problems = replies?.into_iter().filter(|(_, reply)| is_not_reached(reply));
            bail!(
                "launchprobe cannot be started on {}. Check that they are up, and that they see {}",
                hostlist::fold(problems.map(|(node, _)| node)),
                exe.display()
            );
        }
        (dirs, replies) = (new_dirs, retried);
        let (exe, parent) = (OsText::new(exe), OsText::new(scratch.parent()));
        cx.warn(format!("Not every node can execute {exe}, so they run a temporary copy in {parent}."))?;
    }
    let replies = replies?;

    for (index, (role, wanted)) in dirs.into_iter().enumerate() {
        let of_node =
            |reply: &Result<Vec<_>, NodeError>| reply.clone()?.get(index).cloned().unwrap_or(Err(NodeError::NoReply));
        let views: Replies<DirView> = replies.iter().map(|(node, reply)| (node.clone(), of_node(reply))).collect();
        match (role, problems(&views)) {
            (Role::Location(at), _) => {
                record_views(cx, &at.name, wanted.dir, &views)?;
                check_views(cx, &at, &views, remote)?;
            }
            (Role::InPlace, _) => record_views(cx, IN_PLACE, wanted.dir, &views)?,
            (Role::Workdir, Some(problems)) => health.leave_bad_workdir(cx, &workdir, &problems)?,
            (Role::Scratch, Some(problems)) => {
                bail!("the nodes must read {}: {problems}. Put --out on a filesystem that they share", wanted.dir)
            }
            (_, None) => {}
        }
    }
    warn_of_twins(cx, &locations)
}

/// What is looked at, and what the nodes say of it.
fn ask_nodes(
    cx: &Context,
    scratch: &mut Scratch,
    workdir: &Path,
    shape: &Shape,
    scratch_is_shared: bool,
) -> Result<(Dirs, Result<Views>)> {
    let read = |dir: &Path| DirToCheck { dir: OsText::new(dir), takes_copies: false, local: false };
    let mut dirs: Vec<_> =
        cx.design.locations.iter().map(|at| (Role::Location(at.clone()), dir_on_nodes(at))).collect();
    let installed = cx.stack(0)?.argv.first().and_then(|program| Path::new(program).parent());
    let installed = installed.filter(|dir| dir.is_absolute() && !cx.design.settings.compare.no_in_place);
    dirs.extend(installed.map(|dir| (Role::InPlace, read(dir))));
    if cx.nodes(0, shape)?.are_remote() {
        dirs.push((Role::Workdir, read(workdir)));
    }
    let holds_program = cx.design.storm.is_some() || cx.design.stacks.iter().any(|stack| stack.needs_copy);
    if !scratch_is_shared && (holds_program || cx.design.settings.program.has_fresh_workdir()) {
        dirs.push((Role::Scratch, read(&scratch.make(cx)?)));
    }
    let question = dir_views(dirs.iter().map(|(_, wanted)| wanted.clone()).collect());
    Ok((dirs, cx.nodes(0, shape)?.query(question, TIMEOUT * 2)))
}

/// The driver writes the copies on a shared filesystem.
fn check_from_driver(cx: &Context, at: &At) -> Result<()> {
    let wanted = DirToCheck { dir: OsText::new(&at.dir), takes_copies: !at.existing, local: false };
    match view_all(&[wanted], true).pop().and_then(|view| view.map_or_else(Some, |view| view.unwritable)) {
        Some(problem) if was_asked_for(cx, at) && !problem.is_hang() => {
            Err(refusal(at, &problem, &problem.to_string()))
        }
        _ => Ok(()),
    }
}

fn was_asked_for(cx: &Context, at: &At) -> bool {
    cx.design.settings.compare.at.iter().any(|asked| asked.name == at.name)
}

fn record_views(cx: &mut Context, name: &str, dir: OsText, views: &Replies<DirView>) -> Result<()> {
    let checks = || views.iter().filter_map(|(node, view)| Some((node.as_str(), view.as_ref().ok()?)));
    // A local disk's device has its own name on each node.
    let outline = |filesystem: &Filesystem| format!("it is {}", filesystem.outline());
    let mut counts: BTreeMap<String, (usize, &Filesystem)> = BTreeMap::new();
    for (_, view) in checks() {
        counts.entry(outline(&view.filesystem)).or_insert((0, &view.filesystem)).0 += 1;
    }
    let filesystem = counts.values().max_by_key(|(count, _)| count).map(|&(_, filesystem)| filesystem.clone());
    let abilities = checks().next().map(|(_, view)| view.abilities.clone()).unwrap_or_default();
    cx.store.append(Entry::Surveyed(CheckedLocation { name: name.to_owned(), dir, filesystem, abilities }))?;
    match fold(checks().map(|(node, view)| (node, outline(&view.filesystem)))) {
        Some(views) if counts.len() > 1 => cx.warn(format!("The nodes disagree about location {name}: {views}.")),
        _ => Ok(()),
    }
}

fn check_views(cx: &mut Context, at: &At, views: &Replies<DirView>, remote: bool) -> Result<()> {
    // Compute nodes need not write to a filesystem that the driver shares with them.
    let problem = |view: &Result<DirView, NodeError>| match view {
        Ok(view) => view.unwritable.clone().filter(|_| !remote || view.filesystem.node_local),
        Err(problem) => Some(problem.clone()),
    };
    let problems: Vec<_> = views.iter().filter_map(|(node, view)| Some((node.as_str(), problem(view)?))).collect();
    let Some((_, first)) = problems.first() else { return Ok(()) };
    let folded = fold(problems.iter().map(|(node, problem)| (*node, problem.to_string())));
    let reason = folded.filter(|_| remote).unwrap_or_else(|| first.to_string());
    let is_hopeless = problems.len() == views.len() && !problems.iter().any(|(_, problem)| problem.is_hang());
    if is_hopeless && was_asked_for(cx, at) { Err(refusal(at, first, &reason)) } else { cx.retire(&at.name, reason) }
}

fn warn_of_twins(cx: &mut Context, locations: &[At]) -> Result<()> {
    let mut names: Vec<(Filesystem, Vec<&str>)> = Vec::new();
    for at in locations {
        if let Some(filesystem) = cx.store.run.locations.get(&at.name).and_then(|location| location.filesystem.clone())
        {
            match names.iter_mut().find(|(known, _)| known.is_same_as(&filesystem)) {
                Some((_, twins)) => twins.push(&at.name),
                None => names.push((filesystem, vec![&at.name])),
            }
        }
    }
    for (filesystem, names) in names.into_iter().filter(|(_, names)| names.len() > 1) {
        let (names, kind, mount_point) = (names.join(" and "), filesystem.kind, filesystem.mount_point);
        cx.warn(format!("Locations {names} are on one filesystem, {kind} at {mount_point}."))?;
    }
    Ok(())
}

fn dir_on_nodes(at: &At) -> DirToCheck {
    let dir = OsText::new(at.via.as_ref().unwrap_or(&at.dir));
    DirToCheck { dir, takes_copies: at.via.is_none() && !at.existing, local: at.local }
}

pub(crate) fn refusal(at: &At, problem: &NodeError, reason: &str) -> anyhow::Error {
    let fix = match problem {
        NodeError::Missing => "Make the directory first, or name another",
        NodeError::ReadOnly => {
            "Give a path that can be written, with this one as via=; or stage there from a login node and add ',existing'"
        }
        NodeError::Full | NodeError::OverQuota => "Free some space there, or choose another directory",
        NodeError::Stale => "Choose another directory, and ask the site's staff to mount this one again",
        _ => "Choose a directory that you can write",
    };
    let via = at.via.as_ref().map(|via| format!(", via {}", via.display())).unwrap_or_default();
    anyhow::anyhow!("cannot use location {} ({}{via}): {reason}. {fix}", at.name, at.dir.display())
}
