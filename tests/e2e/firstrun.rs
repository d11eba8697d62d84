//! `firstrun`. But for the test under qemu, a boot id bound over the kernel's stands in for a reboot.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{DoctorReport, Finished, Sandbox};

/// Notes each launch, and fails in the first one that a node has, unless it is cured.
const FIRST_FAILS: &str = "#!/bin/sh\necho launch >>launches\n[ -n \"$CURE\" ] || ! mkdir \"warm-$BOOT\" 2>/dev/null\n";
const FIRSTRUN: &str = "launchprobe firstrun --launcher local -n 1";

/// Runs `lines` on a node with this name and boot id.
pub fn after_boot(sandbox: &Sandbox, host: &str, boot: &str, lines: &str) -> Finished {
    let setup = format!(
        "hostname {host} && export BOOT={host}-{boot} && f=$(mktemp) && echo {boot} >$f && mount --bind $f /proc/sys/kernel/random/boot_id"
    );
    sandbox.in_namespaces("--uts", &setup, lines)
}

fn tallies(report: &Value) -> Vec<String> {
    let tally =
        |cell: &Value| format!("{} {}/{}", cell["factors"]["run"].as_str().unwrap(), cell["failures"], cell["trials"]);
    report["cells"].as_array().unwrap().iter().map(tally).collect()
}

#[test]
fn a_failure_of_the_first_launch_alone_is_a_finding_that_rests_on_one_boot() {
    let sandbox = Sandbox::new();
    sandbox.script("app", FIRST_FAILS);
    let finished =
        sandbox.launchprobe("firstrun --launcher-path mpiexec.mpich -n 1 --out run --format json -- ./app").exits(1);
    let report = finished.json();
    assert_eq!(tallies(&report), ["first 1/1", "later 0/7"]);
    let finding = &report["findings"][0];
    assert_eq!(
        (&report["verdict"], &finding["when"], &finding["boots"]),
        (&json!("finding"), &json!({"run": ["first"]}), &json!(1))
    );
    assert_eq!(std::fs::read_to_string(sandbox.path("launches")).unwrap().lines().count(), 8);
    assert_eq!(sandbox.launchprobe("report run --format json").exits(0).stdout, finished.stdout);
    sandbox.launchprobe("report run").prints("Fails only on the first launch").prints("rests on one boot");
}

#[test]
fn a_program_that_always_fails_is_no_first_run_fault() {
    let report = Sandbox::new().shell(&format!("{FIRSTRUN} --format json -- false")).exits(1).json();
    assert_eq!(tallies(&report), ["first 1/1", "later 7/7"]);
    assert_eq!(report["findings"][0]["when"], json!({}));
}

#[test]
fn the_built_in_program_is_not_started_before_its_first_launch() {
    let sandbox = Sandbox::new();
    sandbox.script("probe", "#!/bin/sh\necho \"$*\" >>starts\nexec launchprobe-mpi \"$@\"\n");
    let args =
        "firstrun --launcher-path mpirun.openmpi -n 1 --storm none --workload none --mpi-probe probe --format json";
    assert_eq!(sandbox.launchprobe(args).exits(0).json()["verdict"], "healthy");
    assert_eq!(std::fs::read_to_string(sandbox.path("starts")).unwrap(), "--workload none\n".repeat(8));
}

#[test]
fn it_says_what_it_knows_of_being_first() {
    let sandbox = Sandbox::new();
    let up_for = |seconds, state| {
        let setup = format!("echo {seconds} 0 >uptime && mount --bind uptime /proc/uptime");
        sandbox.in_namespaces("", &setup, &format!("{FIRSTRUN} --state {state} -- true")).exits(0)
    };
    up_for(40, "a").prints("likely the first since boot");
    up_for(259_200, "b").prints("cannot know that this launch was the first since boot").prints("3days");
    up_for(50, "a").prints("was not the first since boot").prints("No failure in 1 first launch and 15 later ones");
}

#[test]
fn boots_and_nodes_gather_at_once_and_the_verdict_firms_up() {
    let sandbox = Sandbox::new();
    sandbox.script("app", FIRST_FAILS);
    let line = |node: usize| format!("{FIRSTRUN} --state state --brief {} -- ./app", ["", "--try CURE=1"][node % 2]);
    std::thread::scope(|scope| {
        for node in 0..10 {
            let (sandbox, line) = (&sandbox, line(node));
            scope.spawn(move || {
                let finished = after_boot(sandbox, &format!("n{node}"), "boot", &line).exits(i32::from(node % 2 == 0));
                assert_eq!((finished.stdout.lines().count(), &*finished.stderr), (1, ""), "{finished}");
            });
        }
    });
    sandbox.write("state/n0/cut-short.json", "{\"format\": 1, \"bo");
    let report = sandbox.launchprobe("firstrun --state state --summary --format json").exits(0).json();
    assert_eq!(report["findings"][0]["when"], json!({"run": ["first"], "env": [""]}));
    assert_eq!((&report["findings"][0]["boots"], &report["first_run"]["boots"]), (&json!(5), &json!(10)));
    after_boot(&sandbox, "n1", "next", &format!("{FIRSTRUN} --state state --try CURE=1 -- ./app"))
        .exits(0)
        .prints("rests on 5 boots")
        .prints("With CURE=1, 0 of 6 first launches failed, against 5 of 5 without: it spares the first launch")
        .prints("cut-short.json");
}

