//! The ways in which large sites launch: GPUs under real Slurm, and stand-ins for PALS and Flux.

use std::fs::read_to_string;

use serde_json::{Value, json};

use crate::support::{Finished, Sandbox};

const QUICK: &str = "--only --cache warm --no-discover --trials 1";
const NOTES_RANK: &str = "#!/bin/sh\necho \"$(hostname) ${CUDA_VISIBLE_DEVICES-none}\" >>\"${WORK:-$HOME}/ranks\"\n";

/// The lines that the ranks of `app` have written, sorted.
fn ranks(sandbox: &Sandbox) -> Vec<String> {
    let mut lines: Vec<_> = read_to_string(sandbox.path("ranks")).unwrap().lines().map(String::from).collect();
    lines.sort();
    lines
}

fn trials(sandbox: &Sandbox, run: &str) -> Vec<Value> {
    let journal = read_to_string(sandbox.path(run).join("journal.jsonl")).unwrap();
    let entries = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    entries.filter_map(|entry| entry.get("trial").cloned()).collect()
}

/// Runs 2 ranks a node on 1 and 4 nodes, each of which must see a GPU.
fn every_size_gets_gpus(salloc: &str, options: &str) -> Vec<String> {
    let sandbox = Sandbox::new();
    sandbox.script("app", NOTES_RANK);
    let run = format!("launchprobe run -N 1,4 --ranks-per-node 2 {QUICK} --launcher srun {options} -- $WORK/app");
    let Some(run) = sandbox.in_allocation(salloc, "", &run) else { return Vec::new() };
    let run = run.exits(0).prints("No failure in 2 trials");
    assert!(!run.stderr.contains("refused") && !run.stdout.contains("GPU"), "{run}");
    let ranks = ranks(&sandbox);
    assert!(ranks.len() == 10 && ranks.iter().all(|rank| rank.ends_with(['0', '1'])), "{ranks:?}");
    ranks
}

#[test]
fn a_count_of_gpus_for_the_whole_job_is_scaled_to_each_trial() {
    assert!(every_size_gets_gpus("-N 4 --ntasks-per-node 2 --gpus 8", "").iter().all(|rank| rank.ends_with("0,1")));
}

#[test]
fn a_count_of_gpus_in_the_launchers_arguments_is_scaled_too() {
    every_size_gets_gpus("-N 4 --ntasks-per-node 2 --gpus-per-node 2", "--launcher-args='-G 8'");
}

#[test]
fn ranks_counted_by_the_gpu_work_from_the_job_and_from_the_arguments() {
    every_size_gets_gpus("-N 4 -n 8 --ntasks-per-gpu 1", "");
    every_size_gets_gpus("-N 4 --ntasks-per-node 2 --gres gpu:2", "--launcher-args=--ntasks-per-gpu=1");
}

#[test]
fn a_gpu_for_each_rank_is_checked_in_the_ranks() {
    let sandbox = Sandbox::new();
    let run = format!("launchprobe run {QUICK} --launcher srun --launcher-args='--gpus-per-task 1");
    let lines = format!("{run}' --out $WORK/run -- true; {run} --task-prolog=/mnt/shared/hide' -- true");
    let hide = r"printf '#!/bin/sh\necho export CUDA_VISIBLE_DEVICES=-1\n' >hide; chmod +x hide";
    let Some(run) = sandbox.in_allocation("-N 4 -n 8 --gpus-per-task 1", hide, &lines) else { return };
    let run = run.exits(0);
    assert_eq!(run.stdout.matches("Each rank was to have 1 GPU, and some see 0.").count(), 1, "{run}");
    let mut bindings = trials(&sandbox, "run")[0]["seen"]["bindings"].as_array().unwrap().clone();
    bindings.sort_by_key(Value::to_string);
    assert_eq!(bindings.iter().map(|binding| &binding["gpus"]).collect::<Vec<_>>(), ["0", "1"]);
}

