//! Damaged journals, plan files as people save them, limits, terminals, and runs that share a machine.

use std::path::Path;

use crate::support::Sandbox;
use launchprobe::config::plan_file;
use launchprobe::journal;
use launchprobe::model::environment::Environment;
use serde_json::json;

const QUICK: &str = "run --launcher local -n 1 --no-discover";

#[test]
fn a_journal_cut_at_any_byte_opens_with_all_its_whole_trials() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe(&format!("{QUICK} --try K=é --trials 1 --no-trace --out run -- false")).exits(1);
    let whole = std::fs::read(sandbox.path("run/journal.jsonl")).unwrap();
    let trials = journal::read(&whole[..]).unwrap().trials;
    assert_eq!(trials.len(), 2);
    let ends: Vec<usize> = (0..whole.len()).filter(|&at| whole[at] == b'\n').collect();
    let is_trial = |pair: &&[usize]| whole[pair[0] + 1..].starts_with(b"{\"trial\"");
    let trial_ends: Vec<usize> = ends.windows(2).filter(|pair| is_trial(pair)).map(|pair| pair[1]).collect();
    for cut in 0..=whole.len() {
        match journal::read(&whole[..cut]) {
            Ok(run) => {
                assert_eq!(run.trials, trials[..trial_ends.iter().filter(|&&end| end <= cut).count()], "at {cut}");
                assert!(run.warnings.is_empty());
            }
            Err(error) => assert!(cut < ends[0] && error.to_string().contains("before its first trial"), "at {cut}"),
        }
    }
    for (cut, said) in [(ends[0], "has not ended"), (trial_ends[1] - 9, "in the only trial")] {
        sandbox.write("cut/journal.jsonl", &whole[..cut]);
        sandbox.launchprobe("report cut").exits(0).prints(said);
        sandbox.launchprobe("report cut --bundle --anonymize -o cut.tar.gz").exits(0);
    }
}

/// It was stored by `run` on the test cluster, with an abort planted in rank 1 of the copy. Never regenerate it.
#[test]
fn a_stored_run_of_format_1_is_read_whole_and_rendered_in_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("run/journal.jsonl", include_bytes!("../runs/format-1/journal.jsonl"));
    let report = sandbox.launchprobe("report run --format json").exits(0).json();
    let cells = report["cells"].as_array().unwrap().iter();
    let cells: Vec<_> =
        cells.map(|cell| json!([cell["factors"]["location"], cell["factors"]["nodes"], cell["outcomes"]])).collect();
    let (passed, crashed) = (json!({"pass": 2}), json!({"crashed": 2}));
    assert_eq!(
        json!(cells),
        json!([["in-place", 1, passed], ["in-place", 2, passed], ["shared", 1, passed], ["shared", 2, crashed]])
    );
    for format in ["text", "html", "markdown", "csv"] {
        let report = sandbox.launchprobe(&format!("report run --details --format {format}")).exits(0);
        let report = report.prints("moosefs").prints("1 on n2 ended with SIGABRT");
        assert!(!report.prints("--ranks 2 --ranks-per-node 1").stdout.contains("damaged"));
    }
    let plan = sandbox.write("plan.toml", include_bytes!("../runs/format-1/plan.toml"));
    let stored = journal::open(&sandbox.path("run")).unwrap().plan;
    assert_eq!(plan_file::read(&plan, &Environment::default()).unwrap(), stored.settings);
    assert_eq!(stored.surroundings.environments[0].modules, ["openmpi/4.1"]);
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("run/journal.jsonl", "{\"format\":2,\"schedule\":[]}\n");
    sandbox.launchprobe("report run").exits(2).warns("it has format 2, and this launchprobe reads format 1");
}

