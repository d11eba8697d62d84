//! Released names in `agent`. Its requests had other fields and variants, and its problems were text.

pub use crate::agent::rank::{meet, place};

pub mod checkup {
    use std::time::Duration;

    use serde::{Deserialize, Serialize};

    use crate::model::text::OsText;

    /// Now `HealthRequest`.
    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Checkup {
        pub launch: Option<(u32, Duration)>,
        pub dirs: Vec<OsText>,
        pub patience: Duration,
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Health {
        pub survivors: usize,
        pub dirs: Vec<Result<(), String>>,
    }
}

pub mod chore {
    use std::time::Duration;

    use serde::{Deserialize, Serialize};
    use serde_json::{Value, json};

    use super::checkup::{Checkup, Health};
    use super::survey::{Spot, surveys, with_text};
    use crate::agent::node_tasks;
    use crate::model::owner::Owner;
    use crate::model::text::OsText;
    use crate::protocol::node_error::NodeError;
    pub use crate::protocol::node_task::Files;
    use crate::protocol::node_task::{HealthRequest, NodeReply, NodeTask};

    /// Now `NodeTask`.
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Chore {
        Survey(Vec<Spot>),
        MakeDir(OsText),
        Claim(OsText, Owner),
        Unpack { pack: OsText, root: OsText },
        Cache { files: Files, evict: bool, patience: Duration },
        Checkup(Checkup),
        State,
        Mix { plan: OsText, root: OsText },
        Keep(Vec<OsText>),
        Remove(Vec<OsText>),
    }

    impl Chore {
        /// Does it here. The reply is a serialised `Result<_, String>`.
        pub fn perform(&self, on_first_node: bool) -> Value {
            reply_to_json(node_tasks::perform(&self.clone().into_living(), on_first_node))
        }

        pub(crate) fn into_living(self) -> NodeTask {
            match self {
                Self::Survey(spots) => NodeTask::CheckLocations(spots),
                Self::MakeDir(dir) => NodeTask::MakeDir(dir),
                Self::Claim(root, owner) => NodeTask::Claim(root, owner),
                Self::Unpack { pack, root } => NodeTask::Unpack { pack, root },
                Self::Cache { files, evict, patience } => NodeTask::Cache { files, evict, timeout: patience },
                Self::Checkup(Checkup { launch, dirs, patience }) => {
                    NodeTask::NodeHealth(HealthRequest { launch, dirs, timeout: patience })
                }
                Self::State => NodeTask::State,
                Self::Mix { plan, root } => NodeTask::Mix { plan, root },
                Self::Keep(roots) => NodeTask::Keep(roots),
                Self::Remove(roots) => NodeTask::Remove(roots),
            }
        }
    }

    /// A reply as a chore gave it, with nothing to say what kind it is.
    pub(crate) fn reply_to_json(reply: Result<NodeReply, NodeError>) -> Value {
        json!(with_text(reply).map(|reply| match reply {
            // No chore asks for the others.
            NodeReply::Done | NodeReply::Copies(..) | NodeReply::Port(_) | NodeReply::Reached(_) => Value::Null,
            NodeReply::Views(views) => json!(surveys(views)),
            NodeReply::Cache(state) => json!(state),
            NodeReply::Health(health) => {
                json!(Health { survivors: health.survivors, dirs: health.dirs.into_iter().map(with_text).collect() })
            }
            NodeReply::State(state) => json!(state),
        }))
    }
}

pub mod order {
    use std::time::Duration;

    use anyhow::Result;
    use serde::{Deserialize, Serialize};

    use super::chore::Chore;
    use crate::model::launcher::LauncherKind;
    use crate::model::text::OsText;
    use crate::protocol::doctor_request::DoctorRankRequest;
    use crate::protocol::order::{self as living, Tracing};
    pub use crate::protocol::order::{COMMAND, Program};
    use crate::record::exam::{Exam, Visit};

    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Order {
        pub token: u32,
        pub launcher: LauncherKind,
        pub ranks: u32,
        pub per_node: u32,
        pub deadline: Duration,
        pub task: Task,
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Task {
        Run(Box<Program>),
        Watch(Vec<OsText>, usize),
        Chore(Chore),
        Examine(Box<Exam>),
        Probe(Box<Visit>),
        Foster(u32),
        StandIn { socket: i32, pid: i32 },
    }

    impl Order {
        /// The argument that carries it to today's agent.
        pub fn encode(&self) -> Result<String> {
            let Self { token, launcher, ranks, per_node, deadline, task } = self.clone();
            living::Order { token, launcher, ranks, per_node, deadline, task: task.into_living() }.encode()
        }
    }

    impl Task {
        pub(crate) fn into_living(self) -> living::Task {
            match self {
                Self::Run(program) => living::Task::Run(program),
                Self::Watch(argv, wrap) => {
                    living::Task::TraceFiles(Box::new(Tracing { argv, wrap, reads: true, saving: None }))
                }
                Self::Chore(chore) => living::Task::NodeTask(chore.into_living()),
                Self::Examine(exam) => living::Task::Examine(exam),
                Self::Probe(visit) => {
                    let Visit { exam, segment, leads } = *visit;
                    living::Task::Probe(Box::new(DoctorRankRequest { request: exam, segment, leads }))
                }
                Self::Foster(ranks) => living::Task::SharedParent(ranks),
                Self::StandIn { socket, pid } => living::Task::ProxyChild { socket, pid },
            }
        }
    }
}

pub mod survey {
    use std::time::Duration;

    use serde::{Deserialize, Serialize};

    pub use crate::agent::node_tasks::location_check::TIMEOUT as PATIENCE;
    use crate::agent::node_tasks::location_check::{ping_all, view_all};
    use crate::model::location::Filesystem;
    use crate::model::startup::Ability;
    use crate::model::text::OsText;
    use crate::protocol::node_error::NodeError;
    pub use crate::protocol::node_task::DirToCheck as Spot;
    use crate::protocol::node_task::DirView;

    /// Now `DirView`.
    #[derive(Clone, Debug, Serialize, Deserialize)]
    pub struct Survey {
        pub filesystem: Filesystem,
        pub unwritable: Option<String>,
        pub abilities: Vec<Ability>,
    }

    pub fn survey(spots: &[Spot], on_first_node: bool) -> Vec<Result<Survey, String>> {
        surveys(view_all(spots, on_first_node))
    }

    pub fn check_all(dirs: &[OsText], patience: Duration) -> Vec<Result<(), String>> {
        ping_all(dirs, patience).into_iter().map(with_text).collect()
    }

    pub fn is_hang(problem: &str) -> bool {
        problem.contains("does not answer within")
    }

    pub fn late<T>(patience: Duration) -> Result<T, String> {
        with_text(Err(NodeError::Hung(None, patience)))
    }

    pub(super) fn surveys(views: Vec<Result<DirView, NodeError>>) -> Vec<Result<Survey, String>> {
        let survey = |DirView { filesystem, unwritable, abilities }| Survey {
            filesystem,
            unwritable: unwritable.as_ref().map(NodeError::to_string),
            abilities,
        };
        views.into_iter().map(|view| with_text(view.map(survey))).collect()
    }

    pub(super) fn with_text<T>(result: Result<T, NodeError>) -> Result<T, String> {
        result.map_err(|problem| problem.to_string())
    }
}
