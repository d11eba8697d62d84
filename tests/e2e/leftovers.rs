//! However a run ends, it leaves nothing, or nothing that `clean` does not remove.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Finished, Sandbox, eventually};

impl Sandbox {
    /// Runs lines of bash with a `/dev/shm` and process ids of their own, since other tests use the machine's.
    fn apart(&self, lines: &str) -> Finished {
        self.script(
            "lines",
            &format!("#!/bin/bash\nleft() {{ echo \"$1:\" $(ls -A /dev/shm) $(ls -A $TMPDIR) .; }}\n{lines}\n"),
        );
        self.shell("bwrap --dev-bind / / --tmpfs /dev/shm --unshare-pid --die-with-parent --proc /proc ./lines")
    }
}

#[test]
fn a_program_and_its_helpers_get_to_clean_up_when_a_launch_is_ended() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.py",
        "import os, time\nfrom multiprocessing import shared_memory\n\
         print('found', sum(name.startswith('psm_') for name in os.listdir('/dev/shm')), file=open('found', 'a'))\n\
         memory = shared_memory.SharedMemory(create=True, size=4096)\nprint('ready', flush=True)\ntime.sleep(600)\n",
    );
    let run = "launchprobe run -n 1 --only --trials 2 --launcher local --pass-on ready -- /usr/bin/python3 app.py";
    sandbox.apart(&format!("{run}; left after; cat found")).prints("after: .").prints("found 0 found 0 found 0");

    sandbox.script(
        "app",
        "#!/bin/sh\ntrap 'sleep 0.2; echo cleaned >>trapped; exit' TERM\nsh -c 'echo ready; exec sleep 600'\n",
    );
    sandbox.launchprobe("run -n 1 --only --trials 1 --launcher local --pass-on ready -- ./app").exits(0);
    sandbox
        .launchprobe("run -n 1 --only --trials 1 --launcher local --no-discover --no-trace --timeout 2s -- ./app")
        .exits(1);
    sandbox.shell("grep -c cleaned trapped").prints("3");
}

#[test]
fn clean_removes_a_killed_launchs_shared_memory_and_session_and_nobody_elses() {
    let sandbox = Sandbox::new();
    sandbox.compile("mpicc.openmpi", "picky.c", "picky", &[]);
    let done = sandbox.apart(
        r#"setsid launchprobe run -n 2 --only --no-discover --timeout 200s -- ./picky hang &>log &
        until [ "$(cat /dev/shm/.launchprobe-note-* 2>/dev/null | grep -o '_segment[^"]*' | sort -u | wc -l)" -ge 2 ]; do sleep 0.05; done
        touch /dev/shm/vader_segment.other.1; mkdir -p $TMPDIR/ompi.other/pid.1
        launchprobe clean >/dev/null; echo "alive: $(ls /dev/shm | wc -l)"
        all() { for child in $(cat /proc/$1/task/*/children); do all $child; done; echo $1; }
        started=$(all $!); kill -STOP $started; kill -KILL $started
        wait
        launchprobe clean; left after"#,
    );
    done.prints("alive: 3")
        .prints("Removed /dev/shm/vader_segment")
        .prints("after: vader_segment.other.1 ompi.other .");
}

#[test]
fn a_run_removes_the_shared_memory_of_ranks_that_were_killed() {
    let sandbox = Sandbox::new();
    let hold = "exec 3>/dev/shm/psm_$$ 4</dev/shm/psm_old 5>/dev/shm/dataset\nuntil grep -qs psm_$$ /dev/shm/.launchprobe-note-*; do sleep 0.05; done";
    sandbox.script("app", &format!("#!/bin/sh\n{hold}\nkill -KILL $$\n"));
    let run = "launchprobe run -n 1 --only --trials 1 --launcher local --no-trace -- ./app";
    sandbox
        .apart(&format!("touch /dev/shm/psm_old; {run}; left after"))
        .prints("ended with SIGKILL")
        .prints("after: dataset psm_old .");
}

#[test]
fn clean_removes_the_file_of_a_check_that_was_killed_and_no_lookalike() {
    let sandbox = Sandbox::new();
    sandbox.write("there/.launchprobe-7fffffff00000000", "the user's");
    let killed = "strace -f -o /dev/null -e trace=fsync -e inject=fsync:signal=KILL";
    sandbox.shell(&format!("{killed} launchprobe run --launcher local -n 1 --at there -- true"));
    assert_eq!(sandbox.names_in("there").len(), 2);
    sandbox.launchprobe("clean").exits(0).prints("Removed");
    assert_eq!(sandbox.names_in("there"), [".launchprobe-7fffffff00000000"]);
}

#[test]
fn a_schedulers_warning_or_a_quit_ends_a_run_as_sigterm_does() {
    for signal in [Signal::SIGUSR1, Signal::SIGQUIT] {
        let sandbox = Sandbox::new();
        sandbox.script("app", "#!/bin/sh\ncase $0 in */there/*) touch stalled; exec sleep 600 ;; esac\n");
        sandbox.dir("there");
        let mut command = sandbox.launchprobe_command("run --launcher local -n 1 --at there --timeout 200s -- ./app");
        let driver = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually("the program stalls", || sandbox.path("stalled").exists());
        kill(Pid::from_raw(driver.id().cast_signed()), signal).unwrap();
        Finished::from(driver.wait_with_output().unwrap()).exits(130).prints("interrupted");
        assert!(sandbox.tree("there").is_empty() && sandbox.processes().is_empty());
    }
}

#[test]
fn a_run_whose_directory_is_deleted_stops_and_keeps_its_journal_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.script("app", "#!/bin/sh\necho >>launches\n[ \"$(wc -l <launches)\" -lt 3 ] || rm -rf run\n");
    let run = sandbox.launchprobe("run --launcher local -n 1 --only --no-discover --out run -- ./app");
    run.exits(2).prints("was deleted").prints("rescued to");
    sandbox.shell("launchprobe report $TMPDIR/launchprobe-rescued-*").exits(0).prints("No failure in 2 trials");
}

#[test]
fn a_report_or_a_bundle_is_written_whole_or_not_at_all() {
    let sandbox = Sandbox::new();
    sandbox.launchprobe("run --launcher local -n 1 --only --trials 1 --out run -- true").exits(0);
    sandbox.dir("full");
    for options in ["--format html", "--bundle"] {
        let lines = format!(
            "echo old >full/f; launchprobe report run {options} -o full/f; echo $? $(ls -A full) $(cat full/f)"
        );
        sandbox.shell(&format!("bwrap --dev-bind / / --size 4096 --tmpfs $PWD/full sh -c '{lines}'")).prints("2 f old");
    }
    sandbox.shell("mkdir closed; seq 9999 >closed/f; chmod 555 closed; launchprobe report run -o closed/f").exits(0);
    sandbox.shell("chmod 755 closed; launchprobe report run | cmp - closed/f").exits(0);
    sandbox.shell("echo old >real; chmod 600 real; ln -s real link; launchprobe report run -o link").exits(0);
    sandbox
        .shell("stat -c %a real; head -c 10 real; launchprobe report run -o /dev/stdout | cat")
        .prints("600 No failureNo failure");
}
