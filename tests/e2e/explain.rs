//! `launchprobe explain`, on logs as people have them and on faults tripped here.

use std::io::Write;

use serde_json::json;

use crate::support::{Finished, Sandbox};

const PROC_FD: &str =
    "[1700000000.1] [n1:4102 :0] mm_posix.c:207 UCX ERROR open(file_name=/proc/4101/fd/21 flags=0x0) failed:";
const LOG: &str =
    "step 1: error norm 1e-3\n2: [n1:77] Read -1, expected 65536, errno = 1\nsrun: error: n1: task 2: Killed\n";

fn explain(log: impl AsRef<[u8]>, options: &str) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("job.out", log);
    sandbox.launchprobe(&format!("explain {options} job.out"))
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Runs a real job that fails, and explains what it printed.
fn first_cause(sandbox: &Sandbox, job: &str) -> String {
    let report = sandbox.shell(&format!("({job}) 2>&1 | launchprobe explain --format json")).exits(1);
    report.json()["causes"][0]["id"].as_str().unwrap_or_else(|| panic!("{report}")).to_owned()
}

#[test]
fn a_cause_comes_with_its_evidence_and_advice_for_the_launcher() {
    let repeats: String =
        (0..8).map(|rank| format!("{rank}: [n{}:7{rank}] Read -1, expected 9, errno = 1\n", rank / 4 + 1)).collect();
    let report = explain(format!("start\n{repeats}srun: error: n1: task 2: Killed\n"), "")
        .exits(1)
        .prints("Likely cause: Cross-memory attach between ranks is denied (cma-denied).")
        .prints("line 2: 0: [n1:70] Read -1, expected 9, errno = 1 (8 times; ranks 0-7; nodes n[1-2])")
        .prints("errno 1 is EPERM")
        .prints("Try with Open MPI 5: Copy through shared memory instead: OMPI_MCA_smsc='^cma' srun ...")
        .prints("If your site sets OMPI_MCA_smsc, change its list, since this one replaces it. Cost: Large messages")
        .prints("these only say that something failed line 10: srun: error");
    assert!(!report.stdout.contains("MPICH_"), "{report}");
}

#[test]
fn a_missing_peer_is_not_blamed_on_a_user_namespace() {
    explain(format!("{PROC_FD} Permission denied\n"), "").exits(1).prints("user namespace").prints("--sharens");
    let report = explain(format!("{PROC_FD} No such file or directory\n"), "").exits(1).prints("had already died");
    assert!(!report.stdout.contains("namespace of its own") && !report.stdout.contains("--sharens"), "{report}");
}

#[test]
fn a_bus_error_gets_its_rivals_and_what_separates_them() {
    explain("srun: error: n1: task 0: Bus error (core dumped)\n", "")
        .exits(1)
        .prints("The log does not settle it")
        .prints("Look-alike, cache-race")
        .prints("(stale-handle, possible)");
}

#[test]
fn codes_are_decoded() {
    explain(include_str!("../logs/mlx5-completion.log"), "")
        .prints("local protection error (syndrome 0x04, vendor syndrome 0x51) while sending (SEND)")
        .prints("remote access error");
    explain(include_str!("../logs/proc-fd-access.log"), "").prints("is descriptor 21 of process 4101");
    explain(include_str!("../logs/file-locking.log"), "").prints("errno 524 is ENOTSUPP").prints("25 is 37, ENOLCK");
    explain("=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   EXIT CODE: 9\n", "")
        .exits(1)
        .prints("Cause unknown")
        .prints("SIGKILL");
}

