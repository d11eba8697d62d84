//! `doctor` between ranks that real namespaces and container runtimes keep apart.

use crate::support::{DoctorReport, Sandbox};

const PTRACE: [&str; 2] = ["proc-fd-access", "cma-denied"];
const USER_NAMESPACE: &str = "unshare -U --map-current-user";
const MPICH: &str = "--launcher-path mpiexec.mpich -n 2";
const OPEN_MPI: &str = "--launcher-path mpirun.openmpi -n 2";
/// When MPICH aborts, Hydra now and then drops the output that names the cause.
const SEVERAL_TRIALS: &str = "--trials 5";
/// `ch-run --join` finds its peers by a pid in `/dev/shm`, and can leave that behind for the pid's next owner.
const OWN_SHM: &str = "mount -t tmpfs shm /dev/shm";

/// An image that holds nothing but mount points.
fn empty_image(sandbox: &Sandbox) -> String {
    let layout = "mkdir -p image/{usr,etc,proc,sys,dev,tmp,var/tmp,home,mnt} && cd image && ln -s usr/{bin,sbin,lib,lib64} . \
                  && touch etc/{passwd,group,hosts,resolv.conf}";
    sandbox.shell(layout).exits(0);
    sandbox.path("image").display().to_string()
}

/// The variables that `doctor` gives must satisfy both `doctor` and a real MPI program.
fn cure_works(sandbox: &Sandbox, checkup: &DoctorReport, launcher: &str, wrap: &str) {
    let cure = checkup.json["cure"].as_str().unwrap();
    let (options, compiler, start) = match launcher {
        MPICH => (MPICH, "mpicc.mpich", "mpiexec.mpich"),
        _ => (OPEN_MPI, "mpicc.openmpi", "mpirun.openmpi --oversubscribe"),
    };
    sandbox.doctor(&format!("{options} --wrap '{wrap}' --try \"{cure}\"")).fails(&[]);
    sandbox.compile(compiler, "ring.c", "ring", &[]);
    sandbox.shell(&format!("{cure} timeout 100 {start} -n 2 {wrap} ./ring")).exits(0).prints("ring of 2");
    if launcher == MPICH {
        // Its windows make a hang in MPI_Finalize likely, where the ring's is rare.
        sandbox.compile(compiler, "features.c", "features", &["-pthread"]);
        sandbox
            .shell(&format!("for _ in 1 2 3; do {cure} timeout 60 {start} -n 2 {wrap} ./features || exit; done"))
            .exits(0);
    }
}

#[test]
fn a_user_namespace_a_rank_is_named_and_its_cures_work() {
    let sandbox = Sandbox::new();
    for (launcher, variable) in [(MPICH, "UCX_TLS="), (OPEN_MPI, "OMPI_MCA_btl_vader_single_copy_mechanism=emulated")] {
        let checkup = sandbox
            .doctor(&format!("{launcher} --wrap '{USER_NAMESPACE}'"))
            .fails(&PTRACE)
            .says("proc-fd-access", "fail", &["EACCES", "different user namespaces", "unshare before the launcher"])
            .says("cma-denied", "fail", &["EPERM", "different user namespaces"])
            .says("shm-isolated", "ok", &[])
            .never_says("dumpable");
        assert!(checkup.json["cure"].as_str().unwrap().contains(variable), "{}", checkup.json);
        cure_works(&sandbox, &checkup, launcher, USER_NAMESPACE);
    }
}

#[test]
fn half_a_cure_still_fails() {
    let args = format!("{MPICH} --wrap '{USER_NAMESPACE}' --try UCX_POSIX_USE_PROC_LINK=n");
    Sandbox::new().doctor(&args).fails(&["cma-denied"]).says("proc-fd-access", "warn", &["keep MPI off it"]);
}