#[test]
fn a_shell_inside_a_step_passes_its_binding_to_no_trial() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "app",
        "#!/bin/sh\necho \"$(hostname) ${SLURM_CPU_BIND_TYPE-none}\" >>$WORK/ranks\n[ -z \"$SLURM_CPU_BIND_LIST\" ]\n",
    );
    let run = format!(
        "echo bound by $SLURM_CPU_BIND; launchprobe run -N 4 --ranks-per-node 2 {QUICK} --launcher srun -- $WORK/app"
    );
    sandbox.script("shell", &format!("#!/bin/sh\n{run}\n"));
    let lines = "script -qec 'srun -N 1 -n 1 --cpu-bind=mask_cpu:0x1 --pty $WORK/shell' /dev/null";
    let Some(run) = sandbox.in_allocation("-N 4 --ntasks-per-node 2 --gpus-per-node 2", "", lines) else { return };
    run.exits(0).prints("bound by quiet,mask_cpu:").prints("No failure in 1 trial");
    assert_eq!(ranks(&sandbox).len(), 8);
}

#[test]
fn a_heterogeneous_job_runs_in_its_first_component() {
    let sandbox = Sandbox::new();
    sandbox.script("app", NOTES_RANK);
    let run = format!("launchprobe run {QUICK} --launcher srun --at /tmp -- $WORK/app");
    let Some(run) = sandbox.in_allocation("-N 2 --ntasks-per-node 2 : -N 2 --gpus-per-node 2", "", &run) else {
        return;
    };
    run.exits(0).prints("No failure in 1 trial");
    assert_eq!(ranks(&sandbox).len(), 4);
}

/// A sandbox with the stand-ins on `PATH`.
fn with_stand_ins() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.script("app", NOTES_RANK);
    sandbox.write("nodes", "n1.cm.example.org\nn2.cm.example.org\nn3.cm.example.org\n");
    for name in ["../bin/flux", "../bin/mpiexec"] {
        sandbox.script(name, include_str!("../programs/stand_in_launchers.py"));
    }
    sandbox
}

fn under_flux(sandbox: &Sandbox, variables: &str, options: &str) -> Finished {
    sandbox.shell(&format!("FLUX_URI=local:///stand-in {variables} launchprobe run {options}"))
}

fn under_pals(sandbox: &Sandbox, options: &str) -> Finished {
    sandbox.shell(&format!("PBS_NODEFILE=nodes launchprobe run {QUICK} {options}"))
}

#[test]
fn under_the_flux_stand_in_a_quick_failure_keeps_its_rank_and_its_words() {
    let sandbox = with_stand_ins();
    sandbox.script("app", "#!/bin/sh\n[ $FLUX_TASK_RANK = 1 ] || exec sleep 200\necho 'ERROR: no input' >&2; exit 3\n");
    let run = under_flux(&sandbox, "", &format!("{QUICK} -- ./app"));
    run.exits(1).prints("rank 1 on n2").prints("exit code 3");
    sandbox.shell("cat launchprobe-runs/*/output/0001.log").prints("ERROR: no input");
}

#[test]
fn under_the_flux_stand_in_every_shape_has_whole_nodes() {
    for options in ["-N 3 --launcher-args='--gpus-per-node 2'", "-N 3 --launcher-args=-g1", "-n 7 --ranks-per-node 3"] {
        let sandbox = with_stand_ins();
        under_flux(&sandbox, "", &format!("{QUICK} {options} -- ./app")).exits(0);
        assert!(ranks(&sandbox).iter().all(|rank| rank.ends_with(" 0,1")), "{options}");
    }
}

#[test]
#[ignore = "slow: waits three times for a job to leave the queue"]
fn under_the_flux_stand_in_a_job_that_never_starts_is_cancelled() {
    let sandbox = with_stand_ins();
    let mut command = sandbox.launchprobe_command(&format!("run {QUICK} --timeout 1s -- ./app"));
    let run = Finished::from(command.envs([("FLUX_URI", "stand-in"), ("STAND_IN_BUSY", "1")]).output().unwrap());
    run.exits(2).warns("the scheduler refused the step 3 times");
    sandbox.shell("! ls queued-*").exits(0);
}

#[test]
fn under_the_flux_stand_in_a_waiting_job_is_cancelled_when_the_time_is_up() {
    let sandbox = with_stand_ins();
    under_flux(&sandbox, "STAND_IN_BUSY=1", &format!("{QUICK} --budget 15s -- ./app")).prints("its time was up");
    sandbox.shell("ls cancelled-* && ! ls queued-*").exits(0);
}

