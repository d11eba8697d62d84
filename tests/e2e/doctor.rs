//! `doctor` on limits, directories, the network and the user's program.

use crate::support::{DoctorReport, Sandbox};

const LOCAL: &str = "--launcher local";
const OPEN_MPI: &str = "--launcher-path mpirun.openmpi";

#[test]
fn a_healthy_machine_fails_nothing_and_is_told_what_was_not_tried() {
    let sandbox = Sandbox::new();
    for launcher in [OPEN_MPI, "--launcher-path mpiexec.mpich", LOCAL] {
        let checkup = sandbox.doctor(launcher).fails(&[]).says("missing-library", "skipped", &["no program"]);
        ["shm-isolated", "sysv-ipc", "proc-fd-access", "cma-denied"]
            .iter()
            .fold(checkup, |checkup, id| checkup.says(id, "ok", &[]));
    }
    sandbox
        .launchprobe("doctor --launcher local -n 3 --try A=1 --wrap 'nice -n 1' -- true 'a b'")
        .exits(0)
        .prints("No check failed in 3 ranks")
        .prints("The program itself was not exercised")
        .prints("Next: launchprobe run --try A=1 --wrap 'nice -n 1' --ranks 3 -- true 'a b'");
    assert_eq!(sandbox.shell("find . \"$TMPDIR\" -mindepth 1").stdout, "");
}

#[test]
fn a_lone_rank_skips_the_mechanisms() {
    let sandbox = Sandbox::new();
    sandbox.doctor("--launcher local -n 1").fails(&[]).says("cma-denied", "skipped", &["only rank"]);
    sandbox.launchprobe("doctor --launcher local -n 1").prints("Nothing was checked between ranks");
}

#[test]
fn out_keeps_what_was_printed() {
    let sandbox = Sandbox::new();
    let checkup = sandbox.doctor("--launcher local --out kept");
    assert_eq!(sandbox.launchprobe("report kept --format json").json(), checkup.json);
    sandbox.launchprobe("report kept").prints("No check failed");
}

#[test]
fn shm_is_weighed_against_the_ranks_on_the_node() {
    let sandbox = Sandbox::new();
    let doctor = |size, args| {
        sandbox.doctor_after("", &format!("mount -t tmpfs -o size={size} shm /dev/shm"), &format!("{LOCAL} {args}"))
    };
    doctor("64m", "-n 12").fails(&[]);
    doctor("64m", "-n 16").fails(&["shm-space"]).says("shm-space", "fail", &["16 ranks"]);
    doctor("1g,nr_inodes=1", "-n 2").fails(&["shm-space"]).says("shm-space", "fail", &["no further file"]);
    doctor("8m", "-n 4").fails(&["shm-space"]);
    doctor("8m", "-n 4 --try UCX_TLS=^posix").fails(&[]);
}

#[test]
fn limits_are_those_of_the_ranks_and_not_of_the_shell() {
    let sandbox = Sandbox::new();
    let doctor = |limits| sandbox.doctor(&format!("{LOCAL} --wrap 'prlimit {limits}'"));
    doctor("--nofile=32").fails(&["open-files"]).says("open-files", "fail", &["is 32"]);
    doctor("--nofile=64 --memlock=0 --as=4000000000").fails(&[]).says("memory-registration", "warn", &["0 B"]).says(
        "address-space",
        "warn",
        &["3.7 GiB"],
    );
}

#[test]
fn what_stops_the_launcher_itself_is_still_found() {
    let sandbox = Sandbox::new();
    let args = format!("doctor --format json {OPEN_MPI}");
    DoctorReport::from(sandbox.shell(&format!("ulimit -n 32; launchprobe {args}"))).says(
        "open-files",
        "fail",
        &["is 32"],
    );
    sandbox.doctor_after("", "mount -t tmpfs -o ro tmp $TMPDIR", OPEN_MPI).fails(&["launch", "session-dir"]).says(
        "session-dir",
        "fail",
        &["EROFS"],
    );
}

#[test]
fn a_small_tmpdir_fails_and_a_long_one_only_warns() {
    let sandbox = Sandbox::new();
    let small = "mount -t tmpfs -o size=64k tmp $TMPDIR";
    sandbox.doctor_after("", small, OPEN_MPI).fails(&["session-dir"]).says(
        "session-dir",
        "fail",
        &["PMIX_MCA_gds=hash"],
    );
    sandbox.doctor_after("", small, &format!("{OPEN_MPI} --try PMIX_MCA_gds=hash")).fails(&[]);
    let long = sandbox.dir("x".repeat(190));
    sandbox.doctor(&format!("{LOCAL} --try TMPDIR={}", long.display())).fails(&[]).says(
        "session-dir",
        "warn",
        &["characters"],
    );
}

#[test]
fn a_host_name_that_does_not_resolve_is_flagged() {
    let checkup = Sandbox::new().doctor_after("--uts --net", "hostname nowhere", LOCAL);
    checkup.says("hostname-resolution", "warn", &["nowhere", "does not resolve"]);
}

