//! Launchers, allocations and plans, on one machine. Scripts stand in for the schedulers that cannot
//! run here, so those tests show the command lines and nothing of the schedulers themselves.

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use crate::support::Sandbox;

const ONE_TRIAL: &str = "-n 1 --at . --no-in-place --no-discover --trials 1 --format json";

fn commands(dry_run: &Value) -> Vec<&str> {
    dry_run["cells"].as_array().unwrap().iter().map(|cell| cell["command"].as_str().unwrap()).collect()
}

#[test]
fn a_pbs_job_with_pals_gets_its_mpiexec_without_transfer() {
    let sandbox = Sandbox::new();
    sandbox.script("site/mpiexec", "#!/bin/sh\necho mpiexec version 1.8.0 revision 1\n");
    sandbox.write("nodes", "x1\nx1\nx2\nx2\nx3\nx3\n");
    let run = "launchprobe run --dry-run --format json -N 2,3 --launcher-args '--gpu-bind list:0' -- true";
    let plan = sandbox.shell(&format!("PATH=$PWD/site:$PATH PBS_NODEFILE=nodes {run}")).exits(0).json();
    let [two, three] = commands(&plan)[..] else { panic!("{plan:#}") };
    assert!(two.contains("site/mpiexec -n 4 --no-transfer --ppn 2 --hosts x1,x2 --gpu-bind list:0 "), "{two}");
    assert!(three.contains(" -n 6 --no-transfer --ppn 2 --hosts x1,x2,x3 "), "{three}");
    assert!(!plan["helper"].as_str().unwrap().contains("gpu"), "{plan:#}");
    assert_eq!(plan["launches"], 11);
    assert!(!sandbox.path("launchprobe-runs").exists());
}

#[test]
fn flux_inside_a_slurm_job_is_the_allocation() {
    let sandbox = Sandbox::new();
    let flux = "#!/bin/sh\ncase $2 in hostlist) echo 'f[08-11]' ;; timeleft) echo 4294967295 ;; *) exit 1 ;; esac\n";
    sandbox.script("site/flux", flux);
    let job = "PATH=$PWD/site:$PATH FLUX_URI=local:///none SLURM_JOB_ID=1 SLURM_JOB_NODELIST=other";
    let run = sandbox.shell(&format!("{job} launchprobe run --dry-run -N 3 --ranks-per-node 2 -- true"));
    run.exits(0)
        .prints("flux run --verbose --nodes=3 --tasks-per-node=2 '--requires=host:f[08-10]'")
        .prints(" agent ORDER\n")
        .prints("Nothing was launched");
}

#[test]
fn a_login_node_is_told_how_to_get_an_allocation() {
    let sandbox = Sandbox::new();
    sandbox.script("site/salloc", "#!/bin/sh\nexit 1\n");
    let run = |args| sandbox.shell(&format!("PATH=$PWD/site:$PATH launchprobe run {args} -- true"));
    run("-N 8 --ranks-per-node 2 --launcher-args=-v").exits(2).warns("salloc --nodes=8 --ntasks-per-node=2");
    run("--launcher local --cache warm --at . --trials 1").exits(0).warns("salloc --nodes=1 --ntasks-per-node=4");
}

#[test]
fn past_64_nodes_nothing_is_launched_without_consent() {
    let sandbox = Sandbox::new();
    sandbox.script("launch", "#!/bin/sh\ntouch launched\n");
    let job = "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n[1-65] SLURM_JOB_END_TIME=$(($(date +%s) + 3600))";
    let run =
        |args| sandbox.shell(&format!("{job} launchprobe run --launcher-template './launch {{ranks}}' {args} -- true"));
    run("").exits(2).warns("node-hours").warns("--yes");
    assert!(!sandbox.path("launched").exists());
    run("--yes").exits(2).warns("started nothing on the nodes");
    assert!(sandbox.path("launched").exists());
}

#[test]
fn the_site_plans_give_their_sites_command_lines() {
    let sandbox = Sandbox::new();
    let plans = [
        ("perlmutter", 8, "srun --nodes=77 --ntasks=308 --ntasks-per-node=4 "),
        ("frontier", 6, " -c7 --gpus-per-task=1 --gpu-bind=closest "),
        ("aurora", 6, "mpiexec -n 768 --no-transfer --ppn 12 --cpu-bind=list:1-8:9-16:"),
        ("tuolumne", 16, "flux run --verbose --nodes="),
    ];
    for (site, cells, words) in plans {
        let plan = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("env/plans/{site}.toml"));
        sandbox.write("plan.toml", fs::read(plan).unwrap());
        let variables = "CFS=/global/cfs/cdirs SCRATCH=/pscratch/me PROJECT=m1 USER=me";
        let run =
            sandbox.shell(&format!("{variables} launchprobe run --plan plan.toml --dry-run --format json -- true"));
        let plan = run.exits(0).json();
        assert!(commands(&plan).len() == cells && commands(&plan)[cells - 1].contains(words), "{plan:#}");
    }
}