#[test]
fn in_a_pid_namespace_a_rank_reaching_itself_is_no_success() {
    let (sandbox, wrap) = (Sandbox::new(), "unshare -Upf --map-current-user --mount-proc");
    let checkup = sandbox
        .doctor(&format!("{OPEN_MPI} --wrap '{wrap}'"))
        .fails(&PTRACE)
        .says("proc-fd-access", "fail", &["does not reach the other rank", "different PID namespaces"])
        .says("cma-denied", "fail", &["different PID namespaces"]);
    cure_works(&sandbox, &checkup, OPEN_MPI, wrap);
}

#[test]
fn one_pid_namespace_for_the_job_is_healthy_until_the_usual_cure_is_applied() {
    let sandbox = Sandbox::new();
    let doctor = |variables| sandbox.doctor_after("-pf --mount-proc", "", &format!("{MPICH} --try '{variables}'"));
    doctor("UCX_TLS=posix,self").fails(&[]);
    doctor("UCX_TLS=posix,self UCX_POSIX_USE_PROC_LINK=n").fails(&["shm-isolated"]).says(
        "shm-isolated",
        "fail",
        &["Unset"],
    );
}

#[test]
fn bubblewraps_private_shm_and_ipc_are_told_apart() {
    let (sandbox, wrap) = (Sandbox::new(), "bwrap --dev-bind / / --tmpfs /dev/shm");
    let checkup = sandbox
        .doctor(&format!("{MPICH} --wrap '{wrap}'"))
        .says("shm-isolated", "fail", &["ENOENT", "mount namespaces", "--bind /dev/shm /dev/shm"])
        .says("sysv-ipc", "ok", &[]);
    assert_eq!(checkup.json["runtime"], "bubblewrap");
    cure_works(&sandbox, &checkup, MPICH, wrap);
    sandbox
        .doctor("--launcher local --wrap 'bwrap --dev-bind / / --unshare-ipc'")
        .says("sysv-ipc", "fail", &["different IPC namespaces", "--unshare-ipc"])
        .says("shm-isolated", "ok", &[]);
}

#[test]
fn no_variables_are_advised_that_leave_mpich_only_tcp() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "ring.c", "ring", &[]);
    let doctor = "doctor --wrap 'bwrap --dev-bind / / --proc /proc --unshare-ipc --unshare-pid'";
    let advised =
        sandbox.launchprobe(&format!("{doctor} -- ./ring")).exits(1).prints("Every failed check must be cured");
    assert!(!advised.stdout.contains("UCX_TLS"), "{advised}");
    sandbox.launchprobe(&format!("{doctor} --try UCX_TLS=tcp,self -- ./ring")).prints("leave only TCP");
}

#[test]
fn an_undumpable_rank_is_not_blamed_on_a_namespace() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "undumpable.c", "undumpable.so", &["-shared", "-fPIC"]);
    let args = "--launcher local --wrap 'env LD_PRELOAD=./undumpable.so'";
    sandbox
        .doctor(args)
        .fails(&PTRACE)
        .says("proc-fd-access", "fail", &["EACCES", "not dumpable"])
        .never_says("user namespace");
    sandbox
        .doctor_after("-pf", "mount -t proc -o hidepid=2 proc /proc", args)
        .says("proc-fd-access", "fail", &["ENOENT", "not dumpable", "hidepid"])
        .never_says("user namespace");
}

#[test]
fn an_unreadable_program_is_known_to_be_undumpable_without_running_it() {
    let sandbox = Sandbox::new();
    sandbox.shell("install -m 111 /bin/true app").exits(0);
    sandbox
        .doctor("--launcher local -- ./app")
        .fails(&PTRACE)
        .says("cma-denied", "fail", &["not dumpable", "has mode 111"])
        .says("missing-library", "skipped", &["cannot be read"]);
}

