//! Has a task done once on each node of a launch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use thiserror::Error;

use crate::agent::node_tasks::perform;
use crate::experiment::plan::site::Site;
use crate::experiment::plan::sizes::one_a_node;
use crate::experiment::plan::software::SoftwareStack;
use crate::experiment::trial::launch_request::LaunchRequest;
use crate::host::{deadline, node_name};
use crate::launch::LaunchPurpose;
use crate::model::hostlist::{self, short_name};
use crate::model::launcher::LauncherKind;
use crate::model::shape::Shape;
use crate::protocol::node_error::NodeError;
use crate::protocol::node_task::{NodeReply, NodeTask, Question, Route, done};
use crate::protocol::order::Task;

/// The nodes of a launch, and the means to reach them.
#[derive(Clone, Copy, Debug)]
pub struct Nodes<'a> {
    /// The surroundings.
    pub site: &'a Site,
    /// Whose launcher reaches them.
    pub stack: &'a SoftwareStack,
    /// The launch.
    pub shape: &'a Shape,
}

/// Each node's name, and its reply or its problem, in the launch's order.
pub(crate) type Replies<T> = Vec<(String, Result<T, NodeError>)>;

impl Nodes<'_> {
    /// Whether any node is another than the driver's. If not, tasks need no launch.
    pub fn are_remote(&self) -> bool {
        self.stack.launcher.kind() != LauncherKind::Local && reaches_others(self.shape)
    }

    /// Asks each node that is not lost. It is an error only when none can be reached.
    pub(crate) fn query<T>(&self, question: Question<T>, deadline: Duration) -> Result<Replies<T>> {
        let (replies, output) = self.launch(question, deadline, None)?;
        if !replies.is_empty() && replies.iter().all(|(_, reply)| is_not_reached(reply)) {
            bail!(NoneReached(format!(
                "the launcher, {}, started nothing on the nodes. Check that it works by itself, and that the nodes see {}{output}",
                self.stack.launcher,
                self.site.exe.display(),
            )));
        }
        Ok(replies)
    }

    /// As [`Nodes::query`], where it is an answer that none can be reached.
    pub(crate) fn query_each<T>(&self, question: Question<T>, deadline: Duration) -> Result<Replies<T>> {
        Ok(self.launch(question, deadline, None)?.0)
    }

    /// The replies, and the end of the launcher's output. The launch ends early once `is_in_vain` is set.
    pub(crate) fn launch<T>(
        &self,
        question: Question<T>,
        deadline: Duration,
        is_in_vain: Option<&AtomicBool>,
    ) -> Result<(Replies<T>, String)> {
        if !self.are_remote() {
            return Ok((ask_here(question, deadline), String::new()));
        }
        let mut shape = one_a_node(self.shape);
        if !shape.hosts.is_empty() {
            shape.hosts.retain(|host| !self.site.lost.contains(host));
            shape.ranks = u32::try_from(shape.hosts.len())?;
        }
        if shape.ranks == 0 {
            return Ok((Vec::new(), String::new()));
        }
        let Question { task, read } = question;
        let interruptible = !matches!(
            task,
            NodeTask::Remove(_) | NodeTask::Abandon(..) | NodeTask::Keep(_) | NodeTask::RemoveLeftovers(_)
        );
        let purpose = match &task {
            NodeTask::Receive(delivery) if matches!(delivery.route, Route::Mpi { .. }) => LaunchPurpose::Trial,
            _ => LaunchPurpose::Helper,
        };
        let step = LaunchRequest::new(self.site, self.stack, &shape, purpose, Task::NodeTask(task), deadline);
        let step = LaunchRequest { interruptible, is_in_vain, ..step };
        let mut launched = step.run_once_granted(|_| {})?;
        let tally = &mut launched.tally;
        // A launcher may order the nodes as it likes, so the silent ranks had the hosts that no rank named.
        let heard: BTreeSet<String> = tally.nodes.iter().map(|node| short_name(node).to_owned()).collect();
        let unheard: Vec<&String> = shape.hosts.iter().filter(|host| !heard.contains(short_name(host))).collect();
        let names_agree = unheard.len() + tally.started == shape.hosts.len();
        let mut unheard = unheard.into_iter().filter(|_| names_agree);
        let reply = |rank: u32| match tally.node_of(rank).map(str::to_owned) {
            Some(node) => (node, decode(tally.replies.get_mut(&rank).and_then(Vec::pop), read)),
            None => {
                let host = unheard.next().or(shape.hosts.get(rank as usize)).cloned();
                (host.unwrap_or_else(|| format!("node {rank}")), Err(NodeError::NotReached))
            }
        };
        Ok(((0..shape.ranks).map(reply).collect(), launched.output.quote()))
    }

    /// Has each node do `task`, and fails with the names of those that could not.
    pub fn tell(&self, task: NodeTask, deadline: Duration) -> Result<()> {
        Ok(all_succeeded(&self.query(done(task), deadline)?)?)
    }
}

