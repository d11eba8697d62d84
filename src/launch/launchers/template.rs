//! Any other launcher, from a command line with placeholders.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

use super::{Description, Ending, PMIX, RankVariables, flux, hydra, local, openmpi, pals, srun};
use crate::launch::line::{LaunchPurpose, LineRequest};
use crate::model::launcher::LauncherKind;

const JSRUN: RankVariables = ["JSM_NAMESPACE_RANK", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"];
const ALPS: RankVariables = ["ALPS_APP_PE", "", ""];

pub(crate) const LAUNCHER: Description = Description {
    kind: LauncherKind::Template,
    label: "template",
    names: &[],
    version_signs: &[],
    families: &[],
    scheduler: None,
    // Slurm's are last: a batch shell has them too, and so has every daemon that srun started.
    rank_variables: &[
        local::RANKS,
        openmpi::RANKS,
        JSRUN,
        flux::RANKS,
        pals::RANKS,
        hydra::RANKS,
        hydra::RANKS_BY_PORT,
        ALPS,
        PMIX,
        srun::RANKS,
    ],
    size_and_parents: ("", &[]),
    arguments,
    env_syntax: ("env {}", "{name}={value}"),
    // jsrun's.
    refusals: &[("ERROR: Not enough resources available to schedule job", "")],
    node_refusals: &[],
    queues_silently: true,
    ending: Ending::Signal,
};

const COMMAND: &str = "{command}";
const ARGS: &str = "{args}";
const VALUES: [&str; 5] = ["{ranks}", "{nodes}", "{ranks_per_node}", "{hosts}", "{hostfile}"];

/// Splits and checks a template. Its first word is the launcher.
pub(crate) fn parse(template: &str) -> Result<Vec<String>> {
    let mut words =
        shell_words::split(template).with_context(|| format!("cannot read the launcher template {template:?}"))?;
    for word in words.iter().filter(|word| *word != COMMAND && *word != ARGS) {
        let rest = VALUES.iter().fold(word.clone(), |rest, name| rest.replace(name, ""));
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_lowercase() || b"_-".contains(&byte));
        let braced = rest.match_indices('{').filter(|(at, _)| !rest[..*at].ends_with('$'));
        if let Some((name, _)) = braced.filter_map(|(at, _)| rest[at + 1..].split_once('}')).find(|(n, _)| is_name(n)) {
            bail!(
                "the launcher template cannot use {{{name}}} there; it takes {}, and as whole words {ARGS} and {COMMAND}",
                VALUES.join(", ")
            );
        }
    }
    ensure!(
        words.iter().skip(1).any(|word| word.contains("{ranks}") || word.contains("{ranks_per_node}")),
        "the launcher template does not say how many ranks to start; write it as in 'aprun -b -n {{ranks}} -N {{ranks_per_node}}'"
    );
    if !words.iter().any(|word| word == COMMAND) {
        words.push(COMMAND.into());
    }
    if !words.iter().any(|word| word == ARGS) {
        words.insert(words.iter().position(|word| word == COMMAND).unwrap_or_default(), ARGS.into());
    }
    Ok(words)
}

/// Fills in the words that follow the launcher.
fn arguments(request: &LineRequest) -> Vec<OsString> {
    let shape = request.shape;
    let hosts = if shape.hosts.is_empty() { &["localhost".to_owned()][..] } else { &shape.hosts };
    let value = |name: &str| match name {
        "{ranks}" => shape.ranks.to_string(),
        "{nodes}" => shape.nodes().to_string(),
        "{ranks_per_node}" => shape.per_node.to_string(),
        "{hosts}" => hosts.join(","),
        _ => request.files.holding(hosts).unwrap_or_default(),
    };
    let substitute =
        |word: String, name: &&str| if word.contains(name) { word.replace(name, &value(name)) } else { word };
    let filled = request.template.iter().flat_map(|word| match word.as_str() {
        COMMAND => request.argv.to_vec(),
        // Which of them ask for GPUs is unknown, so a helper gets none.
        ARGS if request.step == LaunchPurpose::Helper => Vec::new(),
        ARGS => request.args.iter().map(Into::into).collect(),
        _ => vec![VALUES.iter().fold(word.clone(), substitute).into()],
    });
    filled.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn refuses_what_it_cannot_fill() {
        for template in ["", "aprun", "aprun -n {rank}", "aprun -n {ranks} 'x", "run {ranks} --exec={command}"] {
            assert!(parse(template).is_err(), "{template}");
        }
        assert!(parse("sh -c 'run ${x}' {ranks}").is_ok());
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn no_text_panics(text in "(\\{ranks\\}|\\{command\\}|[{}$é' a]){0,12}") {
            let _ = parse(&text);
        }
    }
}
