//! `launchprobe stage`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use serde_json::json;

use super::exit::Exit;
use super::output;
use super::terminal::Terminal;
use crate::config::settings::{Launch, Program, Settings, Staging};
use crate::config::values::At;
use crate::experiment::halt::Halt;
use crate::experiment::stage::from_pack::from_pack;
use crate::experiment::stage::pack::make_pack;
use crate::experiment::stage::payoff::measure;
use crate::experiment::stage::stage_for;
use crate::journal::FORMAT;
use crate::journal::secrets::Secrets;
use crate::model::environment::Environment;
use crate::model::text::OsText;
use crate::report::sections::staging;

const EXAMPLES: &str = "\
Unless --from or --no-discover is given, the program is launched once, to learn which files it uses.

Examples:
  launchprobe stage --pack app.pack --pass-on 'step 1' -- python app.py
      Once: put what a start-up uses into one file
  srun $(launchprobe stage --from app.pack --to /tmp/$USER --format script) app.py
      In each job: unpack that file on every node, and start the copy
  launchprobe stage --to /global/common/software/me --whole --no-discover -- python app.py
      On a login node: copy whole installs, and run nothing";

/// Copy a program to where it starts faster, or pack it for later jobs
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Where to make the copy. If each node of the allocation has its own DIR, each gets one. With via=, it will run from that other path to the same directory
    #[arg(long, value_name = "DIR[,via=DIR][,local]", required_unless_present = "pack")]
    to: Option<At>,
    /// Write what a start-up uses to one compressed file, for --from
    #[arg(long, value_name = "FILE", conflicts_with_all = ["to", "from", "measure"])]
    pack: Option<PathBuf>,
    /// Make the copy from a pack, without a launch of the program
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ship", "exclude", "whole", "no_discover"])]
    from: Option<PathBuf>,
    /// Then launch PROGRAM twice, in place and from the copy, and say whether the copy pays
    #[arg(long, requires = "program")]
    measure: bool,
    /// Let your group read the copy or the pack
    #[arg(long)]
    group: bool,
    /// What goes to standard output
    #[arg(long, default_value = "text")]
    format: Format,
    /// Answer yes to every question
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    staging: Staging,
    #[command(flatten)]
    program: Program,
    #[command(flatten)]
    launch: Launch,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// Only the path of the script that starts the copy. The text goes to standard error
    Script,
}

pub fn execute(args: Args) -> Result<Exit> {
    match stage(args) {
        Err(error) if error.downcast_ref() == Some(&Halt::Interrupted) => Ok(Exit::Interrupted),
        staged => staged.map(|()| Exit::Clean),
    }
}

fn stage(args: Args) -> Result<()> {
    let Args { to, pack, from, measure: measures, group, format, yes, staging, program, launch } = args;
    let settings = Settings { staging, program, launch, ..Settings::default() };
    let argv = Secrets::of([&Environment::current()], &settings).mask_all(settings.program.argv.clone())?;
    let (user, given) = (Terminal::new(yes).logging_progress(), argv.get(1..).unwrap_or_default());
    let Some(to) = to else {
        ensure!(format != Format::Script, "a pack has no script until it is unpacked. Leave out --format script");
        let packed = make_pack(group, settings, &pack.unwrap_or_default(), &user)?;
        drop(user);
        return print(format, &packed, &staging::packed(&packed, given), None);
    };
    let (mut kept, packed_arguments) = match &from {
        Some(file) => from_pack(group, &settings.launch, file, &to, &user)?,
        None => (stage_for(group, settings.clone(), &to, &user)?, Vec::new()),
    };
    if measures {
        measure(&mut kept, settings, &user);
    }
    drop(user);
    let is_known = from.is_none() || !argv.is_empty();
    let text = staging::kept(&kept, is_known.then_some(&argv), if is_known { given } else { &packed_arguments });
    print(format, &kept, &text, Some(&kept.script))
}

fn print(format: Format, result: &impl Serialize, text: &str, script: Option<&OsText>) -> Result<()> {
    match (format, script) {
        (Format::Json, _) => {
            let mut report = json!(result);
            report["format"] = FORMAT.into();
            output::print_json(&report)
        }
        (Format::Script, Some(script)) => {
            let _ = write!(std::io::stderr(), "{text}");
            Ok(std::io::stdout().write_all(&[script.as_encoded_bytes(), b"\n"].concat())?)
        }
        _ => output::print(text),
    }
}