#[test]
fn plan_files_work_as_people_save_them() {
    let sandbox = Sandbox::new();
    sandbox.dir("scratch");
    sandbox.dir("mine");
    let plan = "# é\nlauncher = 'local'\nranks = 1\nat = ['s=$SCRATCH', 'h=~/mine']\ntrials = 1\nprogram = ['true']\n";
    let windows = plan.replace('\n', "\r\n");
    sandbox.write("bom.toml", format!("\u{feff}{windows}"));
    sandbox.write(
        "utf16.toml",
        format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    for file in ["bom.toml", "utf16.toml"] {
        let report =
            sandbox.shell(&format!("SCRATCH=$PWD/scratch launchprobe run --plan {file} --format json")).exits(0).json();
        let dirs: Vec<_> = report["locations"].as_array().unwrap().iter().map(|location| &location["dir"]).collect();
        assert_eq!([dirs[0], dirs[2]], [&json!(sandbox.path("mine")), &json!(sandbox.path("scratch"))]);
    }
    sandbox.launchprobe("run --plan bom.toml").exits(2).warns("bom.toml").warns("the variable SCRATCH is not set");
    sandbox.write("typo.toml", "trails = 3\r\n");
    sandbox.launchprobe("run --plan typo.toml").exits(2).warns("no setting 'trails'. Did you mean 'trials'?");
}

#[test]
fn what_is_past_a_limit_is_refused_before_anything_is_made() {
    let sandbox = Sandbox::new();
    let levels: String = (0..256).map(|level| format!(" --try K={level}")).collect();
    for (args, limit) in [
        (format!("{levels} -- true"), "a run can have 256"),
        ("-n 2000001 -- true".to_owned(), "2000000"),
        ("--trials 100001 -- true".to_owned(), "100000"),
        ("--storm 100000x100000".to_owned(), "storm"),
        (format!("-- true {}", "x".repeat(100_000)), "at most 131072"),
        ("--plan /dev/zero".to_owned(), "at most 1 MiB"),
    ] {
        let refused = sandbox.launchprobe(&format!("run --launcher local {args}")).exits(2).warns(limit);
        assert!(sandbox.tree("").is_empty(), "{refused}");
    }
}

#[test]
fn two_runs_at_once_do_not_disturb_each_other() {
    let sandbox = Sandbox::new();
    sandbox.dir("a");
    // Each run waits for the other to begin, so that they overlap. Two of Open MPI's own launchers can race
    // to make and remove their common session directory, so each has its own.
    let run = |own: &str, other: &str, ranks: u32| {
        format!(
            "OMPI_MCA_orte_tmpdir_base=$(mktemp -d) launchprobe run -n {ranks} --at a=a --no-in-place --trials 2 --format json \
             --before 'touch {own}; until [ -e {other} ]; do sleep 0.05; done' >{own}.json"
        )
    };
    sandbox.shell(&format!("{} & first=$!; {} && wait $first", run("one", "two", 2), run("two", "one", 3))).exits(0);
    let reports = ["one", "two"].map(|name| sandbox.shell(&format!("cat {name}.json")).json());
    assert_ne!(reports[0]["run"], reports[1]["run"]);
    for (report, ranks) in reports.iter().zip([2, 3]) {
        let cell = &report["cells"][0];
        assert_eq!(
            (&cell["factors"]["ranks"], &cell["outcomes"], &cell["leaks"]),
            (&json!(ranks), &json!({"pass": 2}), &json!([]))
        );
    }
    assert!(sandbox.tree("a").is_empty());
}

#[test]
fn a_run_that_is_going_on_cannot_be_resumed_and_can_be_reported() {
    let sandbox = Sandbox::new();
    let before = "launchprobe run --resume run 2>>second; launchprobe report run >>second";
    sandbox.launchprobe(&format!("{QUICK} --try K=V --trials 1 --out run --before '{before}' -- true")).exits(0);
    sandbox.shell("cat second").prints("is still going on").prints("No failure in 1 trial");
}

/// Every command that a user can see.
fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.launchprobe("--help").exits(0).stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(String::from).collect()
}

#[test]
fn a_closed_pipe_ends_nothing_and_is_no_error() {
    let sandbox = Sandbox::new();
    let closed = |args: &str| {
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = sandbox.launchprobe_command(args);
        command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().code()
    };
    assert_eq!(closed(&format!("{QUICK} --try K=V --trials 2 --out run -- true")), Some(0));
    sandbox.launchprobe("report run").prints("No failure in 4 trials");
    for args in
        ["--help", "completions bash", "manual --to man", "report run --format csv", "report run --bundle", "explain"]
    {
        assert_eq!(closed(args), Some(0), "{args}");
    }
    assert_eq!((closed("report nowhere"), closed("--bad-flag")), (Some(2), Some(2)));
    sandbox.shell("launchprobe report run >/dev/full").exits(2).warns("cannot write to standard output");
}

