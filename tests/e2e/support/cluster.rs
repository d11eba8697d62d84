//! The four-node test cluster of `env/cluster`, and the machine of `env/vm`.

use std::path::Path;

use super::{Finished, Sandbox, skip};

/// Either exits with this when it cannot start.
const CANNOT_START: i32 = 125;

impl Sandbox {
    /// Runs `lines` of bash as the user, in `/mnt/shared` on the head of a new cluster, after
    /// `root_lines` (see `env/cluster --help`). `$WORK` is the sandbox's working directory, which
    /// every node sees and which outlasts the cluster. `None` means that the test is skipped.
    pub fn on_cluster(&self, root_lines: &str, lines: &str) -> Option<Finished> {
        self.in_allocation("", root_lines, lines)
    }

    /// As [`Sandbox::on_cluster`], in the allocation that these options of `salloc` give.
    pub fn in_allocation(&self, options: &str, root_lines: &str, lines: &str) -> Option<Finished> {
        let mut command = self.command_as_caller(Path::new(env!("CARGO_MANIFEST_DIR")).join("env/cluster"));
        // The first start downloads packages.
        command.envs(std::env::vars_os().filter(|(name, _)| {
            let name = name.to_string_lossy().to_lowercase();
            name.ends_with("_proxy") || name == "launchprobe_cluster_cache"
        }));
        command.env("WORK", self.path("")).args(["--salloc", options, "--root", root_lines, "bash", "-c", lines]);
        let finished = Self::finish(command);
        if finished.code == Some(CANNOT_START) {
            skip(&finished.stderr);
            return None;
        }
        Some(finished)
    }

    /// Runs `lines` of bash as root in `env/vm`, in the working directory. `None` means that the test is skipped.
    pub fn in_vm(&self, lines: &str) -> Option<Finished> {
        let mut vm = std::process::Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("env/vm"));
        let finished = Finished::from(vm.arg(self.path("")).arg(lines).output().unwrap());
        if finished.code == Some(CANNOT_START) {
            skip(&finished.stderr);
            return None;
        }
        Some(finished)
    }
}