#[test]
fn a_template_starts_ranks_and_the_stored_plan_runs_again() {
    let sandbox = Sandbox::new();
    let template = "--launcher-template 'mpirun.mpich -np {ranks} {args} {command}' --launcher-args '-genv MARK x'";
    let program = "sh -c 'echo $MARK$PMI_RANK >>ranks'";
    sandbox.launchprobe(&format!("run {template} -n 1,2 --trials 1 --no-discover --out one -- {program}")).exits(0);
    // As the batch template would, in a job on this node.
    sandbox.write("run.pbs", include_str!("../../env/batch/run.pbs"));
    sandbox.shell("hostname >nodes; PBS_NODEFILE=nodes PBS_O_WORKDIR=$PWD PLAN=one/plan.toml bash run.pbs").exits(0);
    sandbox.shell("sort ranks | uniq -c").prints("4 x0 2 x1");
}

#[test]
fn the_wait_for_a_step_is_no_part_of_its_time() {
    let sandbox = Sandbox::new();
    let launch = r#"#!/bin/sh
        if rm trial 2>/dev/null; then
            echo 'srun: Job 1 step creation temporarily disabled, retrying (Requested nodes are busy)' >&2
            sleep 2; date +%s.%N >granted; echo 'srun: Step created for job 1' >&2
        fi
        exec launchprobe local -n "$@""#;
    sandbox.script("launch", launch);
    let options = "--launcher-template './launch {ranks} --' --before 'touch trial'";
    let run = sandbox.launchprobe(&format!("run {ONE_TRIAL} {options} -- true")).exits(0).json();
    let granted: f64 = fs::read_to_string(sandbox.path("granted")).unwrap().trim().parse().unwrap();
    let since_then = UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - granted;
    assert_eq!(run["cells"][0]["outcomes"], json!({"pass": 1}));
    assert!(run["cells"][0]["wall_s"]["median"].as_f64().unwrap() <= since_then, "{since_then}: {run:#}");
}

#[test]
fn a_step_that_the_program_starts_itself_takes_nothing_off_its_time() {
    let program = "sh -c 'sleep 0.3; echo srun: Step created for job 1 >&2'";
    let run = Sandbox::new().launchprobe(&format!("run {ONE_TRIAL} --launcher local -- {program}")).exits(0).json();
    assert!(run["cells"][0]["wall_s"]["median"].as_f64().unwrap() >= 0.3, "{run:#}");
}

#[test]
fn a_rank_outlives_a_go_between_that_exits() {
    let sandbox = Sandbox::new();
    // The go-between stays until the program runs, and the program until the go-between is gone.
    let launch = r#"#!/bin/sh
        shift; rm trial 2>/dev/null || exec env PMI_RANK=0 "$@"
        { sh -c 'PMI_RANK=0 "$@" & until [ -e running ]; do sleep 0.05; done' sh "$@"; touch gone; } | cat"#;
    sandbox.script("launch", launch);
    let options = "--launcher-template './launch {ranks}' --before 'touch trial'";
    let program = "sh -c 'touch running; until [ -e gone ]; do sleep 0.05; done; sleep 0.2; touch finished'";
    sandbox.launchprobe(&format!("run {ONE_TRIAL} {options} -- {program}")).exits(0);
    assert!(sandbox.path("finished").exists());
}

#[test]
fn ignored_sigchld_and_a_programs_orphans_make_no_hang() {
    let sandbox = Sandbox::new();
    sandbox.script("launch", "#!/bin/sh\nshift; exec env --ignore-signal=CHLD PMI_RANK=0 \"$@\"\n");
    sandbox.script(
        "app",
        "#!/bin/sh\n(sleep 0.1 & echo $! >orphan)\nwhile kill -0 $(cat orphan) 2>/dev/null; do sleep 0.05; done\n",
    );
    let run = format!("launchprobe run {ONE_TRIAL} --launcher-template './launch {{ranks}}' -- ./app");
    let run = sandbox.shell(&format!("env --ignore-signal=CHLD {run}")).exits(0).json();
    assert_eq!(run["cells"][0]["outcomes"], json!({"pass": 1}));
}