#[test]
fn a_seccomp_filter_is_named_even_when_it_kills() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "confine.c", "confine", &[]);
    for (action, effect) in [("errno", "EPERM"), ("kill", "kills the caller")] {
        let checkup = sandbox.doctor(&format!("--launcher local --wrap './confine {action}'"));
        checkup.fails(&["cma-denied"]).says("cma-denied", "fail", &[effect, "seccomp"]);
    }
}

#[test]
fn charliecloud_is_cured_by_join() {
    let sandbox = Sandbox::new();
    let image = empty_image(&sandbox);
    let doctor =
        |options: &str| sandbox.doctor_after("", OWN_SHM, &format!("{MPICH} --wrap 'ch-run {options} {image} --'"));
    let checkup = doctor("").fails(&PTRACE).says("cma-denied", "fail", &["user namespaces", "--join"]);
    assert_eq!(checkup.json["runtime"], "charliecloud");
    // Without a tag, it joins the ranks that have one parent.
    doctor("--join-ct 2").fails(&[]).says("cma-denied", "ok", &[]);
}

/// A program that is at `/mnt/app` in the image, and nowhere on the host.
fn in_charliecloud(sandbox: &Sandbox, options: &str) -> String {
    let image = empty_image(sandbox);
    sandbox.compile("mpicc.mpich", "ring.c", "image/mnt/app", &[]);
    format!("--base-wrap 'ch-run -b /usr {options} {image} --'")
}

#[test]
fn a_program_that_exists_only_in_an_image_gets_the_launcher_of_its_mpi() {
    let sandbox = Sandbox::new();
    let wrap = in_charliecloud(&sandbox, "");
    let report = sandbox
        .launchprobe(&format!("run -n 2 {SEVERAL_TRIALS} --format json {wrap} --try UCX_TLS=sysv,self -- /mnt/app"));
    let report = report.exits(1).json();
    assert_eq!(report["software"][0]["launcher_kind"], "hydra");
    assert_eq!([0, 1].map(|cell| &report["cells"][cell]["failures"]), [5, 0], "{report:#}");
    assert_eq!(report["causes"][0]["id"], "proc-fd-access");
    sandbox.doctor(&format!("-n 2 {wrap} -- /mnt/app")).says("pmi-mismatch", "ok", &["MPICH"]);
    sandbox.launchprobe(&format!("run {wrap} -- /mnt/none")).exits(2).warns("inside the image");
}

#[test]
fn ranks_that_are_joined_by_their_parent_pass_fail_and_hang_as_any_do() {
    let sandbox = Sandbox::new();
    let wrap = in_charliecloud(&sandbox, "--join-ct 2");
    let trial = |options: &str, code| {
        let args = format!("run -n 2 --trials 1 --only --cache warm --no-discover --format json {wrap} {options}");
        sandbox.in_namespaces("", OWN_SHM, &format!("launchprobe {args}")).exits(code).json()
    };
    assert_eq!(trial("-- /mnt/app", 0)["verdict"], "healthy");
    // A rank can only join one that is still there.
    let meet = "touch /tmp/rank$PMI_RANK; until [ -e /tmp/rank0 ] && [ -e /tmp/rank1 ]; do sleep 0.1; done";
    let failed = trial(&format!("--launcher hydra --timeout 60s -- sh -c '{meet}; exit $((PMI_RANK * 7))'"), 1);
    assert_eq!(failed["failed_trials"][0]["seen"]["first_failure"]["status"]["code"], 7, "{failed:#}");
    let name = sandbox.root().file_name().unwrap().display();
    // A rank that starts in the last third of its deadline is still advancing, so the first two must be ample.
    let hung = trial(&format!("--launcher local --timeout 9s -- bash -c 'exec -a {name}-rank sleep 200'"), 1);
    assert_eq!(hung["failed_trials"][0]["outcome"], "hung", "{hung:#}");
    sandbox.shell(&format!("! grep -qs '^{name}-rank' /proc/[0-9]*/cmdline")).exits(0);
}