#[test]
fn a_flux_task_or_the_systems_instance_is_no_allocation() {
    let sandbox = with_stand_ins();
    sandbox.script("../bin/salloc", "#!/bin/sh\n");
    for variables in ["STAND_IN_OWNER=765", "FLUX_JOB_ID=f2"] {
        let run = under_flux(&sandbox, variables, "--launcher flux -n 1 -- ./app");
        run.exits(2).warns("this is not an allocation").warns("flux alloc --nodes=1");
    }
    assert!(!read_to_string(sandbox.path("calls")).unwrap().contains("run "));
}

#[test]
fn under_a_stand_in_for_spindle_locations_are_not_called_alike() {
    let sandbox = with_stand_ins();
    let options = "-N 1 --at copy=. --cache warm --no-discover --trials 1";
    let hidden = under_flux(&sandbox, "STAND_IN_SPINDLE=1", &format!("{options} -- ./app"));
    hidden.exits(2).prints("Spindle served the ranks' files").prints("--try SPINDLE_FLUXOPT=disable");
    let compared =
        under_flux(&sandbox, "STAND_IN_SPINDLE=1", &format!("{options} --try SPINDLE_FLUXOPT=disable -- ./app"));
    compared.exits(0).prints("No failure in 4 trials").prints("Spindle served");
}

#[test]
fn under_the_pals_stand_in_ppn_is_the_ranks_a_node_and_labels_are_no_output() {
    let sandbox = with_stand_ins();
    under_pals(&sandbox, "--launcher-args='--ppn 2 -l' --out run -- ./app").exits(0);
    let nodes: Vec<_> = ranks(&sandbox).iter().map(|rank| rank[..2].to_owned()).collect();
    assert_eq!(nodes, ["n1", "n1", "n2", "n2", "n3", "n3"]);
    assert_eq!(trials(&sandbox, "run")[0]["seen"]["output"], json!(null));
    let calls = read_to_string(sandbox.path("calls")).unwrap();
    assert!(calls.contains("--line-buffer --cpu-bind none --no-abort-on-failure --no-vni"), "{calls}");
    under_pals(&sandbox, "--ranks-per-node 1 --launcher-args='--ppn 2' -- ./app").exits(2).warns("Give only one");
}

#[test]
fn under_the_pals_stand_in_a_launch_that_the_network_refused_is_no_trial() {
    let sandbox = with_stand_ins();
    sandbox.write("short-of-vnis", "");
    under_pals(&sandbox, "-- ./app").exits(0).warns("No VNIs available").prints("No failure in 1 trial");
}

#[test]
fn ranks_on_other_nodes_than_planned_are_never_healthy() {
    let sandbox = with_stand_ins();
    let run = under_pals(&sandbox, "--launcher-args='--hosts n1,n1,n1' -- ./app");
    run.exits(2).prints("put 3 ranks on 1 node, up to 3 on one, and the plan has 3 nodes");
}

#[test]
fn ranks_that_share_one_cpu_are_reported() {
    let sandbox = Sandbox::new();
    let cpu = "$(awk '/Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)";
    let run = sandbox.shell(&format!("taskset -c {cpu} launchprobe run {QUICK} --launcher local -n 2 -- true"));
    run.exits(0).prints("2 ranks are bound to 1 CPU in all");
}

#[test]
fn each_sites_plan_prints_its_own_allocation_line() {
    let sandbox = Sandbox::new();
    for (plan, line) in [
        (include_str!("../../env/plans/aurora.toml"), "select=64 -l place=scatter -l walltime=01:00:00 -l filesystems"),
        (include_str!("../../env/plans/frontier.toml"), "salloc -N 64 -C nvme -t 60 --no-kill -A abc"),
        (include_str!("../../env/plans/perlmutter.toml"), "--ntasks-per-node 4 --gpus-per-node 4 --no-kill -A abc"),
        (include_str!("../../env/plans/tuolumne.toml"), "flux alloc --nodes=8 --queue=pdebug"),
    ] {
        sandbox.write("plan.toml", plan);
        let run =
            "PROJECT=abc USER=me CFS=/cfs SCRATCH=/scratch launchprobe run --plan plan.toml --dry-run -- true 2>&1";
        sandbox.shell(run).exits(0).prints(line);
    }
}
