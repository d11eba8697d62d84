//! What `stage` says of a pack or a copy.

use std::ffi::OsStr;

use bytesize::ByteSize;

use crate::analysis::timing::payoff::launches_to_break_even;
use crate::experiment::stage::pack::Packed;
use crate::experiment::stage::{Kept, LeftBehind};
use crate::model::text::{OsText, counted, seconds, shell_line, shell_word};

/// Of the files that a start reads outside its copy, this many are named.
const MOST_OFFERED: usize = 4;

fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

pub(crate) fn packed(packed: &Packed, arguments: &[OsText]) -> String {
    let Packed { pack, files, bytes, pack_bytes, .. } = packed;
    let start = shell_line(arguments);
    format!(
        "Packed {} ({}) into {pack} ({}) in {}\n{}\n\
         In your job script:\n  \
         start=$(launchprobe stage --from {} --to /tmp/$USER --format script)\n  \
         srun \"$start\" {start}\n",
        counted(*files, "file"),
        size(*bytes),
        size(*pack_bytes),
        seconds(packed.seconds),
        packed.left_behind.as_ref().map(left_behind).unwrap_or_default(),
        shell_word(pack),
    )
}

/// `argv` is the staged command line, where that is known, and `arguments` what `start` is to be given.
pub(crate) fn kept(kept: &Kept, argv: Option<&[OsText]>, arguments: &[OsText]) -> String {
    let copy = kept.script.path().parent().unwrap_or(kept.root.path());
    let at = [OsStr::new("staged="), copy.as_os_str(), OsStr::new(",existing")].join(OsStr::new(""));
    // The driver of a later run need not be one of the nodes, and would not find their copies.
    let compare = argv.filter(|_| kept.nodes.is_none()).map(|argv| {
        let program = if argv.is_empty() { String::new() } else { format!(" -- {}", shell_line(argv)) };
        format!("Compare it with the original:\n  launchprobe run --at {}{program}\n", shell_word(at))
    });
    let (on, with) = kept.nodes.as_ref().map(|nodes| (format!(" on {nodes}"), ", with one rank on each node")).unzip();
    let (files, took) = (format!("{} ({})", counted(kept.files, "file"), size(kept.bytes)), seconds(kept.seconds));
    let done = match kept.reused {
        true => format!("Found a current copy of {files} in {took} at"),
        false => format!("Copied {files} in {took} to"),
    };
    format!(
        "{done} {}{}\n{}{}\n\
         Start it, after your launcher:\n  {}\n\
         {}\
         Remove it{}:\n  launchprobe clean --kept {}\n",
        kept.root,
        on.unwrap_or_default(),
        payoff(kept),
        kept.left_behind.as_ref().map(left_behind).unwrap_or_default(),
        shell_line([&kept.script].into_iter().chain(arguments)),
        compare.unwrap_or_default(),
        with.unwrap_or_default(),
        shell_word(&kept.root),
    )
}

fn payoff(kept: &Kept) -> String {
    let payoff = &kept.payoff;
    let Some(original) = payoff.original_seconds else {
        return "Whether the copy pays is unknown. --measure times a start with it and without it.\n".into();
    };
    let Some((copy, saved)) = payoff.copy_seconds.zip(payoff.saved_seconds) else {
        let least = launches_to_break_even(kept.seconds, original).unwrap_or(1);
        return format!(
            "When it was staged, a start from the original took {}, perhaps from the cache, so the copy pays after {} at best. --measure times a start from the copy.\n",
            seconds(original),
            counted(least, "launch")
        );
    };
    let times = format!("A start takes {} from the copy, and {} from the original", seconds(copy), seconds(original));
    match payoff.launches_to_break_even {
        Some(1) => format!("{times}. That saves {}, so staging pays on the first launch.\n", seconds(saved)),
        Some(launches) => {
            format!("{times}. That saves {}, so staging pays after {launches} launches.\n", seconds(saved))
        }
        None => format!("{times}, so staging does not pay here.\n"),
    }
}

fn left_behind(left: &LeftBehind) -> String {
    let Some(largest) = left.paths.first() else {
        return "A start reads none of your files from where they are installed.\n".into();
    };
    let mut offered: Vec<_> = left.paths.iter().map(OsText::path).collect();
    let has_more = offered.split_off(offered.len().min(MOST_OFFERED)).len();
    let options = offered.iter().map(|path| format!("--ship {}", shell_word(path))).collect::<Vec<_>>().join(" ");
    let rest = if has_more > 0 { format!("\n  --format json lists the other {has_more}.") } else { String::new() };
    format!(
        "A start still reads {} ({}) outside the copy, such as {largest}. To include {} next time, add:\n  {options}{rest}\n",
        counted(left.files, "file"),
        size(left.bytes),
        if left.files == 1 { "it" } else { "them" },
    )
}
