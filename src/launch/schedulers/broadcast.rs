//! The schedulers' own ways to send one file to every node.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::allocation::{Allocation, Scheduler};
use crate::host::ask::find;
use crate::launch::line::CommandLine;
use crate::model::environment::Environment;

/// Takes flux, the file's directory, its name, and the directory and name that it gets. It has that name only once it
/// is whole. The archive is removed in any case.
const FLUX_ARCHIVE: &str = r#"key=launchprobe-$$; "$0" archive create --name="$key" -C "$1" "$2" || exit; "$0" exec -r all "$0" archive extract --waitcreate --name="$key" -C "$3" && "$0" exec -r all mv -- "$3/$2" "$3/$4"; status=$?; "$0" archive remove --name="$key"; exit $status"#;

/// A command that writes on all nodes of a job.
#[derive(Clone, Debug)]
pub(crate) struct Broadcaster {
    scheduler: Scheduler,
    path: PathBuf,
    nodes: usize,
}

impl Broadcaster {
    pub fn of(job: &Allocation, env: &Environment) -> Option<Self> {
        let name = match job.scheduler {
            // It would write on the nodes of every component.
            Scheduler::Slurm if env.get("SLURM_HET_SIZE").is_some() => return None,
            Scheduler::Slurm => "sbcast",
            Scheduler::Flux => "flux",
            Scheduler::Pbs | Scheduler::Lsf => return None,
        };
        Some(Self { scheduler: job.scheduler, path: find(name, env)?, nodes: job.hosts.len() })
    }

    /// `None` for a part of the job's nodes, which it cannot single out.
    pub fn command(&self, nodes: usize, from: &Path, to: &Path) -> Option<CommandLine> {
        let word = OsStr::new;
        let argv = match self.scheduler {
            _ if nodes != self.nodes => return None,
            Scheduler::Slurm => {
                vec![self.path.as_ref(), word("--force"), word("--preserve"), from.as_ref(), to.as_ref()]
            }
            _ => {
                let places = [from.parent()?.as_ref(), from.file_name()?, to.parent()?.as_ref(), to.file_name()?];
                [&[word("sh"), word("-c"), word(FLUX_ARCHIVE), self.path.as_ref()][..], &places].concat()
            }
        };
        Some(CommandLine { argv: argv.into_iter().map(Into::into).collect(), env: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flux_creates_extracts_and_removes_an_archive() {
        // echo stands in for flux.
        let flux = Broadcaster { scheduler: Scheduler::Flux, path: "echo".into(), nodes: 2 };
        let (from, to) = (Path::new("/run dir/pack"), Path::new("/tmp/copy/new"));
        assert_eq!(flux.command(1, from, to), None);
        let argv = flux.command(2, from, to).unwrap().argv;
        let output = std::process::Command::new(&argv[0]).args(&argv[1..]).output().unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap().replace(|c: char| c.is_ascii_digit(), ""),
            "archive create --name=launchprobe- -C /run dir pack\n\
             exec -r all echo archive extract --waitcreate --name=launchprobe- -C /tmp/copy\n\
             exec -r all mv -- /tmp/copy/pack /tmp/copy/new\n\
             archive remove --name=launchprobe-\n"
        );
    }
}