/// Ordinary files and directories stand in for the drivers' own.
#[test]
fn devices_that_do_not_work_and_ports_that_are_down_are_flagged() {
    let setup = "mkdir dev && mount --rbind /dev dev && mount -t tmpfs dev /dev && mkdir /dev/shm && ln -s $PWD/dev/null /dev \
                 && touch /dev/xpmem && install -m 0 dev/null /dev/knem && mount -t tmpfs sys /sys/class \
                 && (mkdir -p /sys/class/infiniband/mlx5_0/ports/1 && cd $_ && echo '1: DOWN' >state && echo '2: Polling' >phys_state)";
    Sandbox::new()
        .doctor_after("", setup, LOCAL)
        .says("xpmem", "warn", &["ENOTTY"])
        .says("knem", "warn", &["EACCES"])
        .says("fabric-ports", "warn", &["mlx5_0:1 is DOWN (Polling)"]);
}

#[test]
fn locations_and_programs_on_a_noexec_mount_fail() {
    let sandbox = Sandbox::new();
    let setup = "mkdir -p bad 'gööd one' && mount -t tmpfs -o noexec bad bad && cp /bin/true bad/app";
    sandbox
        .doctor_after("", setup, &format!("{LOCAL} --at bad --at 'gööd one' --at missing"))
        .fails(&["noexec-mount", "location"])
        .says("noexec-mount", "fail", &["bad is on a noexec mount", "gööd one allows execution"])
        .says("location", "fail", &["missing does not exist"])
        .says("file-locking", "ok", &[]);
    sandbox.doctor_after("", setup, &format!("{LOCAL} -- bad/app")).says("noexec-mount", "fail", &["bad/app"]);
}

#[test]
fn libraries_and_symbol_versions_are_resolved_without_running_the_program() {
    let sandbox = Sandbox::new();
    let build = r#"mkdir new old bad && echo 'int f(void) { return 0; }' >f.c
        for v in new old; do echo "$v { f; };" >map && cc -shared -fPIC f.c -Wl,--version-script=map -o $v/libf.so; done
        echo 'int f(void), creat(const char *, int); int main(void) { creat("ran", 0600); return f(); }' | cc -xc - -Lnew -lf -o app"#;
    sandbox.shell(build).exits(0);
    let args = |dir| format!("{LOCAL} --try LD_LIBRARY_PATH={} -- ./app", sandbox.path(dir).display());
    sandbox.doctor(&args("new")).fails(&[]).says("missing-library", "ok", &[]).says("abi-mismatch", "ok", &[]);
    sandbox.doctor(&args("old")).fails(&["abi-mismatch"]).says("abi-mismatch", "fail", &["version `new' not found"]);
    sandbox.doctor(&args("none")).fails(&["missing-library"]).says("missing-library", "fail", &["libf.so"]);
    let noexec = "mount -t tmpfs -o noexec bad bad && cp new/libf.so bad";
    sandbox.doctor_after("", noexec, &args("bad")).fails(&["noexec-mount"]).says("noexec-mount", "fail", &["libf.so"]);
    assert!(!sandbox.path("ran").exists());
}

#[test]
fn one_mpis_program_under_the_others_launcher_fails() {
    let sandbox = Sandbox::new();
    for (compiler, other) in [("mpicc.mpich", "mpirun.openmpi"), ("mpicc.openmpi", "mpiexec.mpich")] {
        sandbox.compile(compiler, "ring.c", "ring", &[]);
        sandbox.doctor("-n 2 -- ./ring").fails(&[]).says("pmi-mismatch", "ok", &[]);
        sandbox.doctor(&format!("-n 2 --launcher-path {other} -- ./ring")).fails(&["pmi-mismatch"]);
    }
}

#[test]
fn bad_usage_gets_one_message() {
    let sandbox = Sandbox::new();
    for (args, message) in [
        ("-- ./missing", "no such file"),
        ("-- mpirun -n 4 ./app", "starts with a launcher"),
        ("-- unshare -Ur ./app", "command as --wrap"),
        ("--wrap no-such-runtime", "not on PATH"),
        ("--launcher local --wrap false", "did not start under the wrap"),
        ("-n 2,4", "one size"),
        ("--launcher-path mpirun.openmpi --launcher-args=--no-such-option", "unknown option"),
        ("--launcher local --timeout 1s --wrap 'sh -c \"sleep 100\"'", "had not finished"),
    ] {
        assert_eq!(sandbox.launchprobe(&format!("doctor {args}")).exits(2).warns(message).stdout, "");
    }
}

#[test]
fn on_a_cluster_the_odd_nodes_are_named_and_the_rest_are_folded() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "ring.c", "ring", &[]);
    let faults = "on n3 mount -o remount,bind,noexec /tmp; on n4 mount -o remount,size=1m /dev/shm
        for n in n1 n2; do on $n sh -c 'ip link add docker0 type bridge && ip addr add 172.17.0.1/16 dev docker0 && ip link set docker0 up'; done";
    let lines = "launchprobe doctor --format json --ranks-per-node 2 --at /tmp --try TMPDIR=/mnt/shared \
                 --launcher srun --launcher-args=--mpi=pmix -- $WORK/ring";
    let Some(finished) = sandbox.on_cluster(faults, lines) else { return };
    DoctorReport::from(finished)
        .fails(&["shm-space", "pmi-mismatch", "noexec-mount"])
        .says("cma-denied", "ok", &["n[1-4]"])
        .says("shm-space", "fail", &["\"n4\"", "n[1-3]"])
        .says("noexec-mount", "fail", &["\"n3\""])
        .says("wrong-interface", "warn", &["docker0", "n[1-2]"])
        .says("session-dir", "warn", &["every node's session files"])
        .says("node-differences", "warn", &["size of /dev/shm", "\"n4\""]);
}