#[test]
fn a_narrow_terminal_is_not_overrun_and_no_color_is_honoured() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\n[ -z \"$A_LONG_NAME\" ] || { echo 'Too many open files' >&2; exit 1; }\n");
    let on_terminal = |variables: &str, args: &str| {
        sandbox
            .shell(&format!("{variables} TERM=xterm script -qec 'stty cols 50 rows 24; launchprobe {args}' /dev/null"))
            .stdout
    };
    let run =
        on_terminal("NO_COLOR=1", &format!("{QUICK} --try A_LONG_NAME=and-a-long-value --trials 2 --out run -- ./app"));
    let colour = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap();
    assert!(!colour.is_match(&run) && colour.is_match(&on_terminal("", "--help")), "{run}");
    for args in ["--help", "run --bad-flag", "report nowhere"] {
        assert!(!colour.is_match(&on_terminal("NO_COLOR=1", args)), "{args}");
    }
    let report = on_terminal("", "report run");
    assert!(report.contains("open-files"), "{report}");
    // Commands, paths and quotations stay whole, to be pasted.
    let is_whole = |line: &str| {
        line.contains('/') && !line.contains("/2") || line.contains("launchprobe ") || line.trim().starts_with('|')
    };
    for line in report.lines().filter(|line| !is_whole(line)) {
        assert!(line.trim_end().chars().count() <= 50, "{line:?} in\n{report}");
    }
}

#[test]
fn every_command_has_examples_a_man_page_and_completions() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("manual --to man/man1").exits(0);
    let commands = commands(&sandbox);
    assert!(commands.contains(&"report".to_owned()));
    for command in &commands {
        sandbox.launchprobe(&format!("{command} --help")).exits(0).prints("Examples:");
        let page =
            sandbox.shell(&format!("mandoc -W error -T ascii man/man1/launchprobe-{command}.1 | sed 's/.\\x08//g'"));
        assert!(page.stderr.is_empty(), "{page}");
        page.prints("EXAMPLES").prints(&format!("launchprobe {command}"));
    }
    assert_eq!(sandbox.tree("man/man1").len(), commands.len() + 1);

    let complete = |words: &str, current: usize| {
        sandbox.shell(&format!(
            "source <(launchprobe completions bash); COMP_WORDS=(launchprobe {words}) COMP_CWORD={current}; \
             _launchprobe launchprobe \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    assert_eq!(complete("rep", 1).stdout, "report\n");
    assert_eq!(complete("report --format h", 3).stdout, "html\n");
    sandbox.launchprobe("completions zsh").exits(0).prints("#compdef launchprobe");
    sandbox.launchprobe("completions fish").exits(0).prints("complete -c launchprobe");
}

#[test]
#[ignore = "slow: 1,000 trials"]
fn a_soak_leaks_no_descriptor_process_memory_or_file() {
    let sandbox = Sandbox::new();
    sandbox.dir("a");
    // Runs before each trial, as a child of the driver.
    sandbox.script(
        "sample",
        "#!/bin/bash\ncd \"$LAUNCHPROBE_CWD\"; shopt -s nullglob dotglob\n\
         fds=(/proc/$1/fd/*) files=(a/* run/* run/launchprobe-*/* \"$TMPDIR\"/*) children=($(cat /proc/$1/task/*/children))\n\
         echo ${#fds[@]} ${#children[@]} ${#files[@]} $(awk '/^(Threads|RssAnon)/ {print $2}' /proc/$1/status) >>samples\n",
    );
    let mut command = sandbox.launchprobe_command(
        "run --launcher local -n 2 --at a=a --cache fresh --workdir fresh --trials 500 --out run \
         --before 'exec $LAUNCHPROBE_CWD/sample $PPID' -- true",
    );
    crate::support::Finished::from(command.output().unwrap()).exits(0).prints("No failure in 1,000 trials");
    sandbox.launchprobe("run --resume run --trials 505").exits(0);

    let samples = std::fs::read_to_string(sandbox.path("samples")).unwrap();
    let samples: Vec<Vec<u64>> =
        samples.lines().map(|line| line.split(' ').map(|n| n.parse().unwrap()).collect()).collect();
    let least =
        |range: std::ops::Range<usize>, column: usize| samples[range].iter().map(|row| row[column]).min().unwrap();
    for (column, name) in [(0, "descriptors"), (1, "children"), (2, "files"), (4, "threads")] {
        assert_eq!(least(950..1000, column), least(50..100, column), "{name}");
    }
    // The driver keeps each trial's record, for the report. So does the one that resumed the run, which
    // has launched next to nothing: whatever the first holds beyond that has leaked.
    let (early, late, resumed) = (least(50..60, 3), least(990..1000, 3), least(1005..1010, 3));
    eprintln!("KiB in use: {early} after 50 trials, {late} after 990, and {resumed} on resuming");
    assert!(late < resumed + 256, "{late} KiB against {resumed}");
    assert!(sandbox.processes().is_empty() && sandbox.tree("a").is_empty() && sandbox.tree("../tmp").is_empty());
    assert_eq!(sandbox.tree("run"), ["journal.jsonl", "plan.toml"].map(Path::new));
}