#[test]
#[ignore = "slow: needs apptainer on PATH or in $LAUNCHPROBE_APPTAINER, which conda-forge has and Debian does not"]
fn apptainer_is_cured_by_sharens() {
    let sandbox = Sandbox::new();
    let apptainer = std::env::var_os("LAUNCHPROBE_APPTAINER").unwrap_or("apptainer".into());
    let (apptainer, image) = (which::which(apptainer).unwrap(), empty_image(&sandbox));
    let wrap = |options| format!("{} exec --userns -B /usr {options} {image}", apptainer.display());
    let doctor = |options| sandbox.doctor(&format!("{MPICH} --wrap '{}'", wrap(options)));
    let checkup = doctor("").fails(&PTRACE).says("proc-fd-access", "fail", &["user namespaces", "--sharens"]);
    assert_eq!(checkup.json["runtime"], "apptainer");
    doctor("--sharens").fails(&[]).says("proc-fd-access", "ok", &[]).says("cma-denied", "ok", &[]);
    sandbox.compile("mpicc.mpich", "ring.c", "image/mnt/app", &[]);
    for (options, code) in [("", 1), ("--sharens", 0)] {
        sandbox.launchprobe(&format!("run -n 2 --trials 2 --base-wrap '{}' -- /mnt/app", wrap(options))).exits(code);
    }
    doctor("--containall").says("shm-isolated", "fail", &[]).says("sysv-ipc", "fail", &["IPC namespaces"]);
}

#[test]
fn the_probe_starts_in_an_image_without_launchprobe_or_a_usable_glibc() {
    let sandbox = Sandbox::new();
    sandbox.write("old/libc.so.6", "too old to load");
    let image =
        "bwrap --tmpfs / --proc /proc --dev-bind /dev /dev --ro-bind old /lib --clearenv --setenv LD_LIBRARY_PATH /lib";
    sandbox.doctor(&format!("--launcher local --wrap '{image}'")).says("launch", "ok", &[]).says(
        "shm-isolated",
        "ok",
        &[],
    );
}

#[test]
fn where_descriptors_cannot_be_used_the_binds_that_it_names_are_enough() {
    let sandbox = Sandbox::new();
    let image = "bwrap --tmpfs / --dev-bind /dev /dev";
    let refused = sandbox.launchprobe(&format!("doctor --launcher local --wrap '{image}'")).exits(2);
    let (_, binds) = refused.stderr.split_once("(SOURCE:TARGET): ").unwrap();
    let binds: String = binds.split_whitespace().map(|pair| format!(" --ro-bind {}", pair.replace(':', " "))).collect();
    sandbox.doctor(&format!("--launcher local --wrap '{image}{binds}'")).says("shm-isolated", "ok", &[]).says(
        "proc-fd-access",
        "fail",
        &["/proc is not mounted"],
    );
}

#[test]
fn run_sets_its_own_peer_access_beside_the_logs_causes() {
    let sandbox = Sandbox::new();
    let Some(probe) = sandbox.mpich_probe() else { return };
    let args = format!(
        "run -n 2 {SEVERAL_TRIALS} --cache warm --storm none --details --mpi-probe {} --wrap '{USER_NAMESPACE}'",
        probe.display()
    );
    sandbox.launchprobe(&args).exits(1).prints("(proc-fd-access)").prints("different user namespaces");
}

#[test]
fn run_says_when_the_log_blames_a_mechanism_that_worked() {
    let sandbox = Sandbox::new();
    let line = "[1.5] [n1:7:0] mm_posix.c:219 UCX ERROR open(file_name=/proc/8/fd/33 flags=0x0) failed: No such file or directory";
    sandbox.script("complain", &format!("#!/bin/sh\n\"$@\" && echo '{line}' >&2\n"));
    sandbox
        .launchprobe("run -n 2 --trials 1 --no-discover --storm none --workload none --details --wrap ./complain")
        .prints("/proc/PID/fd/N worked just before MPI_Init in 1 trial");
}
