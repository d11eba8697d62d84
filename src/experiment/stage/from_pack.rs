//! Makes a copy from a pack, on every node that needs its own, and launches nothing of the program.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;

use super::kept::Kept;
use super::steps::{Target, entry_warning, memory_warning, warn};
use crate::config::settings::{Launch, Settings};
use crate::config::values::At;
use crate::experiment::halt::Halt;
use crate::experiment::placement::copies::timeout_for_size;
use crate::experiment::placement::delivery::{Sending, SentBy};
use crate::experiment::placement::location_check::refusal;
use crate::experiment::placement::nodes::{Nodes, NodesFailed, all_succeeded, fold};
use crate::experiment::plan::site::Site;
use crate::experiment::plan::software::SoftwareStack;
use crate::experiment::user::User;
use crate::host::deadline;
use crate::model::hostlist;
use crate::model::location::Filesystem;
use crate::model::owner::Owner;
use crate::model::shape::Shape;
use crate::model::text::{OsText, counted};
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{CopyState, Delivery, DirToCheck, NodeTask, Route, copies_in};
use crate::stage::Changes;
use crate::stage::pack::{Index, Origin};

/// For the pack's index, its originals, or a look at the nodes.
const TIMEOUT: Duration = Duration::from_secs(120);
/// How many names a pack's copy can have by which a later job finds it.
const SHARED_NAMES: usize = 8;

/// Also gives the arguments with which the program was packed. After an error no new copy is left.
pub(crate) fn from_pack(
    group: bool,
    launch: &Launch,
    file: &Path,
    to: &At,
    user: &dyn User,
) -> Result<(Kept, Vec<OsText>)> {
    let site = Site::here(None)?;
    let made = unpack(&site, group, launch, &site.cwd.join(file), to, user);
    if made.is_err() {
        Halt::check(&site)?;
    }
    made
}

fn unpack(
    site: &Site,
    group: bool,
    launch: &Launch,
    file: &Path,
    to: &At,
    user: &dyn User,
) -> Result<(Kept, Vec<OsText>)> {
    let started = Instant::now();
    user.doing("checking the pack against its originals");
    let (index, len) = deadline::in_dir(file, TIMEOUT, read_index).with_context(|| unusable(file))?;
    let origin = index.origin.clone().with_context(|| unusable(file))?;
    let mut warnings = Vec::new();
    warn(check_current(&origin, file)?, &mut warnings, user);

    let target = Target::of(site, &Settings { launch: launch.clone(), ..Settings::default() }, to)?;
    let (to, here) = (&target.at, Launch { launcher: Some("local".into()), ..Launch::default() });
    let stack = SoftwareStack::without_program(site, if target.nodes.is_some() { launch } else { &here })?;
    let shape = target.nodes.clone().unwrap_or(Shape { ranks: 1, per_node: 1, hosts: Vec::new() });
    let nodes = Nodes { site, stack: &stack, shape: &shape };
    let (owner, timeout) = (Owner::this_run(&site.run_id), timeout_for_size(index.size.into()));
    let mut names = names_for(&index, to, group, &site.run_id);
    let (roots, sent_by) = loop {
        let (name, is_whole, filesystem) = choose(nodes, to, &mut names)?;
        warn(memory_warning(Some(&filesystem), to, index.room().bytes), &mut warnings, user);
        let roots = [&to.dir, to.via.as_ref().unwrap_or(&to.dir)].map(|dir| OsText::new(dir.join(name.path())));
        if is_whole {
            break (roots, None);
        }
        let (size, on) = (ByteSize(len).display().si(), counted(shape.nodes(), "node"));
        user.doing(&format!("unpacking {size} on {on}"));
        let ([root, run_root], route) = (roots.clone(), Route::File(OsText::new(file)));
        let delivery = Delivery { id: index.id, route, root, run_root, owner: owner.clone() };
        match (Sending { nodes, launch, file, len, delivery, timeout }).send() {
            Ok((sent_by, warning)) => {
                warn(warning, &mut warnings, user);
                keep(nodes, &roots[0], &owner, group, timeout)?;
                break (roots, Some(sent_by));
            }
            Err(error) if error.downcast_ref().is_some_and(met_another_job) => {}
            Err(error) => bail!("cannot unpack {}: {error:#}{}", file.display(), remedy(&error, &origin)),
        }
    };
    warn(group.then(|| entry_warning(&to.dir)).flatten(), &mut warnings, user);
    let mut kept = Kept::new(index.size.into(), [roots[0].path(), roots[1].path()], started, warnings);
    kept.nodes = target.nodes.as_ref().map(|nodes| hostlist::fold(&nodes.hosts));
    (kept.reused, kept.sent_by) = (sent_by.is_none(), sent_by.filter(|by| kept.nodes.is_some() || *by != SentBy::File));
    kept.payoff.original_seconds = origin.start_seconds;
    Ok((kept, origin.arguments))
}

