//! After something went wrong on other nodes: finds lost nodes, hung directories and surviving ranks,
//! so that none of them is blamed on a later trial.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::copies::Copy;
use super::nodes::{Replies, fold, is_not_reached};
use super::scratch::Scratch;
use crate::experiment::context::Context;
use crate::experiment::plan::setup::Setup;
use crate::experiment::trial::launched::Launched;
use crate::experiment::trial::rank_records::RankRecords;
use crate::journal::run::CheckedLocation;
use crate::model::hostlist;
use crate::model::hostlist::short_name;
use crate::model::outcome::Outcome;
use crate::model::shape::Shape;
use crate::model::text::{OsText, counted, printable};
use crate::model::trial::Trial;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{Health, HealthRequest, node_health};

/// For ending what is left of a launch.
const FOR_SURVIVORS: Duration = Duration::from_secs(30);

/// What has stopped working on the nodes.
#[derive(Default)]
pub(crate) struct NodeHealth {
    workdir_is_bad: bool,
    /// Why no more trials can be launched.
    obstacle: Option<String>,
}

impl NodeHealth {
    /// Where trials run, unless each has a directory of its own.
    pub fn workdir(&self, cx: &Context, scratch: &Scratch) -> PathBuf {
        match self.workdir_is_bad {
            true => "/".into(),
            false if cx.design.settings.program.has_fresh_workdir() => scratch.parent().to_owned(),
            false => cx.design.workdir(),
        }
    }

    /// Looks at the nodes of a trial that did not end by itself, and adds to it what they show.
    /// False means that it says nothing of its cell.
    pub fn check_after_trial(
        &mut self,
        cx: &mut Context,
        workdir: &Path,
        setup: &Setup,
        copy: Option<&Copy>,
        trial: &mut Trial,
        launched: &Launched,
    ) -> Result<bool> {
        let tally = &launched.tally;
        let ended_by_itself = tally.ranks.iter().all(|heard| heard.exit.is_some_and(|exit| exit.stopped_by.is_none()));
        let overran = matches!(trial.outcome, Outcome::Hung | Outcome::TimedOut);
        let was_ended = trial.outcome.is_failure() || launched.stop.is_some();
        if ended_by_itself || !was_ended || !overran && !cx.nodes(setup.stack, &setup.shape)?.are_remote() {
            return Ok(true);
        }
        let installed = cx.stack(setup.stack)?.argv.first().and_then(|program| Path::new(program).parent());
        let place = copy.map(|copy| copy.run_root.path()).or(installed.filter(|dir| dir.is_absolute()));
        let home = cx.design.site.env.get_os("HOME").map(Path::new);
        let dirs = [place, Some(workdir), home].map(|dir| OsText::new(dir.unwrap_or(Path::new("/"))));
        let health = query_node_health(cx, setup, &silent_hosts(tally, &setup.shape), Some(launched), &dirs)?;

        if let Some(lost) = lost_among(cx, &setup.shape) {
            trial.outcome = Outcome::Failed;
            trial.seen.summary = Some(printable(&format!("node {lost} went down or out of reach")));
            return Ok(true);
        }
        let problem = |index: usize, counts: fn(&NodeError) -> bool| {
            let of_node = |health: &Health| {
                health.dirs.get(index)?.clone().err().filter(counts).map(|problem| problem.to_string())
            };
            fold(health.iter().filter_map(|(node, health)| Some((node.as_str(), of_node(health.as_ref().ok()?)?))))
        };
        let survivors = fold(health.iter().filter_map(|(node, health)| {
            let count = Some(health.as_ref().ok()?.survivors).filter(|&count| count > 0)?;
            let processes = counted(count, "process");
            Some((node.as_str(), format!("trial {} left {processes} that SIGKILL does not end", trial.number)))
        }));
        // A program that exists only in an image has no directory on the node.
        let at_place = problem(0, if copy.is_some() { |_| true } else { NodeError::is_hang });
        let elsewhere = [1, 2].map(|index| problem(index, NodeError::is_hang).filter(|_| overran));
        let counts = at_place.is_some() || elsewhere == [None, None];
        let reasons: Vec<String> = at_place.into_iter().chain(survivors.filter(|_| counts)).collect();
        if !reasons.is_empty() {
            let summary = trial.seen.summary.iter().chain(&reasons).map(|part| printable(part));
            trial.seen.summary = Some(summary.collect::<Vec<_>>().join("; "));
            cx.retire(setup.location_name(), reasons.join("; "))?;
        }
        let [at_workdir, at_home] = elsewhere;
        if let Some(problem) = at_workdir {
            self.leave_bad_workdir(cx, workdir, &problem)?;
        }
        if let Some(problem) = at_home {
            self.obstacle = Some(format!("MPI reads its settings in the home directory, {}, and {problem}", dirs[2]));
        }
        Ok(counts)
    }

    /// Retires the location on which a task failed, unless the nodes themselves are at fault.
    pub fn retire_location(&mut self, cx: &mut Context, workdir: &Path, setup: &Setup, problem: String) -> Result<()> {
        let health = query_node_health(cx, setup, &BTreeSet::new(), None, &[OsText::new(workdir)])?;
        self.check_can_launch(cx, setup)?;
        cx.retire(setup.location_name(), problem)?;
        let problems = health.iter().filter_map(|(node, health)| {
            Some((node.as_str(), health.as_ref().ok()?.dirs.first()?.clone().err()?.to_string()))
        });
        fold(problems).map_or(Ok(()), |problem| self.leave_bad_workdir(cx, workdir, &problem))
    }

