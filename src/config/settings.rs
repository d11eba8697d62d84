//! What the user asked for. One definition serves the flags, plan files and the journal, so each
//! field's stored name is its flag's.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use super::values::{Assignments, At, Size, Span, Variant, Words};
use crate::model::launcher::LauncherKind;
use crate::model::text::OsText;

/// The most ranks in one launch.
pub const MAX_RANKS: u32 = 2_000_000;
/// The most ranks of a trial that are stored one by one.
pub const MAX_LISTED_RANKS: u32 = 512;
/// The most rounds in one run.
const MAX_ROUNDS: u32 = 100_000;

/// Everything that decides what a run does.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// What is varied.
    #[command(flatten)]
    #[serde(flatten)]
    pub compare: Compare,
    /// How ranks are started.
    #[command(flatten)]
    #[serde(flatten)]
    pub launch: Launch,
    /// What they run.
    #[command(flatten)]
    #[serde(flatten)]
    pub program: Program,
    /// What is copied.
    #[command(flatten)]
    #[serde(flatten)]
    pub staging: Staging,
    /// How long it goes on.
    #[command(flatten)]
    #[serde(flatten)]
    pub rounds: Rounds,
}

/// The levels of the factors, but for the size.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "What to compare", about = None, long_about = None)]
#[serde(default, rename_all = "kebab-case")]
pub struct Compare {
    /// A location to stage the program on: [NAME=]DIR[,via=DIR][,local][,existing]. Repeatable
    #[arg(long, value_name = "LOCATION")]
    pub at: Vec<At>,
    /// Do not also run the program where it is installed
    #[arg(long)]
    pub no_in_place: bool,
    /// Run only the levels that are named, and nothing unchanged beside them
    #[arg(long)]
    pub only: bool,
    /// The state of the nodes' caches [default: cold; cold,warm when nothing else is compared]
    #[arg(long, value_delimiter = ',')]
    pub cache: Vec<Cache>,
    /// Also try with these variables set. Repeatable
    #[arg(long = "try", value_name = "'K=V K=V'")]
    #[serde(rename = "try")]
    pub env: Vec<Assignments>,
    /// Also try with this command before each rank's program. Repeatable
    #[arg(long, value_name = "'CMD ARGS'")]
    pub wrap: Vec<Words>,
    /// A software stack, set up by shell lines such as 'module load openmpi/5'. Repeatable
    #[arg(long, value_name = "NAME='LINES'")]
    pub variant: Vec<Variant>,
    /// The built-in program's traffic: gather (default), collectives, threads, rma, windows, fork, none or all.
    /// Each takes settings, as in threads:threads=1,threads:threads=4:sizes=1KiB+64KiB:iterations=50
    #[arg(long, value_name = "NAME[,NAME...]")]
    pub workload: Vec<String>,
}

/// A level of `cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Cache {
    /// The program's pages are evicted before each trial
    Cold,
    /// They have been read before
    Warm,
    /// Each trial gets a new copy, so that names and attributes are cold too
    Fresh,
}

/// The size of the launches, and how they are started.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Launching", about = None, long_about = None)]
#[serde(default, rename_all = "kebab-case")]
pub struct Launch {
    /// Ranks [default: the allocation's tasks; outside one, 4]
    #[arg(short = 'n', long, value_name = "N[,N...]", value_delimiter = ',', value_parser = count())]
    pub ranks: Vec<u32>,
    /// Nodes, at a fixed number of ranks a node
    #[arg(short = 'N', long, value_name = "N[,N...]", value_delimiter = ',', value_parser = count(), conflicts_with = "ranks")]
    pub nodes: Vec<u32>,
    /// Ranks on each node [default: as the allocation has them]
    #[arg(long, value_name = "K", value_parser = count())]
    pub ranks_per_node: Option<u32>,
    /// What starts the ranks [default: auto, the one that matches the program's MPI]
    #[arg(long, value_name = "KIND", value_parser = PossibleValuesParser::new(LAUNCHERS))]
    pub launcher: Option<String>,
    /// The launcher's executable
    #[arg(long, value_name = "FILE")]
    pub launcher_path: Option<PathBuf>,
    /// More arguments for the launcher in trials, such as '-c2 --gpus-per-task 1'
    #[arg(long, value_name = "'ARGS'", allow_hyphen_values = true)]
    pub launcher_args: Option<Words>,
    /// The command line of any other launcher, such as 'aprun -b -n {ranks} -N {ranks_per_node}'
    #[arg(long, value_name = "'LINE'", conflicts_with_all = ["launcher", "launcher_path"])]
    pub launcher_template: Option<String>,
    /// The site's command that gets the nodes, to print on a login node, such as 'salloc -N {nodes} -C gpu -A m0000'
    #[arg(long, value_name = "'LINE'")]
    pub allocate_with: Option<String>,
    /// A command before the program in every launch, for a program that exists only in an image
    #[arg(long, value_name = "'CMD ARGS'")]
    pub base_wrap: Option<Words>,
    /// One launch's deadline, such as 90s [default: generous, from the first launch's time]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
}

