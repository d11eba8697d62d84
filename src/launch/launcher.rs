//! A chosen launcher, and the command lines that it takes.

use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};

use super::asked;
use super::choice::{self, Choice};
use super::launchers::slurm_gpus::Inherited;
use super::launchers::srun::Plugins;
use super::launchers::torchrun::{self, Torchrun};
use super::launchers::{describe, openmpi, template};
use super::line::{CommandLine, HostFiles, LaunchPurpose, LineRequest};
use super::schedulers::allocation::{Allocation, Scheduler};
use super::schedulers::broadcast::Broadcaster;
use super::schedulers::refusal;
use super::search::{self, FoundLauncher};
use crate::binary::mpi::Mpi;
use crate::host::ask::{ask, find};
use crate::model::binding::AskedBinding;
use crate::model::environment::Environment;
use crate::model::launcher::{LauncherKind, MpiFamily};
use crate::model::shape::Shape;
use crate::model::text::{printable, shell_word};

/// A launcher, with what it needs to know of the site.
#[derive(Clone, Debug)]
pub struct Launcher {
    found: FoundLauncher,
    /// The word that starts it.
    program: OsString,
    args: Vec<String>,
    /// A template's words after the first.
    template: Vec<String>,
    /// srun's `--mpi`, or PALS's `--pmi`.
    plugin: Option<&'static str>,
    /// For Open MPI's `-x`.
    exported: Vec<String>,
    inherited: Inherited,
    asked_binding: AskedBinding,
    slots: Option<u32>,
    help: String,
    in_slurm: bool,
    needs_cwd: bool,
    broadcaster: Option<Broadcaster>,
    files: HostFiles,
    /// What this launcher starts on each node in a trial, in the place of the ranks.
    torchrun: Option<Torchrun>,
}

impl Launcher {
    /// The launcher that the user chose, or else the one that suits `mpi` and `allocation`.
    pub fn choose(
        choice: &Choice,
        mpi: Option<&Mpi>,
        allocation: Option<&Allocation>,
        env: &Environment,
    ) -> Result<Self> {
        if choice.kind == Some(LauncherKind::Torchrun)
            || choice.path.as_ref().is_some_and(|it| it.ends_with(torchrun::NAME))
        {
            return Self::under_torchrun(choice, allocation, env);
        }
        if let Some(text) = &choice.template {
            let mut words = template::parse(text)?;
            let name = words.remove(0);
            let path = find(choice.path.as_deref().unwrap_or(name.as_ref()), env)
                .with_context(|| format!("the launcher template starts with {name:?}, which is not an executable"))?;
            let found = FoundLauncher { kind: LauncherKind::Template, path, version: None };
            return Ok(Self { template: words, ..Self::new(found, choice, allocation, env) });
        }
        let named = choice::named(choice, mpi, env)?;
        let srun = match &named {
            Some(found) => (found.kind == LauncherKind::Srun).then(|| found.path.clone()),
            None => find("srun", env),
        };
        let srun = srun.filter(|_| allocation.is_some_and(|job| job.scheduler == Scheduler::Slurm));
        let plugins = srun.as_ref().map(|srun| Plugins::ask(srun, env)).unwrap_or_default();
        let found = named.map_or_else(|| choice::detected(mpi, allocation, &plugins, env), Ok)?;
        let mut launcher = Self::new(found, choice, allocation, env);
        if let Some(srun) = srun.filter(|_| launcher.kind() == LauncherKind::Srun) {
            launcher.found.version = ask(srun, &["--version"], env).and_then(|answer| search::version(&answer));
            let mpi = mpi.cloned().or_else(|| choice::likely_mpi(env));
            launcher.plugin = mpi.and_then(|mpi| plugins.instead_of_default(&mpi));
        } else if launcher.kind() == LauncherKind::Pals {
            launcher.help = ask(&launcher.found.path, &["--help"], env).unwrap_or_default();
            launcher.plugin = mpi.filter(|mpi| mpi.family == MpiFamily::Intel && mpi.links_pmix).map(|_| "pmix");
        }
        Ok(launcher)
    }

