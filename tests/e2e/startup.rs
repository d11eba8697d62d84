//! Where start-up time goes: what the tracer measures, and what the report makes of it.

use serde_json::Value;

use crate::support::Sandbox;

pub const LIBRARY: [&str; 2] = ["-shared", "-fPIC"];
/// One launch of the program where it is.
pub const ONCE: &str = "--only --cache warm --trials 1 --no-discover";

/// The start-up of the cell that a JSON report gives in full.
pub fn focus(report: &Value) -> &Value {
    let startup = &report["startup"];
    &startup["cells"][startup["focus"].as_u64().unwrap_or_else(|| panic!("no start-up in {report:#}")) as usize]
}

fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|entry| entry[key] == name).unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

fn phase(cell: &Value, name: &str) -> f64 {
    named(&cell["phases"], "phase", name)["ranks"]["slowest_s"].as_f64().unwrap()
}

/// `opens`, linked to a library whose constructor sleeps for 300 ms.
fn slow_program(sandbox: &Sandbox) {
    sandbox.compile("cc", "slow_constructor.c", "lib/libslow.so", &LIBRARY);
    sandbox.compile("cc", "opens.c", "app", &["-Wl,--no-as-needed,-rpath,$ORIGIN/lib", "-Llib", "-lslow", "-ldl"]);
}

#[test]
fn a_constructor_that_sleeps_is_named_with_its_time_whether_linked_or_opened() {
    let sandbox = Sandbox::new();
    slow_program(&sandbox);
    sandbox.compile("cc", "opens.c", "opens", &["-ldl"]);
    sandbox.script("job.sh", "#!/bin/sh\nexec ./app\n");
    for (program, slow_phase) in [("./app", "loading"), ("./job.sh", "loading"), ("./opens lib/libslow.so", "main")] {
        let run = format!(
            "run --launcher local -n 1 --only --cache warm --trials 3 --no-discover --format json -- {program}"
        );
        let report = sandbox.launchprobe(&run).exits(0).json();
        let (cell, slowest) = (focus(&report), &focus(&report)["libraries"][0]);
        assert_eq!(slowest["path"], sandbox.path("lib/libslow.so").to_str().unwrap(), "{program}");
        // It is the time of the sleep: no less, and within the phase that holds it.
        let time = slowest["constructors_s"].as_f64().unwrap();
        assert!((0.3..=phase(cell, slow_phase)).contains(&time), "{program}: {cell:#}");
        assert_eq!(slowest["filesystem"], report["cells"][0]["filesystem"]);
    }
}

#[test]
fn what_is_slow_in_one_rank_is_named_though_that_rank_sends_no_list() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "slow_constructor.c", "libslow.so", &LIBRARY);
    sandbox.write("sleepy.py", "import time\ntime.sleep(0.3)\n");
    let script = "import ctypes, os\nif os.environ['LAUNCHPROBE_RANK'].split(':')[1] == '1':\n    \
                  import sleepy\n    ctypes.CDLL('./libslow.so')\n";
    sandbox.write("app.py", script);
    let run =
        format!("run --launcher local -n 3 {ONCE} --detail-ranks 2 --out run --format json -- /usr/bin/python3 app.py");
    let report = sandbox.launchprobe(&run).exits(0).json();
    let cell = focus(&report);
    let listed = cell["ranks"].as_array().unwrap().iter().map(|rank| rank["libraries"].is_array());
    assert_eq!(listed.collect::<Vec<_>>(), [true, false, true]);
    for slow in [named(&cell["libraries"], "name", "libslow.so"), named(&cell["imports"], "package", "sleepy")] {
        assert_eq!(slow["stands_out"], serde_json::json!({"rank": 1, "others_s": 0.0}), "{slow}");
    }
    sandbox.launchprobe("report run --details").prints("stands out in").prints("rank 1 (others 0");
}

#[test]
fn the_text_names_the_slow_library_the_gap_and_the_growth() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "slow_constructor.c", "libslow.so", &LIBRARY);
    let preload = format!("LD_PRELOAD={}", sandbox.path("libslow.so").display());
    sandbox
        .launchprobe(&format!("run --launcher local -n 1,2 --cache warm --trials 3 --try {preload} --details -- true"))
        .exits(0)
        .prints("The gap is in loading")
        .prints("libslow.so alone takes")
        .prints("slowest libraries load time open link constructors filesystem libslow.so")
        .prints("phase 1 rank 2 ranks for 2.0x the ranks")
        .prints("The constructors of libslow.so take");
}

#[test]
fn failed_attempts_equal_ld_debugs_and_the_idle_entries_are_named() {
    let sandbox = Sandbox::new();
    slow_program(&sandbox);
    let mut entries: Vec<_> = (1..=13).map(|nth| sandbox.dir(format!("empty{nth}"))).collect();
    entries.extend([sandbox.path("missing"), sandbox.path("lib")]);
    let path = std::env::join_paths(entries).unwrap();

    let mut debug = sandbox.command("./app");
    debug.arg("libm.so.6").env("LD_LIBRARY_PATH", &path).env("LD_DEBUG", "libs");
    let log = Sandbox::finish(debug).exits(0).stderr;
    // Each search ends with the one attempt that works.
    let failed = log.matches("trying file=").count() - log.matches("find library=").count();

    let mut run =
        sandbox.launchprobe_command(&format!("run --launcher local -n 2 {ONCE} --format json -- ./app libm.so.6"));
    run.env("LD_LIBRARY_PATH", &path);
    let report = Sandbox::finish(run).exits(0).json();
    let cell = focus(&report);
    assert_eq!(
        (&cell["per_rank"]["failed_opens"], &cell["job"]["failed_opens"]),
        (&failed.into(), &(2 * failed).into())
    );
    for idle in ["empty1", "empty13", "missing"].map(|name| sandbox.path(name).display().to_string()) {
        assert_eq!(
            named(&cell["searches"], "path", &idle)["failed"],
            log.matches(&format!("trying file={idle}/")).count()
        );
    }
    let advice = named(&cell["advice"], "id", "library-path")["text"].as_str().unwrap();
    let expected = "LD_LIBRARY_PATH entries 1 to 14 held no library and cost";
    assert!(advice.starts_with(expected), "{advice}");

    // Open MPI's launcher can put entries of its own first.
    let mut run = sandbox.launchprobe_command(&format!("run --launcher openmpi -n 2 {ONCE} --details -- ./app"));
    run.env("LD_LIBRARY_PATH", &path);
    Sandbox::finish(run).exits(0).prints(expected);
}

