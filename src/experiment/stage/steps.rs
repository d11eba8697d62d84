//! The steps that the ways of staging share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use crate::config::settings::{Compare, Settings};
use crate::config::values::At;
use crate::experiment::lifecycle::Experiment;
use crate::experiment::placement::discovery::{build_manifest, request_for};
use crate::experiment::placement::nodes::reaches_others;
use crate::experiment::plan::design::Design;
use crate::experiment::plan::site::Site;
use crate::experiment::plan::{locations, sizes, software};
use crate::experiment::store::Store;
use crate::experiment::user::User;
use crate::host::{deadline, mounts};
use crate::model::launcher::LauncherKind;
use crate::model::location::Filesystem;
use crate::model::outcome::Outcome;
use crate::model::shape::Shape;
use crate::model::text::{OsText, counted, shell_word};
use crate::stage::{Manifest, Request};

/// The directory of `--to`, as the driver sees it.
pub(super) struct Target {
    pub at: At,
    pub exists: bool,
    pub filesystem: Option<Filesystem>,
    /// The nodes that each need a copy of their own.
    pub nodes: Option<Shape>,
}

impl Target {
    pub fn of(site: &Site, settings: &Settings, to: &At) -> Result<Self> {
        anyhow::ensure!(!to.existing, "--to makes a new copy. Leave out ',existing'");
        let at = locations::named(site, std::slice::from_ref(to))?.pop().context("there is no location")?;
        let look = |dir: &Path| Ok((dir.exists(), dir.ancestors().find_map(|dir| mounts::identify(dir).ok())));
        let (exists, filesystem) = deadline::in_dir(&at.dir, Design::timeout_under(settings), look)?;
        let nodes = nodes_with_their_own(site, settings, &at, filesystem.as_ref().is_some_and(|it| it.node_local));
        Ok(Self { at, exists, filesystem, nodes })
    }
}

/// All the nodes of the allocation, if a copy that the driver writes at `to` may not reach them.
fn nodes_with_their_own(site: &Site, settings: &Settings, to: &At, is_on_own_disk: bool) -> Option<Shape> {
    let hosts = site.allocation.as_ref()?.hosts.clone();
    let nodes = Shape { ranks: u32::try_from(hosts.len()).ok()?, per_node: 1, hosts };
    let can_reach = settings.launch.launcher_kind() != Some(LauncherKind::Local);
    (can_reach && reaches_others(&nodes) && (to.local || to.via.is_none() && is_on_own_disk)).then_some(nodes)
}

/// Does `work` in an experiment that stores nothing, and whose scratch directory lies in `parent`. `work` is given
/// discovery's shape. The copies that the experiment still lists afterwards are removed. Also gives the
/// clean-up's warnings.
pub(super) fn in_experiment<T>(
    mut settings: Settings,
    parent: &Path,
    on_nodes: Option<(&At, &Shape)>,
    user: &dyn User,
    work: impl FnOnce(&mut Experiment, Shape) -> Result<T>,
) -> Result<(T, Vec<String>)> {
    let at = on_nodes.iter().map(|(at, _)| (*at).clone()).collect();
    settings.compare = Compare { at, only: true, no_in_place: on_nodes.is_some(), ..Compare::default() };
    settings.rounds.keep = true;
    let mut design = Design::new(settings)?;
    design.check_nodes()?;
    // The sizes that were asked for are discovery's alone.
    let shape = sizes::for_discovery(&design.shapes).context("the run has no size")?;
    design.shapes = vec![on_nodes.map_or(&shape, |(_, nodes)| nodes).clone()];
    let saved_parents = vec![design.site.cwd.clone(), parent.to_owned()];
    let store = Store::in_memory(parent, design.plan(parent));
    let mut experiment = Experiment::new(design, store, user);
    experiment.runner.save_files_in(saved_parents);
    let done = work(&mut experiment, shape);
    let told = experiment.cx.store.run.warnings.len();
    let cleaned = experiment.clean_up(false);
    Ok((done.and_then(|done| cleaned.map(|()| done))?, experiment.cx.store.run.warnings.split_off(told)))
}