    fn under_torchrun(choice: &Choice, allocation: Option<&Allocation>, env: &Environment) -> Result<Self> {
        let path = find(choice.path.as_deref().unwrap_or(torchrun::NAME.as_ref()), env)
            .context("torchrun was not found; activate PyTorch's environment, or give --launcher-path")?;
        let sites = Choice { kind: allocation.is_none().then_some(LauncherKind::Local), ..Choice::default() };
        let launcher = Self::choose(&sites, None, allocation, env)?;
        Ok(Self { plugin: None, torchrun: Some(Torchrun { path, args: choice.args.clone() }), ..launcher })
    }

    /// For a dry run: the launcher that was named, as if this machine had it.
    pub fn assumed(choice: &Choice, allocation: Option<&Allocation>, env: &Environment) -> Option<Self> {
        let (kind, path, template) = match &choice.template {
            Some(text) => {
                let mut words = template::parse(text).ok()?;
                (LauncherKind::Template, words.remove(0).into(), words)
            }
            None => {
                let usual = || search::names(choice.kind)[0].into();
                (choice.kind?, choice.path.clone().unwrap_or_else(usual), Vec::new())
            }
        };
        Some(Self { template, ..Self::new(FoundLauncher { kind, path, version: None }, choice, allocation, env) })
    }

    fn new(found: FoundLauncher, choice: &Choice, allocation: Option<&Allocation>, env: &Environment) -> Self {
        let job = allocation.filter(|_| found.kind != LauncherKind::Local);
        let slurm = job.filter(|job| job.scheduler == Scheduler::Slurm);
        // Called by its path, Open MPI's mpirun puts its own libraries before the user's.
        let is_by_name = choice.path.as_ref().is_none_or(|path| path.components().count() == 1);
        let name = found.path.file_name().filter(|_| found.kind == LauncherKind::OpenMpi && is_by_name);
        let name = name.filter(|name| find(name, env).as_ref() == Some(&found.path));
        Self {
            program: name.unwrap_or(found.path.as_os_str()).to_owned(),
            args: choice.args.clone(),
            template: Vec::new(),
            plugin: None,
            // Under Slurm, mpirun starts its daemons with srun, which passes everything on.
            exported: if slurm.is_some() { Vec::new() } else { openmpi::exported(env) },
            inherited: Inherited::new(env, &choice.args, slurm.map_or(0, |job| job.hosts.len() as u32)),
            asked_binding: asked::binding(found.kind, &choice.args, env),
            slots: (found.kind == LauncherKind::OpenMpi)
                .then(|| openmpi::slots(found.version.as_deref(), job, env))
                .flatten(),
            help: String::new(),
            in_slurm: slurm.is_some(),
            needs_cwd: choice.template.is_some() || choice.args.iter().any(|arg| names_file_here(arg)),
            broadcaster: job.and_then(|job| Broadcaster::of(job, env)),
            files: HostFiles::default(),
            torchrun: None,
            found,
        }
    }

    pub fn kind(&self) -> LauncherKind {
        self.found.kind
    }

    /// The launcher whose variables number the processes of a launch.
    pub(crate) fn kind_in(&self, step: LaunchPurpose) -> LauncherKind {
        if self.torchrun.is_some() && step == LaunchPurpose::Trial { LauncherKind::Torchrun } else { self.kind() }
    }

    pub(crate) fn asked_binding(&self) -> AskedBinding {
        self.asked_binding
    }

    pub(crate) fn file(&self) -> &Path {
        &self.found.path
    }

    /// Whether its arguments may name a file in the working directory.
    pub fn needs_cwd(&self) -> bool {
        self.needs_cwd
    }

