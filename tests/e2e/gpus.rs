//! `doctor`'s checks of GPUs, against a stand-in for NVIDIA's driver, and of the network between nodes.

use crate::support::{DoctorReport, Sandbox};

/// With the stand-in driver, and programs `cuda12` and `cuda13` that link an empty runtime of that version.
fn with_driver() -> Sandbox {
    let sandbox = Sandbox::new();
    let shared = |file: &str| {
        sandbox.compile(
            "cc",
            "cuda_stand_in.c",
            &format!("lib/{file}"),
            &["-shared", "-fPIC", &format!("-Wl,-soname,{file}")],
        )
    };
    shared("libcuda.so.1");
    for version in [12, 13] {
        let runtime = shared(&format!("libcudart.so.{version}"));
        sandbox.compile(
            "cc",
            "whence.c",
            &format!("cuda{version}"),
            &["-Wl,--no-as-needed", runtime.to_str().unwrap()],
        );
    }
    sandbox.script("own", "#!/bin/sh\nCUDA_VISIBLE_DEVICES=$LAUNCHPROBE_LOCAL_RANK exec \"$@\"\n");
    sandbox
}

fn doctor(sandbox: &Sandbox, variables: &str, args: &str) -> DoctorReport {
    let line =
        format!("LD_LIBRARY_PATH=$PWD/lib {variables} launchprobe doctor --launcher local -n 2 --format json {args}");
    sandbox.shell(&line).into()
}

#[test]
fn a_driver_that_is_old_hangs_or_crashes_is_named() {
    let sandbox = with_driver();
    let both = "CUDA_VISIBLE_DEVICES=0,1";
    doctor(&sandbox, both, "-- ./cuda12").fails(&[]).says("gpu-driver", "ok", &["CUDA 12.4"]);
    doctor(&sandbox, both, "-- ./cuda13").fails(&["gpu-driver"]).says("gpu-driver", "fail", &["needs CUDA 13.0"]);
    for (fault, words) in [("hang", "did not start within 5 s"), ("crash", "SIGABRT"), ("mismatch", "DRIVER_MISMATCH")]
    {
        let report = doctor(&sandbox, &format!("STAND_IN={fault}"), "--timeout 10s -- ./cuda12");
        report.fails(&["gpu-driver"]).says("gpu-driver", "fail", &[words]);
    }
    sandbox.shell("rm lib/libcuda.so.1").exits(0);
    if !std::path::Path::new("/dev/nvidia0").exists() {
        doctor(&sandbox, "", "-- ./cuda12").fails(&[]).says("gpu-driver", "warn", &["built for CUDA 12.0"]);
        doctor(&sandbox, "", "").says("gpu-driver", "skipped", &[]).says("gpu-binding", "skipped", &[]);
    }
}

#[test]
fn ranks_that_collide_see_no_gpu_or_miss_their_peers_are_named() {
    let sandbox = with_driver();
    let binding =
        |variables, args, status, words| drop(doctor(&sandbox, variables, args).says("gpu-binding", status, &[words]));
    binding("CUDA_VISIBLE_DEVICES=0,1", "", "ok", "every rank sees 2 GPUs");
    binding("CUDA_VISIBLE_DEVICES=1", "", "warn", "2 ranks: GPU-22222222");
    binding("", "-- ./cuda12", "fail", "2 of 2 ranks see no GPU");
    binding("", "--wrap ./own", "ok", "and not its peers'");
    binding("MPICH_GPU_SUPPORT_ENABLED=1", "--wrap ./own", "warn", "cannot see their peers' GPUs");
    if std::thread::available_parallelism().unwrap().get() > 1 {
        doctor(&sandbox, "", "--wrap 'taskset -c 0'").says("cpu-binding", "warn", &["2 ranks are bound to 1 CPU"]);
    }
}

#[test]
fn an_mpi_that_is_asked_for_gpus_and_has_no_support_is_named() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.mpich", "ring.c", "ring", &[]);
    doctor(&sandbox, "", "-- ./ring").says("gpu-aware-mpi", "skipped", &["no setting asks"]);
    doctor(&sandbox, "MPIR_CVAR_ENABLE_GPU=1", "-- ./ring").says("gpu-aware-mpi", "warn", &["links no GPU library"]);

    let library = sandbox.compile("cc", "cuda_stand_in.c", "lib/libmpi_gnu_123.so.12", &["-shared", "-fPIC"]);
    let transport = sandbox.compile("cc", "cuda_stand_in.c", "lib/libmpi_gtl_cuda.so.0", &["-shared", "-fPIC"]);
    let [library, transport] = [&library, &transport].map(|path| path.to_str().unwrap());
    sandbox.compile("cc", "whence.c", "without", &["-Wl,--no-as-needed", library]);
    sandbox.compile("cc", "whence.c", "with", &["-Wl,--no-as-needed", library, transport]);
    doctor(&sandbox, "MPICH_GPU_SUPPORT_ENABLED=1", "-- ./without").says("gpu-aware-mpi", "fail", &["GTL"]);
    doctor(&sandbox, "MPICH_GPU_SUPPORT_ENABLED=1", "-- ./with").says("gpu-aware-mpi", "ok", &[]);
}

#[test]
fn each_node_must_reach_the_next_on_the_interface_that_the_job_chooses() {
    let sandbox = Sandbox::new();
    let root = "for n in 1 2 3 4; do on n$n ip link add side0 up type veth peer name end0; on n$n ip link set end0 up
        on n$n ip address add 172.31.0.$n/24 dev side0; done";
    let lines = "doctor() { env $2 launchprobe doctor -N 4 --ranks-per-node 1 --format json >$WORK/$1; }
        doctor right NCCL_SOCKET_IFNAME=eth; doctor wrong GLOO_SOCKET_IFNAME=side0; doctor absent NCCL_SOCKET_IFNAME==eth";
    let Some(_) = sandbox.on_cluster(root, lines) else { return };
    let report = |name: &str| DoctorReport::from(sandbox.shell(&format!("cat {name}")));
    report("right").says("node-to-node", "ok", &["n[1-4]", "with NCCL_SOCKET_IFNAME=eth", "by its host name"]);
    report("wrong").says("node-to-node", "fail", &["cannot reach n2 at 172.31.0.2, with GLOO_SOCKET_IFNAME=side0"]);
    report("absent").says("node-to-node", "fail", &["names no interface"]);
}
