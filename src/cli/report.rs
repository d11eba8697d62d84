//! `launchprobe report`: stored runs, rendered, compared or packed.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use nix::fcntl::{FallocateFlags, fallocate};

use super::exit::Exit;
use super::output;
use crate::model::text::{counted, printable, shell_word};
use crate::report::formats::bundle;
use crate::report::{Anonymizer, Change, Format, MOST_RUNS, Stored, regression, render_with};

const EXAMPLES: &str = "\
Examples:
  launchprobe report launchprobe-runs/2026-01-31T09-12-44 --out report.html
      One page with charts
  launchprobe report launchprobe-runs/2026-01-31T09-12-44 --format markdown --anonymize
      To paste in a public ticket
  launchprobe report before/ after/
      What changed: results, MPI, kernel, mounts, modules and environment
  launchprobe report before/ after/ --check --out results.xml
      After a maintenance: did anything become worse? The file is JUnit XML
  launchprobe report --bundle --anonymize launchprobe-runs/2026-01-31T09-12-44
      One file for a vendor";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The directory that run, watch, stacks, firstrun, narrow or doctor stored. Several are compared with the first
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// What is written [default: text, or as the name of --out ends]
    #[arg(long)]
    format: Option<Format>,
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print the full text or Markdown report, and not the short one
    #[arg(long)]
    details: bool,
    /// With two runs: exit with 1 if the second is shown to fail more or to start more slowly, and with 2 if that cannot be told
    #[arg(long, conflicts_with = "bundle")]
    check: bool,
    /// Pack the journal, the output and every report in one .tar.gz file
    #[arg(long, conflicts_with = "format")]
    bundle: bool,
    /// Replace user, host and project names
    #[arg(long)]
    anonymize: bool,
    /// One more name to replace. Repeatable
    #[arg(long, value_name = "NAME", requires = "anonymize")]
    hide: Vec<String>,
}

pub fn execute(args: Args) -> Result<Exit> {
    ensure!(args.runs.len() <= MOST_RUNS, "at most {MOST_RUNS} runs can be compared at once. Name fewer");
    ensure!(!args.check || args.runs.len() == 2, "--check compares two runs. Name the earlier one, and then the later");
    let mut runs = args.runs.iter().map(|path| Stored::open(path)).collect::<Result<Vec<_>>>()?;
    let journals = runs.iter().flat_map(Stored::journals);
    let anonymizer = args.anonymize.then(|| Anonymizer::of(journals, &args.hide)).transpose()?;
    if let Some(anonymizer) = &anonymizer {
        runs = runs.into_iter().map(|stored| stored.anonymized(anonymizer)).collect::<Result<_>>()?;
    }
    if args.bundle {
        return pack(&runs, anonymizer.as_ref(), args.out);
    }
    let runs: Vec<_> = runs.iter().map(|stored| &stored.run).collect();
    let format = args.format.or_else(|| format_of(args.out.as_deref()?)).unwrap_or(Format::Text);
    let check = if let ([old, new], true) = (&runs[..], args.check) { Some(regression(old, new)) } else { None };
    let verdict: String = check.iter().flat_map(|(_, sentences)| sentences).map(|it| printable(it) + "\n").collect();
    let (report, leads) = match &args.out {
        Some(_) => (render_with(args.details, &runs, format, None)?, false),
        None => (render_with(args.details, &runs, format, output::width())?, format == Format::Text),
    };
    if leads {
        output::print(&verdict)?;
    } else {
        let _ = write!(io::stderr(), "{verdict}");
    }
    args.out.as_ref().map_or_else(|| output::print(&report), |file| save(file, report.as_bytes()))?;
    Ok(match check {
        Some((Change::Worse, _)) => Exit::Found,
        Some((Change::Unknown, _)) => Exit::Unmeasured,
        _ => Exit::Clean,
    })
}

fn format_of(file: &Path) -> Option<Format> {
    clap::ValueEnum::from_str(file.extension()?.to_str()?, true).ok()
}

fn pack(runs: &[Stored], anonymizer: Option<&Anonymizer>, out: Option<PathBuf>) -> Result<Exit> {
    let mut archive = Vec::new();
    let files = bundle::pack(runs, anonymizer, &mut archive)?;
    let numbered = (2..).map(|number| format!("launchprobe-bundle-{number}.tar.gz"));
    let mut names = ["launchprobe-bundle.tar.gz".to_owned()].into_iter().chain(numbered).map(PathBuf::from);
    let file = out.or_else(|| names.find(|name| name.symlink_metadata().is_err())).unwrap_or_default();
    save(&file, &archive)?;
    let names = match anonymizer {
        Some(_) => "Known names are replaced. Read it before you send it: --hide replaces others",
        None => "It holds user, host and project names, which --anonymize replaces",
    };
    // The file is made, whether or not anybody reads this.
    let _ = writeln!(
        io::stderr(),
        "Packed {}, {}. {names}.",
        counted(files, "file"),
        ByteSize(archive.len() as u64).display().si()
    );
    output::print(&format!("{}\n", shell_word(&file)))?;
    Ok(Exit::Clean)
}

fn save(file: &Path, content: &[u8]) -> Result<()> {
    ensure!(
        !file.ends_with(crate::journal::FILE_NAME),
        "--out {} would take a journal's place. Choose another name",
        file.display()
    );
    write_whole(file, content)
        .map_err(|error| anyhow::anyhow!("{error}. Name a file that you can write with --out"))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// Leaves the old file as it was unless all of `content` can be written.
fn write_whole(file: &Path, content: &[u8]) -> io::Result<()> {
    let old = file.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // A pipe or a terminal, as /dev/stdout is.
        return fs::write(file, content);
    }
    // With a handler, a limit on file size is an error, and not the end of the process.
    signal_hook::flag::register(libc::SIGXFSZ, Default::default())?;
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    // A file that is closed to writing is not replaced behind the user's back.
    old.iter().try_for_each(|_| fs::File::options().write(true).open(&file).map(drop))?;
    let mode = old.map_or(0o666, |old| old.mode() & 0o777);
    let create = |path: &Path| fs::File::options().write(true).create_new(true).mode(mode).open(path);
    let made = tempfile::Builder::new().prefix(".launchprobe-part-").make_in(file.parent().unwrap_or(&file), create);
    let mut new = match made {
        // A file of the user's, in a directory that is not. The room is taken before anything is overwritten.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut old = fs::File::options().write(true).open(&file).map_err(|_| error)?;
            fallocate(&old, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, content.len().max(1) as i64)?;
            return old.write_all(content).and_then(|()| old.set_len(content.len() as u64));
        }
        made => made?,
    };
    new.as_file_mut().write_all(content)?;
    new.as_file().sync_all()?;
    new.persist(file).map(drop).map_err(|error| error.error)
}