    /// The command that starts `argv` as every rank of `shape`.
    pub fn command(&self, shape: &Shape, step: LaunchPurpose, argv: &[OsString]) -> CommandLine {
        self.command_at(shape, step, argv, 0)
    }

    /// As [`Launcher::command`]. Several torchruns meet at `port` of the first node, and one picks its own for 0.
    pub(crate) fn command_at(&self, shape: &Shape, step: LaunchPurpose, argv: &[OsString], port: u16) -> CommandLine {
        match self.torchrun.as_ref().filter(|_| step == LaunchPurpose::Trial) {
            Some(torchrun) => {
                let nodes = Shape { ranks: shape.nodes(), per_node: 1, hosts: shape.hosts.clone() };
                self.own_command(&nodes, step, &torchrun.command(shape, port, argv))
            }
            None => self.own_command(shape, step, argv),
        }
    }

    fn own_command(&self, shape: &Shape, step: LaunchPurpose, argv: &[OsString]) -> CommandLine {
        let Self { args, files, template, exported, inherited, help, .. } = self;
        let (plugin, slots) = (self.plugin, self.slots);
        let request =
            LineRequest { shape, step, argv, args, files, template, exported, plugin, inherited, slots, help };
        let mut line = CommandLine::default();
        if let unset @ [_, ..] = inherited.to_unset(step) {
            line.argv.push("env".into());
            line.argv.extend(unset.iter().flat_map(|name| ["-u", name]).map(Into::into));
        }
        if step == LaunchPurpose::Helper && self.kind() == LauncherKind::Flux {
            // A helper must see the filesystems themselves.
            line.env.push(("SPINDLE_FLUXOPT".into(), "disable".into()));
        }
        if self.in_slurm && !request.has(&["--exclusive"]) {
            // Or a step would wait for the shell that launchprobe runs in, or for a stuck step.
            // Unlike --overlap, the variable is harmless before Slurm 20.11, and reaches mpirun's srun.
            line.env.push(("SLURM_OVERLAP".into(), "1".into()));
        }
        if self.kind() == LauncherKind::OpenMpi && nix::unistd::geteuid().is_root() {
            line.env.extend(["", "_CONFIRM"].map(|end| (format!("OMPI_ALLOW_RUN_AS_ROOT{end}"), "1".into())));
        }
        line.argv.push(self.program.clone());
        line.argv.extend((describe(self.kind()).arguments)(&request));
        line
    }

    /// The command that copies the file `from` to `to` on every node of `shape`, where there is one.
    pub fn broadcast(&self, shape: &Shape, from: &Path, to: &Path) -> Option<CommandLine> {
        self.broadcaster.as_ref()?.command(shape.hosts.len(), from, to)
    }

    /// The line in which the scheduler refused the step, from a launch in which no rank started.
    pub fn refusal(&self, output: &str) -> Option<String> {
        refusal::refusal(output)
    }
}

fn names_file_here(arg: &str) -> bool {
    arg.split('=').map(Path::new).any(|path| path.is_relative() && path.exists())
}

impl fmt::Display for Launcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(torchrun) = &self.torchrun {
            write!(f, "torchrun ({})", printable(&torchrun.path.to_string_lossy()))?;
            if self.kind() == LauncherKind::Local {
                return Ok(());
            }
            write!(f, " under ")?;
        }
        write!(f, "{}", self.kind())?;
        if let Some(version) = &self.found.version {
            write!(f, " {}", printable(version))?;
        }
        if let Some(plugin) = self.plugin {
            write!(f, " with --{}={plugin}", if self.kind() == LauncherKind::Pals { "pmi" } else { "mpi" })?;
        }
        write!(f, " ({})", printable(&self.found.path.to_string_lossy()))
    }
}