#[test]
fn healthy_harmless_and_unknown_logs_get_no_cause() {
    assert_eq!(explain(include_str!("../logs/healthy.log"), "--format json").exits(0).json()["causes"], json!([]));
    explain("", "").exits(0).prints("the log is empty");
    explain(include_str!("../logs/harmless.log"), "").exits(0).prints("Alarming, but harmless");
    explain("ok\nKeyError: 'mesh'\n", "").exits(1).prints("Cause unknown").prints("line 2: KeyError: 'mesh'");
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let expected = explain(LOG, "--format json").exits(1).json();
    assert_eq!((&expected["format"], &expected["causes"][0]["id"]), (&json!(1), &json!("cma-denied")));
    let windows = LOG.replace('\n', "\r\n");
    let utf16 = |mark: &str, order: fn(u16) -> [u8; 2]| {
        format!("{mark}{windows}").encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let (head, tail) = LOG.as_bytes().split_at(40);
    for saved in [
        windows.clone().into_bytes(),
        format!("\u{feff}{LOG}").into_bytes(),
        utf16("\u{feff}", u16::to_le_bytes),
        utf16("\u{feff}", u16::to_be_bytes),
        utf16("", u16::to_le_bytes),
        [gzip(head), gzip(tail)].concat(),
        gzip(&gzip(LOG.as_bytes())),
        gzip(&utf16("\u{feff}", u16::to_le_bytes)),
        LOG.replace("errno", "\x1b[1;31merrno\x1b[0m").into_bytes(),
        [b"\xc3\x28\xff\0", LOG.as_bytes()].concat(),
    ] {
        assert_eq!(explain(&saved, "--format json").exits(1).json(), expected, "{}", saved.escape_ascii());
    }
}

#[test]
fn several_logs_and_standard_input_are_one_job() {
    let sandbox = Sandbox::new();
    sandbox.write("job.out", "step 1\n");
    sandbox.write("job.err", LOG);
    sandbox
        .shell("echo '5: [n2:9] Read -1, expected 8, errno = 1' | launchprobe explain job.out job.err -")
        .exits(1)
        .prints("First error: job.err:2.")
        .prints("(2 times; ranks 2,5; nodes n[1-2])");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let sandbox = Sandbox::new();
    sandbox
        .write("a\x1b[2J", "\x1b]0;title\x07\x08\x7f\u{9b}2J\u{202e} Stale file handle \x1bP\0\nERROR: \x0c\x0e bad\n");
    for format in ["text", "json"] {
        let report =
            sandbox.shell(&format!("launchprobe explain --format {format} a* a*")).exits(1).prints("stale-handle");
        assert!(
            !report.stdout.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'),
            "{:?}",
            report.stdout
        );
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("explain absent.out").exits(2).warns("cannot read absent.out: No such file");
    sandbox.launchprobe("explain .").exits(2).warns("it is a directory");
    explain(b"\xfd7zXZ\0\0\x04", "").exits(2).warns("xzcat FILE | launchprobe explain");
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(5000).collect();
    for bytes in [&noise, &noise[..200], &gzip(&noise)] {
        explain(bytes, "").exits(2).warns("it is not text");
    }
    let cut = |log: &str| {
        let whole = gzip(log.as_bytes());
        explain(&whole[..whole.len() - 6], "").warns("cut short")
    };
    cut(LOG).exits(1).prints("cma-denied");
    cut("Stale file handle\n").exits(1).prints("stale-handle");
    cut("all is well\n").exits(2);
}

#[test]
fn a_log_larger_than_the_memory_limit_is_read_even_as_one_line() {
    let log = "head -c 60M /dev/zero; echo ' Stale file handle'";
    let report = Sandbox::new()
        .shell(&format!("({log}) | (ulimit -d 50000; launchprobe explain)"))
        .exits(1)
        .prints("stale-handle");
    assert!(report.stdout.len() < 4000);
}

#[test]
fn real_faults_of_the_loader_are_named() {
    let sandbox = Sandbox::new();
    let build = "echo 'int f(void) { return 0; }' | cc -shared -fPIC -xc - -o libf.so
        echo 'int f(void); int main(void) { return f(); }' | cc -xc - -L. -lf -o app
        mkdir other; echo 'int g;' | cc -shared -fPIC -xc - -o other/libf.so
        mkdir short; head -c 10 libf.so > short/libf.so";
    sandbox.shell(build).exits(0);
    for (path, cause) in [("/", "missing-library"), ("other", "abi-mismatch"), ("short", "cache-race")] {
        assert_eq!(first_cause(&sandbox, &format!("LD_LIBRARY_PATH={path} ./app")), cause);
    }
}

#[test]
fn real_faults_of_open_mpi_are_named() {
    let sandbox = Sandbox::new();
    let mpirun = "timeout -k 5 60 mpirun.openmpi";
    for (job, cause) in [
        (format!("TMPDIR=/proc/none {mpirun} -n 1 true"), "session-dir"),
        (format!("{mpirun} -n 1 absent"), "missing-program"),
        (format!("{mpirun} --host localhost:1 -n 2 true"), "not-enough-slots"),
        (format!("{mpirun} -n 1 {mpirun} -n 1 true"), "nested-launcher"),
        (format!("{mpirun} --no-such-option -n 1 true"), "launcher-refused"),
        (format!("{mpirun} --hostfile absent -n 1 true"), "launcher-refused"),
        (format!("{mpirun} --mca plm_rsh_agent false --host elsewhere:1 -n 1 true"), "daemon-launch"),
        (format!("OPAL_PREFIX=/absent {mpirun} -n 1 true"), "mpi-installation"),
        (format!("{mpirun} --mca plm rsh,^slurm -n 1 true"), "bad-setting"),
        ("timeout -k 5 60 mpiexec.mpich --oversubscribe -n 1 true".to_owned(), "launcher-refused"),
    ] {
        assert_eq!(first_cause(&sandbox, &job), cause, "{job}");
    }
}

#[test]
fn real_ranks_in_separate_user_namespaces_are_named() {
    let sandbox = Sandbox::new();
    if sandbox.shell("unshare -U --map-current-user true").code != Some(0) {
        return crate::support::skip("no user namespaces");
    }
    let job = "UCX_TLS=posix,self timeout -k 5 60 mpirun.openmpi --oversubscribe -n 2 --mca pml ucx --mca pml_ucx_tls any \
        --mca pml_ucx_devices any unshare -U --map-current-user launchprobe-mpi --workload gather";
    assert_eq!(first_cause(&sandbox, job), "proc-fd-access");
}

#[test]
fn run_calls_a_pass_with_error_lines_noisy_and_names_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\necho 'error norm 1e-9, 0 failed'\n[ -z \"$SAY\" ] || cat \"$SAY\" >&2\n");
    sandbox.write("known", format!("{PROC_FD} No such file or directory\n"));
    sandbox.write("unknown", "ERROR: the mesh is tangled\n");
    sandbox.write("harmless", include_str!("../logs/harmless.log"));
    let tries = "--try SAY=known --try SAY=unknown --try SAY=harmless";
    let run = sandbox
        .launchprobe(&format!("run --launcher local -n 2 {tries} --trials 1 --out run -- ./app"))
        .exits(0)
        .prints("The error lines point to")
        .prints("proc-fd-access");
    assert!(!run.stdout.contains("--sharens"), "{run}");
    let run = sandbox.launchprobe("report run --details").prints("had already died");
    assert!(!run.stdout.contains("--sharens"), "{run}");
    let report = sandbox.launchprobe("report run --format json").json();
    assert_eq!(report["causes"][0]["id"], "proc-fd-access");
    let cells = report["cells"].as_array().unwrap();
    for (env, outcome) in [("", "pass"), ("SAY=known", "noisy"), ("SAY=unknown", "noisy"), ("SAY=harmless", "pass")] {
        let cell = cells.iter().find(|cell| cell["factors"]["env"] == env).unwrap();
        assert_eq!((&cell["outcomes"], &cell["failures"]), (&json!({outcome: 1}), &json!(0)), "{env}");
    }
}

#[test]
fn an_abort_comes_with_the_programs_last_words() {
    let sandbox = Sandbox::new();
    let source = r#"#include <mpi.h>
        #include <stdio.h>
        int main(void) { MPI_Init(0, 0); fputs("the mesh needs 3 ranks\n", stderr); MPI_Abort(MPI_COMM_WORLD, 2); }"#;
    sandbox.write("app.c", source);
    // Open MPI forwards a rank's output and its own messages separately, so their order is fixed here.
    let job = "mpicc.openmpi app.c -o app; timeout -k 5 60 mpirun.openmpi -n 1 sh -c './app 2>own' 2>launcher";
    sandbox
        .shell(&format!("{job}; cat own launcher | launchprobe explain"))
        .exits(1)
        .prints("the program itself is the likelier culprit")
        .prints("line 1: the mesh needs 3 ranks")
        .prints("run it with one rank");
}

#[test]
fn an_unknown_failure_gets_its_context_and_the_debug_setting_of_its_stack() {
    let log = "step 1\nNCCL error: internal error\nLast error:\nno topology\n";
    let report = explain(log, "--format json").exits(1).json();
    let lines: Vec<_> = report["context"].as_array().unwrap().iter().map(|quote| &quote["text"]).collect();
    assert_eq!(lines, log.lines().collect::<Vec<_>>());
    assert_eq!(report["next"][0]["env"], json!({"NCCL_DEBUG": "INFO"}));
    let report = explain(log, "").prints("> line 2: NCCL error").prints("launchprobe doctor");
    assert!(!report.stdout.contains("MPI"), "{report}");
    explain("srun: error: n1: task 2: Killed\n", "").exits(1).prints("`dmesg`").prints("built-in MPI program");
    explain("step 1\n", "").exits(0).prints("does not show that the job succeeded");
}

#[test]
fn report_matches_stored_output_against_todays_catalogue() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\necho 'Stale file handle' >&2; exit 1\n");
    sandbox.launchprobe("run --launcher local -n 1 --trials 1 --out run -- ./app").prints("stale-handle");
    // As if the catalogue had since come to read the output otherwise.
    sandbox.shell("sed -i 's/Stale file handle/Too many open files/' run/output/*").exits(0);
    for options in ["", "--anonymize"] {
        let report = sandbox.launchprobe(&format!("report run --format json {options}")).json();
        assert_eq!(report["causes"][0]["id"], "open-files");
    }
    sandbox.shell("rm -r run/output; launchprobe report run").prints("stale-handle");
}