    /// The built-in program can run anywhere. The user's cannot, so the run must end.
    pub fn leave_bad_workdir(&mut self, cx: &mut Context, workdir: &Path, problem: &str) -> Result<()> {
        let (settings, dir) = (&cx.design.settings, OsText::new(workdir));
        if settings.program.is_built_in() && !settings.program.has_fresh_workdir() {
            self.workdir_is_bad = true;
            return cx.warn(format!("The built-in program runs in /, and not in {dir}: {problem}."));
        }
        self.obstacle = Some(format!("the program cannot run in {dir}: {problem}. Name another with --workdir"));
        Ok(())
    }

    /// Fails if `setup` can no longer be launched, through no fault of its own.
    pub fn check_can_launch(&self, cx: &Context, setup: &Setup) -> Result<()> {
        if let Some(lost) = lost_among(cx, &setup.shape) {
            bail!("it needs {lost}, which went down or out of reach");
        }
        ensure!(self.obstacle.is_none(), "{}", self.obstacle.as_deref().unwrap_or_default());
        Ok(())
    }

    /// Notes the nodes that the scheduler has taken out of the allocation.
    pub fn note_lost_nodes(cx: &mut Context) -> Result<()> {
        let site = &cx.design.site;
        let lost = site.allocation.as_ref().map(|allocation| allocation.lost_hosts(&site.env));
        lose(cx, lost.unwrap_or_default(), "the scheduler has taken it out of the allocation")
    }
}

fn lose(cx: &mut Context, mut hosts: Vec<String>, how: &str) -> Result<()> {
    hosts.retain(|host| cx.design.site.lost.insert(host.clone()));
    if hosts.is_empty() {
        return Ok(());
    }
    let (run, is_local) =
        (&cx.store.run, |location: &CheckedLocation| location.filesystem.as_ref().is_some_and(|it| it.node_local));
    let stays = if run.staged.iter().any(|copy| run.locations.get(&copy.location).is_some_and(is_local)) {
        " Its own copies stay on it."
    } else {
        ""
    };
    cx.warn(format!("Lost {} during the run: {how}.{stays}", hostlist::fold(hosts)))
}

fn lost_among(cx: &Context, shape: &Shape) -> Option<String> {
    let lost = hostlist::fold(shape.hosts.iter().filter(|host| cx.design.site.lost.contains(*host)));
    (!lost.is_empty()).then_some(lost)
}

/// The health of each node that answers. `suspects` are asked apart, since one node that cannot
/// be reached fails a whole step.
fn query_node_health(
    cx: &mut Context,
    setup: &Setup,
    suspects: &BTreeSet<String>,
    launched: Option<&Launched>,
    dirs: &[OsText],
) -> Result<Replies<Health>> {
    NodeHealth::note_lost_nodes(cx)?;
    let (suspects, others): (Vec<_>, Vec<_>) =
        setup.shape.hosts.iter().cloned().partition(|host| suspects.contains(host));
    let mut shapes: Vec<Shape> = [suspects, others]
        .into_iter()
        .filter(|hosts| !hosts.is_empty())
        .map(|hosts| Shape { ranks: hosts.len() as u32, per_node: 1, hosts })
        .collect();
    shapes.extend(shapes.is_empty().then(|| setup.shape.clone()));
    let (mut health, mut unreached) = (Vec::new(), Vec::new());
    for shape in shapes {
        let nodes = cx.nodes(setup.stack, &shape)?;
        // On its own node, the driver has ended what the launch left.
        let launched = launched.filter(|_| nodes.are_remote());
        let launch = launched.map(|launched| (launched.token, launched.began.elapsed() + FOR_SURVIVORS));
        let request = HealthRequest { launch, dirs: dirs.to_vec(), timeout: cx.timeout() };
        let Ok(replies) = nodes.query_each(node_health(request), cx.timeout() + FOR_SURVIVORS) else {
            continue;
        };
        let silent = replies.iter().filter(|(_, reply)| is_not_reached(reply));
        unreached.extend(silent.map(|(node, _)| node.clone()));
        health.extend(replies);
    }
    // When none answers, the launcher is as likely to be at fault as they are.
    if unreached.len() < setup.shape.hosts.len() && cx.check_halt().is_ok() {
        lose(cx, unreached, "nothing can be started there")?;
    }
    Ok(health)
}

/// The hosts with a rank whose end was not reported.
fn silent_hosts(tally: &RankRecords, shape: &Shape) -> BTreeSet<String> {
    let by_name: BTreeMap<&str, &String> = shape.hosts.iter().map(|host| (short_name(host), host)).collect();
    let host = |rank: u32| {
        let heard_on = tally.node_of(rank).and_then(|node| by_name.get(short_name(node)).copied());
        heard_on.or(shape.hosts.get((rank / shape.per_node.max(1)) as usize))
    };
    tally.numbered().filter(|(_, heard)| heard.exit.is_none()).filter_map(|(rank, _)| host(rank)).cloned().collect()
}
