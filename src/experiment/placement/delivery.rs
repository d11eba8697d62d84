//! Brings one pack to every node, by the route that reads the shared filesystem least.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::nodes::{Nodes, all_succeeded, problems};
use crate::agent::node_tasks::receive::ARRIVING;
use crate::config::settings::Launch;
use crate::experiment::halt::Halt;
use crate::experiment::plan::sizes::one_a_node;
use crate::experiment::plan::software::SoftwareStack;
use crate::experiment::trial::launch_request::command;
use crate::host::command::{self, Collect};
use crate::launch::CommandLine;
use crate::model::text::OsText;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{Delivery, NodeTask, Route, done};

/// For making or removing a directory.
const TIMEOUT: Duration = Duration::from_secs(60);

/// What carried a pack.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SentBy {
    Scheduler,
    Mpi,
    /// Each node read the file.
    File,
}

/// A pack on its way to `nodes`.
pub(crate) struct Sending<'a> {
    pub nodes: Nodes<'a>,
    pub launch: &'a Launch,
    pub file: &'a Path,
    pub len: u64,
    /// Its route is decided here.
    pub delivery: Delivery,
    pub timeout: Duration,
}

/// Why a route did not bring the pack, where another may.
struct Failed(String);

impl Sending<'_> {
    /// Also gives a warning if every node had to read the pack. After an error no node has a new copy.
    pub fn send(&self) -> Result<(SentBy, Option<String>)> {
        let sent = self.by_best_route();
        if sent.is_err() {
            let _ = self.abandon();
        }
        sent
    }

    fn by_best_route(&self) -> Result<(SentBy, Option<String>)> {
        let mut failures = Vec::new();
        if self.nodes.are_remote() {
            let shape = one_a_node(self.nodes.shape);
            if let Some(line) = self.nodes.stack.launcher.broadcast(&shape, self.file, &self.inbox().join(ARRIVING)) {
                match self.by_scheduler(&line)? {
                    Ok(()) => return Ok((SentBy::Scheduler, None)),
                    Err(Failed(why)) => failures.push(why),
                }
                self.abandon()?;
            }
            if shape.ranks > 1 {
                match self.by_mpi()? {
                    Ok(()) => return Ok((SentBy::Mpi, None)),
                    Err(Failed(why)) => failures.push(why),
                }
                self.abandon()?;
            }
        }
        self.nodes.tell(self.task(Route::File(OsText::new(self.file))), self.timeout)?;
        let warning = format!("Every node read the pack itself, since no broadcast worked: {}.", failures.join("; "));
        Ok((SentBy::File, (!failures.is_empty()).then_some(warning)))
    }

    fn task(&self, route: Route) -> NodeTask {
        NodeTask::Receive(Box::new(Delivery { route, ..self.delivery.clone() }))
    }

    fn inbox(&self) -> std::path::PathBuf {
        self.delivery.root.path().with_file_name(format!("launchprobe-{}-pack", self.nodes.site.run_id))
    }

    fn abandon(&self) -> Result<()> {
        let dirs = vec![self.delivery.root.clone(), OsText::new(self.inbox())];
        self.nodes.query_each(done(NodeTask::Abandon(dirs, self.delivery.owner.clone())), self.timeout)?;
        Ok(Halt::check(self.nodes.site)?)
    }

    /// The nodes unpack the file while the scheduler writes it.
    fn by_scheduler(&self, line: &CommandLine) -> Result<Result<(), Failed>> {
        let inbox = self.inbox();
        self.nodes.tell(NodeTask::Claim(OsText::new(&inbox), self.delivery.owner.clone()), TIMEOUT)?;
        let route = Route::Arriving { file: OsText::new(inbox.join(ARRIVING)), len: self.len };
        let (broadcast, timeout) = (command(self.nodes.stack, line)?, self.timeout);
        let (has_failed, is_unwanted, (started, has_started)) =
            (AtomicBool::new(false), AtomicBool::new(false), mpsc::channel());
        let (finished, replies) = std::thread::scope(|scope| {
            let (has_failed, is_unwanted) = (&has_failed, &is_unwanted);
            let sender = std::thread::Builder::new().spawn_scoped(scope, move || {
                let should_stop = || started.send(()).is_err() || is_unwanted.load(Ordering::Relaxed);
                let finished = command::run(broadcast, Collect::Both, timeout, should_stop);
                has_failed.store(!finished.as_ref().is_ok_and(command::Finished::succeeded), Ordering::Relaxed);
                finished
            })?;
            // A launch ends every process that is younger than itself.
            let _ = has_started.recv();
            let replies = self.nodes.launch(done(self.task(route)), timeout, Some(has_failed));
            let is_received = replies.as_ref().is_ok_and(|(replies, _)| all_succeeded(replies).is_ok());
            is_unwanted.store(!is_received, Ordering::Relaxed);
            anyhow::Ok((sender.join().ok().context("the broadcast ended abruptly")?, replies))
        })?;
        let (replies, _) = replies?;
        let name = line.argv.first().map(|name| Path::new(name).file_name().unwrap_or(name).display());
        let name = name.map(|name| name.to_string()).unwrap_or_default();
        match (all_succeeded(&replies), finished) {
            (Ok(()), _) => Ok(Ok(())),
            (_, Err(error)) => Ok(Err(Failed(format!("{name} cannot be executed: {error}")))),
            (_, Ok(finished)) if finished.status.is_some() && !finished.succeeded() => {
                Ok(Err(Failed(format!("{name} failed: {}", finished.text().lines().last().unwrap_or_default()))))
            }
            (Err(failed), _) => bail!(failed),
        }
    }

    fn by_mpi(&self) -> Result<Result<(), Failed>> {
        let stack = match SoftwareStack::for_broadcast(self.nodes.site, self.launch, &self.nodes.stack.env) {
            Ok(stack) => stack,
            Err(error) => return Ok(Err(Failed(error.to_string().split(". ").next().unwrap_or_default().into()))),
        };
        let route = Route::Mpi {
            file: OsText::new(self.file),
            program: stack.argv.first().map(OsText::new).unwrap_or_default(),
            library: stack.mpi.as_ref().filter(|_| stack.needs_copy).map(|mpi| OsText::new(&mpi.library)),
        };
        let replies = match (Nodes { stack: &stack, ..self.nodes }).query_each(done(self.task(route)), self.timeout) {
            Ok(replies) => replies,
            Err(error) => return Ok(Err(Failed(format!("{error:#}")))),
        };
        let is_routes = |reply: &Result<(), NodeError>| {
            matches!(reply, Err(NodeError::NotDelivered(_) | NodeError::NoReply | NodeError::NotReached))
        };
        if replies.iter().any(|(_, reply)| is_routes(reply)) {
            return Ok(Err(Failed(format!("through MPI, {}", problems(&replies).unwrap_or_default()))));
        }
        Ok(Ok(all_succeeded(&replies)?))
    }
}
