//! `launchprobe completions` and `launchprobe manual`: the command line, for shells and for `man`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::exit::Exit;
use super::output;
use crate::model::text::shell_word;

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(launchprobe completions bash)
  launchprobe completions zsh > ~/.zfunc/_launchprobe
  launchprobe completions fish > ~/.config/fish/completions/launchprobe.fish";

const MANUAL_EXAMPLES: &str = "\
Examples:
  launchprobe manual --to ~/.local/share/man/man1
  man launchprobe-run";

#[derive(clap::Args)]
#[command(after_help = COMPLETIONS_EXAMPLES)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

#[derive(clap::Args)]
#[command(after_help = MANUAL_EXAMPLES)]
pub struct Manual {
    /// The directory for the pages, such as PREFIX/share/man/man1
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

/// `cli` without the commands that only launchprobe itself runs.
fn public(cli: &Command) -> Command {
    Command::new(env!("CARGO_PKG_NAME"))
        .version(env!("CARGO_PKG_VERSION"))
        .about(cli.get_about().cloned().unwrap_or_default())
        .after_help(cli.get_after_help().cloned().unwrap_or_default())
        .subcommand_required(true)
        .disable_help_subcommand(true)
        .subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}

pub fn completions(args: Completions, cli: &Command) -> Result<Exit> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut public(cli), env!("CARGO_PKG_NAME"), &mut script);
    output::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Clean)
}

pub fn manual(args: Manual, cli: &Command) -> Result<Exit> {
    let mut cli = public(cli);
    cli.build();
    for command in [&cli].into_iter().chain(cli.get_subcommands()) {
        let man = Man::new(command.clone().after_help(None::<&str>)).source(concat!(
            env!("CARGO_PKG_NAME"),
            " ",
            env!("CARGO_PKG_VERSION")
        ));
        let mut page = Vec::new();
        man.render_title(&mut page)?;
        man.render_name_section(&mut page)?;
        // The generator's own synopsis lists every option, and none of their values.
        let usage = command.clone().render_usage().to_string();
        Roff::new()
            .control("SH", ["SYNOPSIS"])
            .text([roman(usage.trim_start_matches("Usage: "))])
            .to_writer(&mut page)?;
        man.render_options_section(&mut page)?;
        if command.has_subcommands() {
            man.render_subcommands_section(&mut page)?;
        }
        examples(command).to_writer(&mut page)?;
        let file = args.to.join(man.get_filename());
        fs::create_dir_all(&args.to)
            .and_then(|()| fs::write(&file, page))
            .map_err(|error| anyhow::anyhow!("{error}. Name a directory that you can write with --to"))
            .with_context(|| format!("cannot write {}", file.display()))?;
        output::print(&format!("{}\n", shell_word(&file)))?;
    }
    Ok(Exit::Clean)
}

/// What follows the options in `--help`, unfilled, so that each command keeps its own line.
fn examples(command: &Command) -> Roff {
    let text = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    let mut roff = Roff::new();
    if text.is_empty() {
        return roff;
    }
    roff.control("SH", ["EXAMPLES"]).control("nf", []);
    for line in text.lines().filter(|line| *line != "Examples:") {
        roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
    }
    roff.control("fi", []);
    roff
}
