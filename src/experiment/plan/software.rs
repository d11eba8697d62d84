//! The software of one variant: its environment, its program and the launcher that suits it.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::built_in_program::BuiltInProgram;
use super::site::Site;
use super::variant;
use crate::binary::elf::check_program;
use crate::binary::mpi::Mpi;
use crate::binary::search::Loader;
use crate::binary::shebang::Shebang;
use crate::binary::{mpi, thread_storage};
use crate::config::settings::{Launch, Settings};
use crate::config::values::{Variant, Words};
use crate::host::deadline;
use crate::journal::plan::Software;
use crate::launch::{Choice, LaunchPurpose, Launcher, is_launcher, is_submitter, launching_line};
use crate::model::environment::Environment;
use crate::model::launcher::LauncherKind;
use crate::model::text::{OsText, shell_line, shell_word};
use crate::stage;

/// What a variant finds.
#[derive(Clone, Debug)]
pub struct SoftwareStack {
    /// The variant's name, which is empty for the unchanged environment.
    pub name: String,
    /// The variables with which its launcher starts.
    pub env: Environment,
    /// Its launcher.
    pub launcher: Launcher,
    /// Its MPI, where that is known.
    pub mpi: Option<Mpi>,
    /// The program's executable and arguments, less those that a cell gives the built-in program.
    pub argv: Vec<OsString>,
    /// The thread-local storage of the program's libraries, where those are known.
    pub(crate) tls_bytes: Option<u64>,
    /// Whether the ranks run a copy of the built-in program that names the library of `mpi`.
    pub(crate) needs_copy: bool,
    /// What the built-in program said of its MPI.
    library: Option<String>,
}

impl SoftwareStack {
    /// The stacks of a run. A single variant is compared with the unchanged environment.
    pub fn all(site: &Site, settings: &Settings) -> Result<Vec<Self>> {
        let variants = &settings.compare.variant;
        let unchanged = (variants.is_empty() || variants.len() == 1 && !settings.compare.only)
            .then(|| Self::find(site, settings, "", site.env.clone()));
        let changed = |variant: &Variant| {
            let env = variant::environment(site, variant, settings.launch.timeout)?;
            Self::find(site, settings, &variant.name, env).with_context(|| format!("in variant {}", variant.name))
        };
        unchanged.into_iter().chain(variants.iter().map(changed)).collect()
    }

    /// A stack for launches that run no program.
    pub fn without_program(site: &Site, launch: &Launch) -> Result<Self> {
        let launcher = Launcher::choose(&choice(launch), None, site.allocation.as_ref(), &site.env)?;
        Ok(Self {
            name: String::new(),
            env: site.env.clone(),
            launcher,
            mpi: None,
            argv: Vec::new(),
            tls_bytes: None,
            needs_copy: false,
            library: None,
        })
    }

    /// The built-in program, under a launcher that can start one rank of it on each node.
    pub(crate) fn for_broadcast(site: &Site, launch: &Launch, env: &Environment) -> Result<Self> {
        // The user's arguments may size or bind the job's own ranks.
        let launcher_args = launch.launcher_args.clone().filter(|_| site.allocation.is_none());
        let launch = match launch.launcher_kind() {
            Some(LauncherKind::Torchrun) => Launch::default(),
            _ => Launch { launcher_args, base_wrap: None, ..launch.clone() },
        };
        Self::find(site, &Settings { launch, ..Settings::default() }, "", env.clone())
    }

    /// A stack whose program, if it has one, is examined on the nodes and never run.
    pub(crate) fn unprobed(site: &Site, settings: &Settings) -> Result<Self> {
        let wraps = || settings.compare.wrap.iter().chain(&settings.launch.base_wrap);
        wraps().take(1).try_for_each(|wrap| check_wrap(wrap, &site.env, &site.cwd))?;
        let Some(name) = settings.program.argv.first() else { return Self::without_program(site, &settings.launch) };
        // The ranks will say why a file that is here cannot run, and whether an image holds it.
        let is_for_the_ranks = !is_launcher(name)
            && (wraps().next().is_some() || name.as_bytes().contains(&b'/') && name.path().is_file());
        let argv = users_program(settings, &site.env, &site.cwd)
            .or_else(|error| if is_for_the_ranks { Ok(Vec::new()) } else { Err(error) })?;
        let mpi = argv.first().and_then(|program| Mpi::of_program(Path::new(program), &site.env));
        let launcher = Launcher::choose(&choice(&settings.launch), mpi.as_ref(), site.allocation.as_ref(), &site.env)?;
        let (name, env) = (String::new(), site.env.clone());
        Ok(Self { name, env, launcher, mpi, argv, tls_bytes: None, needs_copy: false, library: None })
    }