const LAUNCHERS: [&str; 8] = ["auto", "openmpi", "hydra", "srun", "pals", "flux", "torchrun", "local"];

fn count() -> impl TypedValueParser<Value = u32> {
    value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

impl Launch {
    /// The launcher that was asked for by name.
    pub fn launcher_kind(&self) -> Option<LauncherKind> {
        serde_json::from_value(self.launcher.as_deref()?.into()).ok()
    }
}

/// The program, and how a trial of it is set up and judged.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "The program", about = None, long_about = None)]
#[serde(default, rename_all = "kebab-case")]
pub struct Program {
    /// Pass a trial, and end it, once its output matches
    #[arg(long, value_name = "REGEX")]
    pub pass_on: Option<String>,
    /// Fail a trial, and end it, once its output matches
    #[arg(long, value_name = "REGEX")]
    pub fail_on: Option<String>,
    /// Input, replayed for each trial [default: none]
    #[arg(long, value_name = "FILE")]
    pub stdin: Option<PathBuf>,
    /// A shell command to run before each trial, in its working directory
    #[arg(long, value_name = "CMD")]
    pub before: Option<String>,
    /// Where the program runs; 'fresh' is a new, empty directory for each trial [default: here]
    #[arg(long, value_name = "DIR|fresh")]
    pub workdir: Option<PathBuf>,
    /// Also keep the old content of this file or tree, should the program change it. Repeatable
    #[arg(long, value_name = "PATH")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protect: Vec<PathBuf>,
    /// How much old content to keep at most [default: 1GB]
    #[arg(long, value_name = "SIZE")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save_limit: Option<Size>,
    /// Do not trace loading and MPI_Init
    #[arg(long)]
    pub no_trace: bool,
    /// How many ranks list every library, search directory and import; the others send their slowest [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_LISTED_RANKS)))]
    pub detail_ranks: Option<u32>,
    /// The built-in program's library storm: none, small (default), pynamic or LIBSxFUNCTIONS, with any of
    /// ,size=BYTES ,depth=N ,binding=lazy|now ,utilities=N ,names=N ,files=N
    #[arg(long)]
    pub storm: Option<String>,
    /// The build of the built-in program to use: a file, or the NAME of a launchprobe-mpi-NAME
    #[arg(long, value_name = "FILE")]
    pub mpi_probe: Option<PathBuf>,
    /// Your program and its arguments, without the launcher [default: the built-in program]
    #[arg(last = true, id = "program", value_name = "PROGRAM", help_heading = None, value_parser = OsStringValueParser::new().map(OsText))]
    #[serde(rename = "program")]
    pub argv: Vec<OsText>,
}

impl Program {
    /// Whether the built-in program runs.
    pub fn is_built_in(&self) -> bool {
        self.argv.is_empty()
    }

    /// Whether each trial gets a working directory of its own.
    pub fn has_fresh_workdir(&self) -> bool {
        self.workdir.as_ref().is_some_and(|dir| dir.as_os_str() == "fresh")
    }

    /// The user's command line.
    pub fn words(&self) -> Vec<OsString> {
        self.argv.iter().map(|word| word.0.clone()).collect()
    }
}

/// What a copy holds beside what the program is seen to use.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Staging", about = None, long_about = None)]
#[serde(default, rename_all = "kebab-case")]
pub struct Staging {
    /// A file or tree that moves too; arguments that name it are rewritten. Repeatable
    #[arg(long, value_name = "PATH")]
    pub ship: Vec<PathBuf>,
    /// Leave files that match where they are. Repeatable
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Copy whole install prefixes, not only what a start-up uses
    #[arg(long)]
    pub whole: bool,
    /// Do not launch the program to learn what it uses
    #[arg(long)]
    pub no_discover: bool,
}

/// How long a run goes on.
#[derive(Args, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Rounds", about = None, long_about = None)]
#[serde(default, rename_all = "kebab-case")]
pub struct Rounds {
    /// Exactly this many rounds [default: 5, and up to 30 while failures are unexplained]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_ROUNDS)))]
    pub trials: Option<u32>,
    /// The whole run's deadline, such as 50m [default: the allocation's end]
    #[arg(long, value_name = "TIME")]
    pub budget: Option<Span>,
    /// Launch the program at most this often, discovery and controls included. 1 makes one traced trial
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_launches: Option<u32>,
    /// Decides the order of each round [default: random]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=i64::MAX as u64))]
    pub seed: Option<u64>,
    /// Keep the staged copies
    #[arg(long)]
    pub keep: bool,
}

impl Rounds {
    /// The fewest and the most rounds to run.
    pub fn bounds(&self) -> (u32, u32) {
        self.trials.map_or((5, 30), |exactly| (exactly, exactly))
    }
}