/// How to give every rank `settings` under a launcher, to paste before the program.
pub fn env_line(launcher: LauncherKind, settings: &[(String, String)]) -> String {
    let (line, one) = describe(launcher).env_syntax;
    let spelled =
        settings.iter().map(|(name, value)| one.replace("{name}", name).replace("{value}", &shell_word(value)));
    line.replace("{}", &spelled.collect::<Vec<_>>().join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(kind: LauncherKind, args: &str, hosts: Vec<String>) -> [String; 2] {
        let choice = Choice { args: shell_words::split(args).unwrap(), ..Choice::default() };
        let env = [("A", "1"), ("HOSTNAME", "login")].into_iter().collect();
        let mut launcher = Launcher::new(FoundLauncher { kind, path: "L".into(), version: None }, &choice, None, &env);
        launcher.template = template::parse("L -n {ranks} -N{ranks_per_node} -L {hosts}").unwrap().split_off(1);
        let nodes = hosts.len() as u32;
        [(LaunchPurpose::Trial, 4), (LaunchPurpose::Helper, 1)].map(|(step, per_node)| {
            let shape = Shape { ranks: nodes * per_node, per_node, hosts: hosts.clone() };
            crate::model::text::shell_line(launcher.command(&shape, step, &["app".into()]).argv)
        })
    }

    #[test]
    fn trials_keep_the_users_arguments_and_helpers_ask_for_no_gpu() {
        let cases = [
            (LauncherKind::Srun, "-c2 --gpus-per-task 1 -G4 --gres=gpu:1 --label"),
            (LauncherKind::OpenMpi, "--bind-to core --mca btl tcp"),
            (LauncherKind::Hydra, "-gpus-per-proc 1 -l"),
            (LauncherKind::Pals, "--depth=8 --cpu-bind depth"),
            (LauncherKind::Flux, "-g1 -c 2"),
            (LauncherKind::Template, "-g 1"),
        ];
        let all = cases.map(|(kind, args)| lines(kind, args, vec!["n1".into(), "n2".into()]).join("\n"));
        assert_eq!(all.join("\n"), "\
L --nodes=2 --ntasks=8 --ntasks-per-node=4 '--nodelist=n[1-2]' --export=ALL --kill-on-bad-exit=1 -c2 --gpus-per-task 1 --gres=gpu:1 --label app
L --nodes=2 --ntasks=2 --ntasks-per-node=1 '--nodelist=n[1-2]' --export=ALL --kill-on-bad-exit=0 --wait=0 --gres=none --mpi=none --cpu-bind=none -c2 --label app
L -n 8 --oversubscribe --map-by ppr:4:node --host n1:4,n2:4 -x A --bind-to core --mca btl tcp app
L -n 2 --oversubscribe --map-by ppr:1:node --host n1:1,n2:1 --bind-to none -x A --mca btl tcp app
L -ppn 4 -hosts n1,n2 -gpus-per-proc 1 -l -n 8 app
L -ppn 1 -hosts n1,n2 -l -n 2 app
L -n 8 --no-transfer --ppn 4 --hosts n1,n2 --depth=8 --cpu-bind depth app
L -n 2 --no-transfer --ppn 1 --hosts n1,n2 --cpu-bind none app
L run --verbose --nodes=2 --ntasks=8 --exclusive '--requires=host:n[1-2]' -o exit-timeout=none -g1 -c 2 app
L run --verbose --nodes=2 --tasks-per-node=1 '--requires=host:n[1-2]' -o exit-timeout=none app
L -n 8 -N4 -L n1,n2 -g 1 app
L -n 2 -N1 -L n1,n2 app");
    }

    #[test]
    fn nine_thousand_hosts_fit_a_command_line() {
        let hosts: Vec<_> = (0..9000).map(|n| format!("x{n:04}.hsn.cm.example.org")).collect();
        for kind in [LauncherKind::Srun, LauncherKind::OpenMpi, LauncherKind::Hydra, LauncherKind::Pals] {
            assert!(lines(kind, "", hosts.clone()).iter().all(|line| line.len() < 400), "{kind}");
        }
    }
}