    fn find(site: &Site, settings: &Settings, name: &str, env: Environment) -> Result<Self> {
        let choice = choice(&settings.launch);
        for wrap in settings.compare.wrap.iter().chain(&settings.launch.base_wrap) {
            check_wrap(wrap, &env, &site.cwd)?;
        }
        let (argv, mpi, needs_copy, library) = if settings.program.is_built_in() {
            ensure!(
                choice.kind != Some(LauncherKind::Torchrun),
                "torchrun cannot start the built-in program. Give your own, as in '--launcher torchrun -- python train.py'"
            );
            let probe = BuiltInProgram::find(site, settings.program.mpi_probe.as_deref(), &choice, &env)?;
            (vec![probe.path.into()], probe.mpi, probe.needs_copy, probe.library)
        } else {
            let argv = users_program(settings, &env, &site.cwd)?;
            // An mpi4py that happens to be installed says nothing of torchrun's workers.
            let program = argv.first().filter(|_| choice.kind != Some(LauncherKind::Torchrun));
            let mpi = program.and_then(|program| Mpi::of_program(Path::new(program), &env));
            (argv, mpi, false, None)
        };
        let launcher = Launcher::choose(&choice, mpi.as_ref(), site.allocation.as_ref(), &env).or_else(|error| {
            site.is_dry_run.then(|| Launcher::assumed(&choice, site.allocation.as_ref(), &env)).flatten().ok_or(error)
        })?;
        let mut stack = Self { name: name.to_owned(), env, launcher, mpi, argv, tls_bytes: None, needs_copy, library };
        if settings.launch.base_wrap.is_none() && !needs_copy {
            stack.size_tls(site, stack.argv.iter().take(1).map(PathBuf::from).collect());
        }
        Ok(stack)
    }

    /// Notes what the most demanding of the executables that make up the program needs.
    pub(crate) fn size_tls(&mut self, site: &Site, executables: BTreeSet<PathBuf>) {
        let (cwd, env) = (site.cwd.clone(), self.env.clone());
        let most = deadline::within(mpi::TIMEOUT, move || {
            let loader = Loader::new(&cwd, &env);
            executables.iter().filter_map(|path| thread_storage::of_libraries(path, &loader)).max()
        });
        self.tls_bytes = self.tls_bytes.max(most.flatten());
    }

    /// Chooses the launcher again, for an MPI that was not known at first.
    pub(crate) fn use_mpi(&mut self, site: &Site, launch: &Launch, mpi: Mpi) -> Result<()> {
        self.launcher = Launcher::choose(&choice(launch), Some(&mpi), site.allocation.as_ref(), &self.env)?;
        self.mpi = Some(mpi);
        Ok(())
    }

    /// What a plan stores of it.
    pub fn describe(&self) -> Software {
        let by_path = || self.mpi.as_ref().map(|mpi| format!("{} ({})", mpi.family, mpi.library.display()));
        Software {
            variant: self.name.clone(),
            program: self.argv.first().map(OsText::new).unwrap_or_default(),
            launcher: self.launcher.to_string(),
            launcher_kind: self.launcher.kind_in(LaunchPurpose::Trial),
            mpi: self.library.clone().or_else(by_path),
            mpi_family: self.mpi.as_ref().map(|mpi| mpi.family),
        }
    }
}

fn choice(launch: &Launch) -> Choice {
    Choice {
        kind: launch.launcher_kind(),
        path: launch.launcher_path.clone(),
        args: launch.launcher_args.clone().unwrap_or_default().words,
        template: launch.launcher_template.clone(),
    }
}