#[test]
fn of_two_probes_for_one_family_the_loaded_install_gets_its_own() {
    let sandbox = Sandbox::new();
    // One install lies within the other's prefix, as /usr/local does.
    let install = format!(
        r#"install() {{
            mkdir -p $1/bin $1/lib && printf '#!/bin/sh\necho "mpirun (Open MPI) 5.0"\n' >$1/bin/mpiexec && chmod +x $1/bin/*
            echo 'const char *self = "{{\"version\": \"{}\", \"library\": \"the '$2' MPI\"}}";' | cc -xc - -shared -o $1/lib/libmpi.so.40
            echo 'extern char *self; int puts(const char *); int main(void) {{ puts(self); }}' |
                cc -xc - -L$1/lib -l:libmpi.so.40 -Wl,-rpath,$PWD/$1/lib -o ../bin/launchprobe-mpi-$2
        }}; install usr/local inner && install usr outer"#,
        env!("CARGO_PKG_VERSION")
    );
    sandbox.shell(&install).exits(0);
    let run = |path: &str, options: &str| {
        sandbox.shell(&format!("PATH=$PWD/{path}/bin:$PATH launchprobe run --dry-run {options} 2>&1")).exits(0)
    };
    run("usr/local", "").prints("MPI: the inner MPI");
    run("usr", "").prints("MPI: the outer MPI");
    run("usr", "--launcher-path usr/local/bin/mpiexec").prints("MPI: the inner MPI");
}

#[test]
fn each_variant_finds_its_own_program_and_launcher() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.openmpi", "only_init.c", "a/app", &[]);
    sandbox.compile("mpicc.mpich", "only_init.c", "b/app", &[]);
    let variants = "--variant 'a=PATH=$PWD/a:$PATH' --variant 'b=PATH=$PWD/b:$PATH'";
    let run = sandbox.launchprobe(&format!("run {variants} -n 2 --trials 1 --no-discover --format json -- app"));
    let run = run.exits(0).warns("Launcher of a: openmpi").warns("Launcher of b: hydra").json();
    let outcomes: Vec<_> = run["cells"].as_array().unwrap().iter().map(|cell| &cell["outcomes"]).collect();
    assert_eq!(outcomes, [&json!({"pass": 1}); 2]);
}

#[test]
fn a_run_stops_before_its_allocation_ends_and_resumes_in_the_next() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\nmv ticket used-ticket 2>/dev/null || [ -e next ] || exec sleep 200\n");
    let job = |seconds| {
        format!("SLURM_JOB_ID=1 SLURM_JOB_NODELIST=$(hostname) SLURM_JOB_END_TIME=$(($(date +%s) + {seconds}))")
    };
    let run = "launchprobe run --launcher local --at . --no-in-place --no-discover --trials 3 --out run -- ./app";
    let first = sandbox.shell(&format!("{} {run}; ls -d launchprobe-*", job(3)));
    first.prints("no trial finished").prints("its time was up").warns("No such file");
    // The first trial passes, however busy the machine is, and the second is cut short.
    sandbox.write("ticket", "");
    let second = sandbox.shell(&format!("{} launchprobe run --resume run --yes; ls -d launchprobe-*", job(12)));
    second.prints("No failure in 1 trial").prints("its time was up").warns("No such file");
    sandbox.write("next", "");
    sandbox.shell(&format!("{} launchprobe run --resume run", job(600))).exits(0).prints("No failure in 3 trials");
}

#[test]
fn the_records_of_ten_thousand_ranks_are_taken_in_at_under_1_kb_each() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "../../benches/replay.c", "replay", &["-O2"]);
    sandbox.script("replay-launcher", include_str!("../../benches/replay-launcher"));
    let run = sandbox.shell(
        "seq -f nid%06g 0 999 >nodes
        REPLAY_DIR=$PWD PBS_NODEFILE=nodes launchprobe run --yes --no-discover --trials 1 --at . --no-in-place \
            -N 1000 --ranks-per-node 10 --launcher-template './replay-launcher {ranks} {ranks_per_node}'",
    );
    let run = run.exits(0).prints("No failure in 1 trial");
    assert!(!run.stdout.contains("did not arrive"), "{run}");
    let bytes: u64 = fs::read_to_string(sandbox.path("bytes")).unwrap().trim().parse().unwrap();
    assert!((3_000_000..10_000_000).contains(&bytes), "{bytes}");
}