#[test]
fn the_boot_hooks_launch_nothing_and_cannot_fail() {
    let sandbox = Sandbox::new();
    sandbox.script("app", FIRST_FAILS);
    let hooks = Path::new(env!("CARGO_MANIFEST_DIR")).join("env/boot");
    for (file, start) in [("nhc.conf", "* || "), ("launchprobe-firstrun.service", "ExecStart=-")] {
        let text = std::fs::read_to_string(hooks.join(file)).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(start)).unwrap();
        let line =
            line.replace("/usr/local/bin/", "").replace("/var/lib/launchprobe", "$STATE").replace(" || true", "");
        let recorded =
            after_boot(&sandbox, "n1", "one", &format!("STATE=state; {line}")).exits(0).prints("n1 in boot one");
        assert_eq!(recorded.stdout.lines().count(), 1);
        sandbox.shell(&format!("STATE=/proc/none; {line}")).exits(0).warns("cannot use --state");
    }
    let line = format!("ulimit -l 0; {FIRSTRUN} --state state -- ./app");
    after_boot(&sandbox, "n1", "one", &line)
        .exits(1)
        .prints("rests on one boot")
        .prints("locked-memory limit went from");
}

#[test]
fn bad_usage_does_not_use_up_the_first_run() {
    let sandbox = Sandbox::new();
    sandbox.script("app", FIRST_FAILS);
    for (args, message) in [
        ("--state /proc/none", "cannot use --state"),
        ("-n 2", "one size"),
        ("--state state --before false", "--before"),
    ] {
        sandbox.shell(&format!("{FIRSTRUN} {args} -- ./app")).exits(2).warns(message);
    }
    assert!(!sandbox.path("launches").exists() && !sandbox.path("launchprobe-runs").exists());
    sandbox.shell(&format!("{FIRSTRUN} --state state -- ./app")).exits(1).prints("rests on one boot");
}

/// The cluster's nodes cannot reboot, so the script is run as its second array task would be.
#[test]
fn the_batch_script_records_every_node_and_applies_the_cure() {
    let sandbox = Sandbox::new();
    sandbox.script("job", include_str!("../../env/batch/firstrun.sbatch"));
    let lines = "SLURM_ARRAY_TASK_ID=2 $WORK/job state CURE=1 --format json -- printenv CURE && ls state >&2";
    let Some(finished) = sandbox.on_cluster("", lines) else { return };
    let report = finished.exits(0).warns("n1 n2 n3 n4").json();
    assert_eq!(tallies(&report), ["first 0/1", "later 0/7"]);
    assert_eq!(report["cells"][0]["factors"]["env"], "CURE=1");
}

/// The program fails while a kernel module is missing, and loads it: a real first-run fault.
#[test]
#[ignore = "slow: boots a kernel twice under qemu"]
fn two_real_boots_make_the_finding_firm() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.openmpi", "ring.c", "ring", &[]);
    sandbox
        .script("app", "#!/bin/sh\ngrep -q ^rdma_ucm /proc/modules || { modprobe rdma_ucm; exit 1; }\nexec ./ring\n");
    let boot = |more: &str| {
        let lines = format!(
            "PATH=$PWD/../bin:$PATH; launchprobe firstrun --launcher-path mpirun.openmpi -n 2 --timeout 200s --state state \
             --format json -- ./app 2>/dev/null; {more}"
        );
        sandbox.in_vm(&lines)
    };
    let Some(first) = boot("") else { return };
    // This kernel has Yama and soft RDMA, which doctor can meet nowhere else.
    let second = boot(
        "echo 2 >/proc/sys/kernel/yama/ptrace_scope; for m in dummy crc32_generic rdma_rxe; do modprobe $m; done; ip link add d0 type dummy; \
         ip link set d0 up; rdma link add rxe0 type rxe netdev d0; ulimit -l 64; \
         setpriv --reuid 65534 --regid 65534 --clear-groups launchprobe doctor --launcher local -n 2 --format json >doctor.json",
    )
    .unwrap();
    for (boots, report) in [(1, first.json()), (2, second.json())] {
        let (finding, first_run) = (&report["findings"][0], &report["first_run"]);
        assert_eq!((&finding["when"], &finding["boots"]), (&json!({"run": ["first"]}), &json!(boots)), "{report:#}");
        assert_eq!((finding["provisional"] == true, &first_run["first_since_boot"]), (boots == 1, &json!("likely")));
        let changes = first_run["changes"].to_string();
        assert!(changes.contains("rdma_ucm") && changes.contains("/dev/infiniband/rdma_cm"), "{changes}");
    }
    DoctorReport::from(sandbox.shell("cat doctor.json; exit 1"))
        .fails(&["cma-denied", "memory-registration"])
        .says("cma-denied", "fail", &["EPERM", "ptrace_scope is 2"])
        .says("fabric-ports", "ok", &["rxe0:1 is ACTIVE"]);
}
