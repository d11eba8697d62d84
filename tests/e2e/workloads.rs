//! Workloads through `launchprobe run`, on faults that Debian 12's Open MPI and MPICH really have.

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox};

const USER_NAMESPACE: &str = "unshare -U --map-current-user";

/// The one failure finding's conditions.
fn depends_on(report: &Value) -> &Value {
    let failures: Vec<_> = report["findings"].as_array().unwrap().iter().filter(|f| f["kind"] == "failure").collect();
    assert_eq!(failures.len(), 1, "{report:#}");
    &failures[0]["when"]
}

fn as_text(sandbox: &Sandbox) -> Finished {
    sandbox.launchprobe("report run --details").exits(0)
}

#[test]
#[ignore = "slow: waits out up to six hangs"]
fn colliding_window_names_depend_on_env() {
    let sandbox = Sandbox::new();
    let args = "run --workload windows -n 8 --try OMPI_MCA_osc=pt2pt --out run --format json";
    let report = sandbox.launchprobe(args).exits(1).json();
    assert_eq!(depends_on(&report), &json!({"env": [""]}));
    sandbox.shell("grep -r 'unlink(2) /dev/shm/osc_rdma' run/output").exits(0);
}

#[test]
#[ignore = "slow: waits out six hangs"]
fn a_hang_in_user_namespaces_depends_on_wrap() {
    let report = Sandbox::new().launchprobe(&format!("run --wrap '{USER_NAMESPACE}' --format json")).exits(1).json();
    assert_eq!(depends_on(&report), &json!({"wrap": [USER_NAMESPACE]}));
}

#[test]
fn the_default_workload_hangs_open_mpi_in_user_namespaces_and_says_where() {
    let sandbox = Sandbox::new();
    // Traced, the hang would be waited out twice, to rule the tracer out.
    let options = format!("--base-wrap '{}' --no-trace --timeout 12s", sandbox.calm_waiting());
    let args = format!("run --wrap '{USER_NAMESPACE}' {options} -n 2 --trials 1 --out run --format json");
    let report = sandbox.launchprobe(&args).exits(1).json();
    assert_eq!(report["cells"][0]["outcomes"], json!({"pass": 1}));
    assert_eq!(report["cells"][1]["outcomes"], json!({"hung": 1}));
    as_text(&sandbox).prints("still in Bcast of 4,194,304 bytes, iteration 1");
}

#[test]
fn mpich_failing_in_user_namespaces_depends_on_wrap() {
    let sandbox = Sandbox::new();
    let Some(_) = sandbox.mpich_probe() else { return };
    let args = format!("run --launcher hydra -n 2 --wrap '{USER_NAMESPACE}' --storm none --cache warm --format json");
    let report = sandbox.launchprobe(&args).exits(1).json();
    assert_eq!(depends_on(&report), &json!({"wrap": [USER_NAMESPACE]}));
    assert_eq!(report["causes"][0]["id"], "proc-fd-access");
}

#[test]
fn mpich_delivers_wrong_data_to_windows_that_are_no_multiple_of_16() {
    let sandbox = Sandbox::new();
    let Some(_) = sandbox.mpich_probe() else { return };
    let levels = "rma:sizes=24:iterations=1,rma:sizes=32:iterations=1";
    let args = format!("run --launcher hydra -n 2 --workload {levels} --trials 1 --out run --format json");
    let report = sandbox.launchprobe(&args).exits(1).json();
    assert_eq!(report["cells"][0]["outcomes"], json!({"wrong-data": 1}));
    assert_eq!(report["cells"][1]["outcomes"], json!({"pass": 1}));
    as_text(&sandbox).prints("Put (post/start, Win_allocate) of 24 bytes, iteration 1, from rank").prints("at offset");
}

#[test]
fn a_probe_under_the_other_launcher_is_wrong_size_and_says_how_to_build_one() {
    let sandbox = Sandbox::new();
    let mut pairs = vec![("hydra", sandbox.bin("launchprobe-mpi"))];
    pairs.extend(sandbox.mpich_probe().map(|probe| ("openmpi", probe)));
    for (launcher, probe) in pairs {
        let args = format!("run --launcher {launcher} --mpi-probe {} -n 2 --cache warm --try A=1", probe.display());
        let run = sandbox.launchprobe(&format!("{args} --trials 1 --format json")).exits(1);
        assert!(
            run.json()["cells"].as_array().unwrap().iter().all(|cell| cell["outcomes"] == json!({"wrong-size": 1}))
        );
        run.prints("env/build-probe /path/to/mpicc NAME").prints("keeps its rpath");
    }
}

#[test]
fn levels_of_threads_are_timed_apart_and_binding_is_warned_of() {
    let sandbox = Sandbox::new();
    let [one, four] = [1, 4].map(|threads| format!("threads:threads={threads}:sizes=1KiB:iterations=2"));
    let args = format!("run -n 2 --workload {one},{four} --launcher-args='--bind-to core:overload-allowed' --trials 1");
    let report = sandbox.launchprobe(&format!("{args} --out run --format json")).exits(0).json();
    let timings = |cell: usize| report["cells"][cell]["timings"].as_array().unwrap();
    assert_eq!((timings(0).len(), timings(1).len()), (1, 2));
    assert!(timings(1).iter().all(|timing| timing["calls"] == 2 && timing["rest_s"].as_f64().unwrap() > 0.0));
    let text = as_text(&sandbox).prints("first call later calls Isend/Irecv (4 threads, one communicator) 1,024");
    assert!(!text.stdout.contains(&format!("{one}: binding")), "{text}");
    text.prints(&format!("{four}: binding puts all 4 threads on one core in 2 of 2 ranks"));
}

#[test]
fn an_mpi_without_thread_multiple_is_no_pass() {
    let sandbox = Sandbox::new();
    let wrap = format!("env LD_PRELOAD={} FAULT_CALL=Init_thread", sandbox.faulty_mpi().display());
    let args = format!("run -n 2 --workload threads --base-wrap '{wrap}' --try A=1 --trials 1");
    sandbox.launchprobe(&args).exits(1).prints("MPI grants only MPI_THREAD_SERIALIZED");
}

#[test]
#[ignore = "slow: runs a workload for longer than the default deadline"]
fn a_workload_that_advances_may_outlast_the_default_deadline() {
    let args = "run -n 2 --workload gather:time=60s --cache warm --no-in-place --at . --trials 1 --format json";
    assert_eq!(Sandbox::new().launchprobe(args).exits(0).json()["cells"][0]["outcomes"], json!({"pass": 1}));
}

#[test]
#[ignore = "slow: starts the cluster"]
fn every_workload_passes_across_nodes() {
    let lines = "OMPI_MCA_osc=pt2pt launchprobe run -N 2 --ranks-per-node 2 --workload all:iterations=1:sizes=71024 \
                 --trials 1 --format json";
    let Some(run) = Sandbox::new().on_cluster("", lines) else { return };
    let report = run.exits(0).json();
    assert_eq!(report["cells"].as_array().unwrap().iter().filter(|cell| cell["trials"] == 1).count(), 6);
}

#[test]
fn open_mpi_crashes_in_a_wide_compare_and_swap_and_the_report_says_so() {
    let args = "run -n 2 --workload rma:only=cas64+allocate,rma:only=cas+allocate:iterations=1 --trials 1 --details";
    let run = Sandbox::new().launchprobe(args).exits(1).prints("1 crashed").prints("0/1");
    run.prints("failed in Compare_and_swap (post/start, Win_allocate) of 8 bytes, iteration 1");
}