/// The user's command line, with its executable found as a shell would find it.
pub(crate) fn users_program(settings: &Settings, env: &Environment, cwd: &Path) -> Result<Vec<OsString>> {
    let mut argv = settings.program.words();
    let whole = shell_line(&argv);
    let program = argv.first_mut().context("no program was given")?;
    ensure!(
        !is_launcher(program),
        "'{whole}' starts with a launcher, and launchprobe starts the ranks itself. Give only the program after '--', \
         as in 'launchprobe run -n 4 -- ./app', and any other launcher options in --launcher-args"
    );
    ensure!(
        !is_submitter(program),
        "'{whole}' would submit a job from every rank of every trial. Put launchprobe in the job, in the place of its \
         launcher, as in 'launchprobe run -- ./app'"
    );
    match executable(program, env, cwd) {
        Ok(path) => *program = path.into(),
        // It may exist only in the image.
        Err(_) if settings.launch.base_wrap.is_some() => {}
        Err(error) => return Err(error.context(format!("cannot run the program {}", shell_word(&*program)))),
    }
    if settings.launch.base_wrap.is_none() {
        check_program(Path::new(program))?;
    }
    check_script(&argv, cwd)?;
    stage::check_options(&settings.staging)?;
    stage::anchor_arguments(&mut argv, settings, cwd);
    Ok(argv)
}

/// A job script would start a whole job from each rank, and what went wrong then would be taken for the user's fault.
fn check_script(argv: &[OsString], cwd: &Path) -> Result<()> {
    const LONGEST: u64 = 64 << 10;
    let is_shell = |word: &Path| ["sh", "bash", "zsh", "ksh", "csh", "tcsh"].iter().any(|shell| word.ends_with(shell));
    let through_shell = argv.first().is_some_and(|program| is_shell(program.as_ref()));
    let Some(script) = argv.get(usize::from(through_shell)) else { return Ok(()) };
    let (path, mut bytes) = (cwd.join(script), Vec::new());
    if !path.is_file() || File::open(path).and_then(|file| file.take(LONGEST).read_to_end(&mut bytes)).is_err() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&bytes);
    let is_shell_script = through_shell || Shebang::parse(&bytes).is_some_and(|line| line.runs(is_shell));
    let Some(line) = launching_line(&text).filter(|_| is_shell_script) else { return Ok(()) };
    bail!(
        "{} starts a launcher, in '{line}', and launchprobe starts the ranks itself. Put launchprobe in that script, in \
         the place of the launcher, as in 'launchprobe run -- ./app'",
        shell_word(script)
    )
}

fn check_wrap(wrap: &Words, env: &Environment, cwd: &Path) -> Result<()> {
    let command = wrap.words.first().context("a wrap is empty. Give a command, as in --wrap 'numactl -l'")?;
    executable(OsStr::new(command), env, cwd)
        .map(drop)
        .with_context(|| format!("cannot run {command}, of the wrap '{wrap}'"))
}

/// An absolute path. Links stay as they are, since a virtual environment's python is one.
fn executable(name: &OsStr, env: &Environment, cwd: &Path) -> Result<PathBuf> {
    if let Ok(path) = which::which_in(name, env.get_os("PATH"), cwd) {
        return Ok(std::path::absolute(path)?);
    }
    let here = cwd.join(name);
    match (name.as_bytes().contains(&b'/'), here.is_file()) {
        (_, false) if name.as_bytes().contains(&b'=') && !name.as_bytes().starts_with(b"/") => {
            bail!("it looks like a variable. Export it first, or compare with and without it by --try")
        }
        (false, true) => bail!("it is not on PATH. Write ./{} for the file in this directory", shell_word(name)),
        (false, false) => bail!("it is not on PATH. Give its path, or load its module"),
        (true, true) => bail!("it is not executable. Use chmod +x, or put its interpreter before it"),
        (true, false) if here.is_dir() => bail!("it is a directory. Give an executable file"),
        (true, false) => bail!("there is no such file. Check its path"),
    }
}
