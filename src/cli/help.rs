//! Puts the few options that most people need at the top of each command's help.

use clap::{Arg, Command};

/// For each command that has many options, the common ones in their order.
const COMMON: [(&str, &[&str]); 4] = [
    ("run", &["at", "nodes", "ranks", "try", "wrap", "pass-on", "max-launches", "details"]),
    ("firstrun", &["state", "nodes", "ranks", "try", "details"]),
    ("doctor", &["wrap", "nodes", "ranks", "at"]),
    ("stage", &["pack", "from", "to", "pass-on", "measure"]),
];

pub fn common_first(cli: Command) -> Command {
    COMMON.iter().fold(cli, |cli, (name, common)| {
        cli.mut_subcommand(name, |command| {
            command.mut_args(|arg: Arg| match common.iter().position(|long| arg.get_long() == Some(long)) {
                Some(place) => arg.help_heading(None).display_order(place),
                None if arg.get_help_heading().is_none() && !arg.is_positional() => arg.help_heading("This command"),
                None => arg,
            })
        })
    })
}
