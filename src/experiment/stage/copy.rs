//! One copy, which is kept, and a script that starts it.

use std::fs;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::kept::{Kept, LeftBehind};
use super::steps::{
    Discovered, Target, after_discovery, discover, entry_warning, group_warning, in_experiment, list, memory_warning,
    warn,
};
use crate::config::settings::Settings;
use crate::config::values::At;
use crate::experiment::halt::Halt;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::placement::copies::{remove_here, timeout_for, write_copy};
use crate::experiment::placement::discovery::kept_request;
use crate::experiment::placement::location_check::check_locations;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::site::Site;
use crate::experiment::user::User;
use crate::host::deadline;
use crate::model::hostlist;
use crate::model::owner::Owner;
use crate::model::shape::Shape;
use crate::model::text::OsText;
use crate::protocol::node_task::NodeTask;
use crate::stage::ownership::reuse::open_to_group;
use crate::stage::{self, Copied, Request};

/// Stages the program of `settings` at `to`. After an error no copy is left there.
pub fn stage_only(settings: Settings, to: &At, user: &dyn User) -> Result<Kept> {
    stage_for(false, settings, to, user)
}

/// As [`stage_only`], for the user's whole `group` or not.
pub(crate) fn stage_for(group: bool, settings: Settings, to: &At, user: &dyn User) -> Result<Kept> {
    let site = Site::here(None)?;
    let (target, timeout) = (Target::of(&site, &settings, to)?, Design::timeout_under(&settings));
    let to = &target.at;
    let is_new = !(target.exists || to.local && target.nodes.is_some());
    if is_new {
        deadline::in_dir(&to.dir, timeout, |dir| Ok(fs::create_dir(dir)?))
            .with_context(|| format!("cannot make the directory of --to, {}", to.dir.display()))?;
    }
    let made = match &target.nodes {
        Some(nodes) => in_experiment(settings, &std::env::temp_dir(), Some((to, nodes)), user, |experiment, shape| {
            copy_on(experiment, shape, nodes, to, group)
        }),
        None => copy_here(&site, settings, &target, group, user),
    };
    if is_new {
        // It goes only if it has stayed empty.
        let _ = deadline::in_dir(&to.dir, timeout, |dir| Ok(fs::remove_dir(dir)?));
    }
    if made.is_err() {
        Halt::check(&site)?;
    }
    made.map(|(kept, later)| Kept { warnings: [kept.warnings, later].concat(), ..kept })
}

/// One copy, which the driver writes.
fn copy_here(
    site: &Site,
    settings: Settings,
    target: &Target,
    group: bool,
    user: &dyn User,
) -> Result<(Kept, Vec<String>)> {
    let (to, id, owner) = (&target.at, &site.run_id, Owner::this_run(&site.run_id));
    let [root, run_root] =
        [&to.dir, to.via.as_ref().unwrap_or(&to.dir)].map(|dir| dir.join(format!("launchprobe-{id}")));
    let (timeout, kept) = (Design::timeout_under(&settings), kept_request(site, &settings, std::slice::from_ref(to)));
    deadline::in_dir(&root, timeout, move |root| stage::claim(root, &owner))?;
    let made = after_discovery(site, settings, &to.dir, user, |Discovered { request, mut warnings, seconds }| {
        let (started, uses) = (Instant::now(), request.uses.clone());
        let manifest = list(Request { kept: Some(kept), has_before: false, ..request }, site, &mut warnings, user)?;
        let manifest = Arc::new(manifest);
        warn(memory_warning(target.filesystem.as_ref(), to, manifest.bytes()), &mut warnings, user);
        user.doing("copying");
        let copied = write_copy(site, Arc::clone(&manifest), [&root, &run_root], true)?;
        if group {
            warn(group_warning(&manifest.closed_to_group()), &mut warnings, user);
            warn(entry_warning(&to.dir), &mut warnings, user);
            deadline::in_dir(&root, timeout_for(Some(&manifest)), open_to_group)?;
        }
        Halt::check(site)?;
        deadline::in_dir(&root, timeout, stage::keep)?;
        let mut kept = Kept::new(copied, [&root, &run_root], started, warnings);
        kept.payoff.original_seconds = seconds;
        Ok(Kept { left_behind: seconds.map(|_| LeftBehind::of(manifest.not_held(&uses), site.began)), ..kept })
    });
    if let Some(Err(error)) = made.is_err().then(|| remove_here(&root, timeout)) {
        user.tell(&format!(
            "warning: {} may be left behind: {error:#}. Remove it with 'launchprobe clean'.",
            root.display()
        ));
    }
    made
}

/// A copy on each of `nodes`, made as a run makes them; or a single one, if they turn out to share `to`.
fn copy_on(experiment: &mut Experiment, shape: Shape, nodes: &Shape, to: &At, group: bool) -> Result<Kept> {
    // Where this fails, the check of the location says why.
    let _ = experiment.cx.nodes(0, nodes)?.tell(NodeTask::MakeDir(OsText::new(&to.dir)), experiment.cx.timeout());
    check_locations(experiment)?;
    if let Some(retired) = experiment.cx.store.run.retired.first() {
        bail!("cannot stage on every node: {}. Choose another directory", retired.reason);
    }
    let (Discovered { request, mut warnings, seconds }, started) = (discover(experiment, shape)?, Instant::now());
    let (Experiment { cx, scratch, copies, .. }, uses) = (experiment, request.uses.clone());
    let manifest = list(request, &cx.design.site, &mut warnings, cx.user)?;
    let filesystem = cx.store.run.locations.get(&to.name).and_then(|location| location.filesystem.as_ref());
    warn(memory_warning(filesystem, to, manifest.bytes()), &mut warnings, cx.user);
    warn(group.then(|| group_warning(&manifest.closed_to_group())).flatten(), &mut warnings, cx.user);
    let (left_behind, told) =
        (seconds.map(|_| LeftBehind::of(manifest.not_held(&uses), cx.design.site.began)), cx.store.run.warnings.len());
    copies.set_manifest(0, manifest);
    let copy = copies.make(cx, scratch, 0, to).with_context(|| format!("cannot stage on {}", to.dir.display()))?;
    cx.check_halt()?;
    let keep = if group { NodeTask::KeepForGroup } else { NodeTask::Keep };
    copies.tell_holders(cx, &copy, keep(vec![copy.write_root.clone()]))?;
    copies.forget();
    warnings.extend_from_slice(&cx.store.run.warnings[told..]);
    let staged = cx.store.run.staged.last().context("the copy was not noted")?;
    let copied = Copied { files: staged.files, bytes: staged.bytes };
    let mut kept = Kept::new(copied, [copy.write_root.path(), copy.run_root.path()], started, warnings);
    kept.payoff.original_seconds = seconds;
    Ok(Kept { nodes: copy.on_nodes.then(|| hostlist::fold(&nodes.hosts)), left_behind, ..kept })
}