/// The launcher started no agent at all.
#[derive(Debug, Error)]
#[error("{0}")]
pub(crate) struct NoneReached(String);

/// A task failed on some nodes, or on all.
#[derive(Debug, Error)]
#[error("{}", fold(problems.iter().map(|(node, problem)| (node.as_str(), problem.to_string()))).unwrap_or_default())]
pub(crate) struct NodesFailed {
    pub problems: Vec<(String, NodeError)>,
    pub worked_on_some: bool,
}

/// Whether a launch has a node other than the driver's.
pub(crate) fn reaches_others(shape: &Shape) -> bool {
    shape.nodes() > 1 || shape.hosts.iter().any(|host| short_name(host) != short_name(&node_name()))
}

pub(crate) fn is_not_reached<T>(reply: &Result<T, NodeError>) -> bool {
    matches!(reply, Err(NodeError::NotReached))
}

/// Asks the driver's own node.
pub(crate) fn ask_here<T>(question: Question<T>, limit: Duration) -> Replies<T> {
    let Question { task, read } = question;
    let reply = deadline::isolated(limit, move || perform(&task, true)).unwrap_or(Err(NodeError::NoReply));
    vec![(node_name(), reply.and_then(|reply| expected(reply, read)))]
}

/// Fails with the problems among `replies`.
pub(crate) fn all_succeeded<T>(replies: &Replies<T>) -> Result<(), NodesFailed> {
    let problems: Vec<_> =
        replies.iter().filter_map(|(node, reply)| Some((node.clone(), reply.as_ref().err()?.clone()))).collect();
    if problems.is_empty() {
        Ok(())
    } else {
        Err(NodesFailed { worked_on_some: problems.len() < replies.len(), problems })
    }
}

/// The problems among `replies`, in one line.
pub(crate) fn problems<T>(replies: &Replies<T>) -> Option<String> {
    all_succeeded(replies).err().map(|failed| failed.to_string())
}

/// What nodes say, with those that say the same together: "on n[1-3], it is full".
pub fn fold<'a>(statements: impl IntoIterator<Item = (&'a str, String)>) -> Option<String> {
    let mut nodes: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (node, statement) in statements {
        nodes.entry(statement).or_default().push(node);
    }
    let folded: Vec<_> =
        nodes.iter().map(|(statement, nodes)| format!("on {}, {statement}", hostlist::fold(nodes))).collect();
    (!folded.is_empty()).then(|| folded.join("; "))
}

fn decode<T>(reply: Option<Value>, read: fn(NodeReply) -> Option<T>) -> Result<T, NodeError> {
    let reply = serde_json::from_value::<Result<NodeReply, NodeError>>(reply.ok_or(NodeError::NoReply)?);
    expected(reply.map_err(|error| NodeError::Other(format!("the answer cannot be read: {error}")))??, read)
}

fn expected<T>(reply: NodeReply, read: fn(NodeReply) -> Option<T>) -> Result<T, NodeError> {
    read(reply).ok_or_else(|| NodeError::Other("the answer is to another question".into()))
}
