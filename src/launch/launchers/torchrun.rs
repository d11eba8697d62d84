//! PyTorch's `torchrun`. The site's launcher starts one on each node, and each of its workers is an agent.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{Description, Ending};
use crate::launch::line::LineRequest;
use crate::model::launcher::LauncherKind;
use crate::model::shape::Shape;

pub(crate) const NAME: &str = "torchrun";
/// Takes the last node's name, its number of workers, the other nodes' number, and then torchrun's command line.
const BY_NODE: &str = r#"case $(uname -n) in "$0" | "$0".*) n=$1 ;; *) n=$2 ;; esac; t=$3; shift 3; exec "$t" --nproc_per_node="$n" "$@""#;

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Torchrun,
    label: NAME,
    // With a name, it would be refused as a rank's own program, which is a way to run it too.
    names: &[],
    version_signs: &[],
    families: &[],
    scheduler: None,
    rank_variables: &[["RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE"]],
    size_and_parents: ("", &[]),
    arguments: |request: &LineRequest| request.argv.to_vec(),
    env_syntax: ("{} torchrun", "{name}={value}"),
    refusals: &[],
    node_refusals: &[],
    queues_silently: false,
    ending: Ending::Signal,
};

#[derive(Clone, Debug)]
pub(crate) struct Torchrun {
    pub path: PathBuf,
    pub args: Vec<String>,
}

impl Torchrun {
    /// What each node runs. The nodes meet at `port` of the first. Options have underscores, which every release takes.
    pub fn command(&self, shape: &Shape, port: u16, argv: &[OsString]) -> Vec<OsString> {
        let (nodes, per_node) = (shape.nodes(), shape.per_node.min(shape.ranks));
        let on_last = shape.ranks - per_node * nodes.saturating_sub(1);
        let mut words: Vec<OsString> = match shape.hosts.last().filter(|_| on_last != per_node) {
            Some(last) => {
                let own = ["sh", "-c", BY_NODE, crate::model::hostlist::short_name(last)].map(OsString::from);
                own.into_iter()
                    .chain([on_last, per_node].map(|n| n.to_string().into()))
                    .chain([self.path.clone().into()])
                    .collect()
            }
            None => vec![self.path.clone().into(), format!("--nproc_per_node={per_node}").into()],
        };
        let first = shape.hosts.first().filter(|_| nodes > 1).map_or("localhost", String::as_str);
        let meeting = [
            format!("--nnodes={nodes}"),
            "--rdzv_backend=c10d".into(),
            format!("--rdzv_endpoint={first}:{port}"),
            format!("--rdzv_id=launchprobe-{port}"),
        ];
        words.extend(meeting.into_iter().chain(self.args.clone()).chain(["--no_python".into()]).map(OsString::from));
        words.extend_from_slice(argv);
        words
    }
}