/// What to stage.
pub(super) struct Discovered {
    pub request: Request,
    pub warnings: Vec<String>,
    /// How long the launch took, if there was one and it passed.
    pub seconds: Option<f64>,
}

/// As [`discover`], in an experiment of its own. Without discovery, a user's program needs no launcher.
pub(super) fn after_discovery<T>(
    site: &Site,
    settings: Settings,
    parent: &Path,
    user: &dyn User,
    work: impl FnOnce(Discovered) -> Result<T>,
) -> Result<(T, Vec<String>)> {
    if settings.staging.no_discover && !settings.program.is_built_in() {
        let argv = software::users_program(&settings, &site.env, &site.cwd)?;
        let request = Request::new(&settings, argv, &site.cwd, &site.env);
        return Ok((work(Discovered { request, warnings: Vec::new(), seconds: None })?, Vec::new()));
    }
    in_experiment(settings, parent, None, user, |experiment, shape| work(discover(experiment, shape)?))
}

/// How long the latest traced launch took, if it passed.
pub(super) fn last_start(experiment: &Experiment) -> Option<f64> {
    let launch = &experiment.cx.store.run.discoveries.last()?.launch;
    (launch.outcome == Outcome::Pass).then_some(launch.wall_s)
}

/// The warning that a copy of `bytes` deserves on a filesystem.
pub(super) fn memory_warning(filesystem: Option<&Filesystem>, to: &At, bytes: u64) -> Option<String> {
    filesystem.filter(|filesystem| ["tmpfs", "ramfs"].contains(&filesystem.kind.as_str())).map(|_| {
        let (dir, size) = (OsText::new(&to.dir), ByteSize(bytes).display().si());
        format!("{dir} is in memory, so the copy takes {size} of each node's memory, which can count against your job.")
    })
}

/// Warns that a group is about to see files that were closed to it.
pub(super) fn group_warning(closed: &[PathBuf]) -> Option<String> {
    closed.first().map(|first| {
        let (count, first) = (counted(closed.len(), "file"), OsText::new(first));
        format!("Your group can now read {count} that it could not, such as {first}. --exclude keeps a file out.")
    })
}

/// Warns that a group cannot get to what lies in `dir`, as the driver sees that directory.
pub(super) fn entry_warning(dir: &Path) -> Option<String> {
    let closed = dir.ancestors().find(|dir| dir.metadata().is_ok_and(|meta| meta.mode() & 0o011 == 0))?;
    let closed = shell_word(closed);
    Some(format!("Your group cannot enter {closed}, unless an access list lets it. To open it: chmod g+x {closed}"))
}

/// Tells a warning now, and notes it for the result.
pub(super) fn warn(warning: Option<String>, warnings: &mut Vec<String>, user: &dyn User) {
    if let Some(warning) = warning.filter(|warning| !warnings.contains(warning)) {
        user.tell(&format!("warning: {warning}"));
        warnings.push(warning);
    }
}

pub(super) fn discover(experiment: &mut Experiment, shape: Shape) -> Result<Discovered> {
    experiment.scratch.generate_storm(&mut experiment.cx)?;
    let (request, cx) = (request_for(experiment, 0, shape)?, &mut experiment.cx);
    if let Some(failed) = cx.store.run.discoveries.iter().find(|discovery| discovery.launch.outcome.is_failure()) {
        failed.launch.seen.errors.iter().for_each(|line| cx.user.tell(&format!("  {line}")));
        cx.warn("The copy holds what the program had used by then, and links to the rest.".into())?;
    }
    Ok(Discovered { request, warnings: cx.store.run.warnings.clone(), seconds: last_start(experiment) })
}

/// Adds the manifest's own warnings to `warnings`.
pub(super) fn list(request: Request, site: &Site, warnings: &mut Vec<String>, user: &dyn User) -> Result<Manifest> {
    user.doing("listing the files to copy");
    let manifest = build_manifest(request, site)?;
    manifest.warnings().into_iter().for_each(|warning| warn(Some(warning), warnings, user));
    Ok(manifest)
}