fn unusable(file: &Path) -> String {
    format!("cannot use {}, which should come from 'launchprobe stage --pack'", file.display())
}

fn read_index(file: &Path) -> Result<(Index, u64)> {
    ensure!(file.metadata()?.is_file(), "it is not a file");
    let file = File::open(file)?;
    Ok((Index::read(&mut BufReader::new(&file))?, file.metadata()?.len()))
}

/// Refuses a stale pack. Gives a warning if that cannot be told.
fn check_current(origin: &Origin, file: &Path) -> Result<Option<String>> {
    let sources = origin.sources.clone();
    // Nothing lies under this root, so every file is compared with the time that the pack has for it.
    let Some(changes) = deadline::isolated(TIMEOUT, move || sources.changes("/dev/null".as_ref(), false)) else {
        return Ok(Some("The originals give no answer, so whether the pack is current is unknown.".into()));
    };
    ensure!(
        changes.code.is_empty(),
        "{} changed since {} was made, so its copy would run old code. Make the pack again:\n  {}",
        Changes::described(&changes.code),
        file.display(),
        changes.restage
    );
    Ok(None)
}

/// The names that the copy may get, in order. The last is this run's alone.
fn names_for(index: &Index, to: &At, group: bool, run_id: &str) -> Vec<OsText> {
    let (via, user) = (to.via.as_deref().map(OsText::new), nix::unistd::geteuid());
    let id = (index.id ^ u64::from(crc32fast::hash(format!("{via:?} {group} {user}").as_bytes()))) & ((1 << 40) - 1);
    let shared = (1..=SHARED_NAMES).map(|number| format!("launchprobe-{id:010x}-{number}"));
    shared.chain([format!("launchprobe-{run_id}")]).map(OsText::new).collect()
}

/// Takes the first of `names` that every node has whole or not at all. Says whether all have it whole.
fn choose(nodes: Nodes, to: &At, names: &mut Vec<OsText>) -> Result<(OsText, bool, Filesystem)> {
    let dir = DirToCheck { dir: OsText::new(&to.dir), takes_copies: true, local: nodes.are_remote() };
    let replies = nodes.query(copies_in(dir, names.clone()), TIMEOUT)?;
    let refuse = |problems: &[(String, NodeError)]| {
        let reason = fold(problems.iter().map(|(node, problem)| (node.as_str(), problem.to_string())));
        problems.first().map_or(Ok(()), |(_, first)| Err(refusal(to, first, &reason.unwrap_or_default())))
    };
    all_succeeded(&replies).or_else(|failed| refuse(&failed.problems))?;
    let seen: Vec<_> = replies.into_iter().filter_map(|(node, reply)| Some((node, reply.ok()?))).collect();
    let state =
        |at: usize| seen.iter().map(move |(_, (_, states))| states.get(at).copied().unwrap_or(CopyState::Taken));
    let at = (0..names.len()).find(|&at| state(at).all(|state| state != CopyState::Taken));
    let at = at.with_context(|| format!("every name for the copy in {} is taken", to.dir.display()))?;
    let lacking = seen.iter().zip(state(at)).filter(|(_, state)| *state == CopyState::Absent);
    let unwritable = lacking.filter_map(|((node, (view, _)), _)| Some((node.clone(), view.unwritable.clone()?)));
    refuse(&unwritable.collect::<Vec<_>>())?;
    if to.via.is_none() {
        let cannot_run = seen.iter().filter(|(_, (view, _))| view.filesystem.options.iter().any(|it| it == "noexec"));
        let problem = || NodeError::Other("it is mounted noexec, so no program can run from it".into());
        refuse(&cannot_run.map(|(node, _)| (node.clone(), problem())).collect::<Vec<_>>())?;
    }
    let filesystem = seen.first().map(|(_, (view, _))| view.filesystem.clone()).unwrap_or_default();
    let is_whole = state(at).all(|state| state == CopyState::Whole);
    Ok((names.drain(..=at).next_back().unwrap_or_default(), is_whole, filesystem))
}

/// Only now may another job use the copy, since it would have been removed if any node had failed.
fn keep(nodes: Nodes, root: &OsText, owner: &Owner, group: bool, timeout: Duration) -> Result<()> {
    let keep = if group { NodeTask::KeepForGroup } else { NodeTask::Keep };
    let kept = nodes.tell(keep(vec![root.clone()]), timeout);
    kept.inspect_err(|_| _ = nodes.tell(NodeTask::Abandon(vec![root.clone()], owner.clone()), timeout))
}

fn met_another_job(failed: &NodesFailed) -> bool {
    failed.problems.iter().all(|(_, problem)| *problem == NodeError::CopyTaken)
}

fn remedy(error: &anyhow::Error, origin: &Origin) -> String {
    match format!("{error:#}").contains(crate::stage::pack::DAMAGED) {
        true => format!(". Make the pack again:\n  {}", origin.sources.restage),
        false => String::new(),
    }
}