#[test]
fn a_python_module_that_sleeps_is_named_and_mpi4py_is_followed_into_mpi() {
    let sandbox = Sandbox::new();
    sandbox.write("pack/__init__.py", "from . import sleepy\n");
    sandbox.write("pack/sleepy.py", "import time\ntime.sleep(0.3)\n");
    sandbox.write("outer.py", "import importlib\nimportlib.import_module('pack')\n");
    // Isolated, so that no variable can help; and a child that has no descriptors must stay quiet.
    let script = "import sys; sys.path.append('.')\nfrom mpi4py import MPI\nimport outer, subprocess\n\
                  assert not subprocess.run('true', stderr=subprocess.PIPE).stderr\n";
    sandbox.write("app.py", script);
    let run = "run --launcher openmpi -n 2 --only --cache warm --trials 3 --no-discover --format json -- /usr/bin/python3 -I app.py";
    let report = sandbox.launchprobe(run).exits(0).json();
    let cell = focus(&report);
    let slowest = &cell["imports"][0];
    assert_eq!((&slowest["package"], &slowest["slowest_module"]), (&"pack".into(), &"pack.sleepy".into()), "{cell:#}");
    assert!((0.3..=phase(cell, "later-imports")).contains(&slowest["slowest_module_s"].as_f64().unwrap()), "{slowest}");
    assert_eq!(cell["worlds"], serde_json::json!([2]));
    assert!(phase(cell, "init") > 0.0 && cell["counted_until_init"] == true);
    for rank in cell["ranks"].as_array().unwrap() {
        let counted = ["module_lookups", "minor_faults", "read_bytes"].map(|count| rank[count].as_u64() > Some(0));
        assert_eq!(counted, [true; 3], "{rank:#}");
        named(&rank["libraries"], "name", "libmpi.so.40");
    }
}

#[test]
fn c_and_fortran_programs_give_their_world_under_both_mpis() {
    let sandbox = Sandbox::new();
    for mpi in ["openmpi", "mpich"] {
        for (compiler, source) in [("mpicc", "only_init.c"), ("mpif90", "only_init.f90")] {
            sandbox.compile(&format!("{compiler}.{mpi}"), source, "app", &[]);
            let report = sandbox.launchprobe(&format!("run -n 2 {ONCE} --format json -- ./app")).exits(0).json();
            assert_eq!(focus(&report)["worlds"], serde_json::json!([2]), "{mpi} {source}");
            let phases = report["cells"][0]["phases"].as_object().unwrap();
            assert!(
                ["loading", "main", "init", "workload", "finalize"].iter().all(|it| phases.contains_key(*it)),
                "{phases:?}"
            );
        }
    }
}

#[test]
fn a_users_program_that_runs_as_rank_0_of_1_is_wrong_size() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "only_init.c", "app", &[]);
    let report =
        sandbox.launchprobe(&format!("run --launcher openmpi -n 2 {ONCE} --format json -- ./app")).exits(1).json();
    assert_eq!(report["cells"][0]["outcomes"], serde_json::json!({"wrong-size": 1}));
}

#[test]
fn the_built_in_program_times_each_part_of_its_storm() {
    let sandbox = Sandbox::new();
    let run = format!("run -n 2 {ONCE} --workload none --storm 30x50,depth=3,binding=now --format json");
    let report = sandbox.launchprobe(&run).exits(0).json();
    let cell = focus(&report);
    let parts = ["import_s", "open_s", "visit_s"].map(|part| cell["storm"][part].as_f64().unwrap());
    assert!(parts.iter().all(|&part| part > 0.0) && parts.iter().sum::<f64>() <= phase(cell, "storm"), "{parts:?}");
    let is_storms = |it: &&Value| it["name"].as_str().unwrap().starts_with("libstorm-");
    assert_eq!(cell["libraries"].as_array().unwrap().iter().filter(is_storms).count(), 30);
    let in_vain = |it: &&Value| it["path"].as_str().unwrap().contains("/search/") && it["served"] == 0;
    assert_eq!(cell["searches"].as_array().unwrap().iter().filter(in_vain).count(), 3);
}

#[test]
fn a_storm_is_written_only_into_an_empty_directory() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("storm 5x20 --to here").exits(0).prints("5 libraries");
    assert_eq!(sandbox.path("here/lib").read_dir().unwrap().count(), 5);
    sandbox.launchprobe("storm --to here").exits(2).warns("is not empty");
    sandbox.launchprobe("storm 5x --to there").exits(2).warns("functions must be a number");
}
