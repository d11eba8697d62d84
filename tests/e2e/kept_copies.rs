//! A copy changes nothing of its original, and a kept one never runs old code.

use std::fs;

use crate::support::{Sandbox, Staged};

const PYTHON: &str = "/usr/bin/python3";
/// As a relocatable install does, it sets itself up again wherever it finds itself.
const RELOCATES: &str = r#"#!/bin/sh
here=$(dirname "$0")
case $here in */launchprobe-*) echo "$here" >"$here/paths.cfg"; rm -rf "$here"/cache/*; echo >"$here/../etc/site.cfg" ;; esac
"#;

fn outline(sandbox: &Sandbox) -> String {
    sandbox.shell("find top -type f -exec md5sum {} + | sort").stdout
}

#[test]
fn a_copy_writes_and_deletes_only_its_own_files() {
    for marks in ["true", "mkdir top/lib top/.spack"] {
        let sandbox = Sandbox::new();
        sandbox.script("top/bin/app", RELOCATES);
        for name in ["top/bin/paths.cfg", "top/bin/cache/deep/table", "top/etc/site.cfg"] {
            sandbox.write(name, "original");
        }
        sandbox.shell(marks).exits(0);
        let before = outline(&sandbox);
        let (report, _) = sandbox.run_from_copy("--launcher local -- top/bin/app");
        assert!(!report.to_string().contains("existed before"), "{report}");
        let staged = sandbox.stage("--launcher local -- top/bin/app");
        sandbox.shell(&format!("{0} && {0}", staged.script)).exits(0);
        assert_eq!(outline(&sandbox), before);
        assert_ne!(fs::read(staged.path(sandbox.path("top/bin/paths.cfg"))).unwrap(), b"original");
    }
}

#[test]
fn a_write_through_a_link_that_had_to_stay_stops_the_run_and_is_warned_of_in_a_kept_copy() {
    let sandbox = Sandbox::new();
    sandbox.script("top/bin/app", RELOCATES);
    sandbox.write("top/etc/site.cfg", "original");
    (0..300).for_each(|number| drop(sandbox.write(format!("top/bin/cache/{number}"), "original")));
    let before = outline(&sandbox);
    sandbox.dir("job/there");
    let run =
        sandbox.shell("cd job; launchprobe run --launcher local -n 1 --at there --yes --out run -- ../top/bin/app");
    run.exits(2).warns("300 files that existed before");
    sandbox.launchprobe("restore job/run").exits(0);
    assert_eq!(outline(&sandbox), before);
    sandbox
        .stage("--launcher local -- top/bin/app")
        .said
        .warns("bin/cache, and a write through a link changes the original");
}

#[test]
fn start_refuses_changed_code_with_a_command_that_stages_it_again() {
    let sandbox = Sandbox::new();
    sandbox.write("module.py", "VERSION = 1\n");
    sandbox.write("v.py", "import module\nprint('version', module.VERSION, 1)\n");
    sandbox.shell(&format!("{PYTHON} -m venv --without-pip env")).exits(0);
    let mut staged = sandbox.stage("--launcher local -- env/bin/python v.py");
    let start = |staged: &Staged| sandbox.shell(&format!("{} v.py", staged.script));
    // Running the original makes caches, which are no change.
    sandbox.shell("env/bin/python v.py; mkdir $(echo env/lib/*/site-packages)/__pycache__").exits(0);
    start(&staged).exits(0).prints("version 1 1");
    for (change, named, printed) in [
        ("sed -i 's/, 1)/, 2)/' v.py", "work/v.py has changed", "version 1 2"),
        ("echo 'VERSION = 3' >module.py; rm -r __pycache__", "work/module.py has changed", "version 3 2"),
        ("mkdir $(echo env/lib/*/site-packages)/new-1.0.dist-info", "site-packages have changed", "version 3 2"),
    ] {
        sandbox.shell(change).exits(0);
        let refused = start(&staged).exits(2).warns(named);
        assert!(refused.stdout.is_empty(), "{refused}");
        let again = refused.stderr.lines().last().unwrap().replace("stage --to", "stage --format json --to");
        staged = Staged::of(sandbox.shell(&format!("cd / && {again}")));
        start(&staged).exits(0).prints(printed);
    }
}

#[test]
fn start_refuses_a_rebuilt_executable_and_follows_changed_data() {
    let sandbox = Sandbox::new();
    sandbox.compile("cc", "whence.c", "top/real", &[]);
    sandbox.script(
        "top/app",
        "#!/bin/sh\nhere=$(dirname \"$0\")\ncat \"$here/input\"\n[ -z \"$1\" ] || echo >\"$here/$1\"\n\"$here/real\"\n",
    );
    sandbox.write("top/input", "first input");
    let staged = sandbox.stage("--launcher local -- top/app");
    sandbox.write("top/input", "second input");
    sandbox.shell(&format!("{} result", staged.script)).exits(0).prints("second input");
    sandbox.launchprobe("clean --kept copies").exits(0).prints("a program has written").prints("top/result");
    sandbox.compile("cc", "whence.c", "top/real", &["-O1"]);
    sandbox.shell(&staged.script).exits(2).warns("top/real has changed").warns("launchprobe stage --to");
}

#[test]
fn start_notices_a_repointed_link_a_replaced_package_and_shipped_data() {
    for change in ["ln -sfn v2 current", "rm -r v1/package; touch v1/package.py", "echo new >tables/a"] {
        let sandbox = Sandbox::new();
        for name in ["v1/package/__init__.py", "v2/app.py", "tables/a"] {
            sandbox.write(name, "\n");
        }
        sandbox.write("v1/app.py", "import package\n");
        sandbox.shell("ln -s v1 current").exits(0);
        let staged = sandbox.stage(&format!("--launcher local --ship tables -- {PYTHON} current/app.py"));
        sandbox.shell(&staged.script).exits(0);
        sandbox.shell(&format!("{change}; {}", staged.script)).exits(2).warns("Stage it again");
    }
}

#[test]
fn what_a_program_has_written_into_a_kept_copy_is_neither_replaced_nor_removed() {
    let sandbox = Sandbox::new();
    sandbox.script("top/app", "#!/bin/sh\n[ -z \"$1\" ] || echo \"$1\" >\"$(dirname \"$0\")/results/out\"\n");
    let original = sandbox.write("top/results/out", "old");
    let staged = sandbox.stage("--launcher local -- top/app");
    sandbox
        .shell(&format!("sleep 0.02; {0} precious; echo newer >top/results/out; {0}", staged.script))
        .exits(0)
        .warns("keeps its own");
    sandbox.launchprobe("clean --kept copies").exits(0).prints("a program has written");
    assert_eq!(fs::read(staged.path(&original)).unwrap(), b"precious\n");
    staged.said.warns("results/out, went into the copy, and changes to them stay in the copy");
    let excluded = sandbox.stage("--launcher local --exclude results -- top/app");
    sandbox.shell(&format!("{} wanted; cat top/results/out", excluded.script)).prints("wanted");
}

#[test]
fn the_check_looks_at_the_original_once_a_node_and_at_an_environment_as_a_whole() {
    let sandbox = Sandbox::new();
    let packages = "cd env/lib/*/site-packages; for n in $(seq 100); do echo >m$n.py; echo import m$n; done";
    sandbox.shell(&format!("{PYTHON} -m venv --without-pip env; mkdir app; ({packages}) >app/v.py")).exits(0);
    let staged = sandbox.stage("--launcher local -- env/bin/python app/v.py");
    let original = sandbox.path("").display().to_string();
    let launch = format!("timeout 100 mpirun.openmpi --oversubscribe -n 8 {} -c pass", staged.script);
    let count = format!("grep -c -e '\"{original}env' -e '\"{original}app' calls");
    let calls = sandbox.shell(&format!("strace -f --seccomp-bpf -e trace=%file -o calls {launch} && {count}")).exits(0);
    // Under load, a late rank looks for itself.
    assert!((2..8 * 2).contains(&calls.stdout.trim().parse().unwrap()), "{calls}");

    sandbox.write("app/v.py", "");
    let refused = sandbox.shell(&format!("launchprobe local -n 8 -- sh -c '{} -c print\\(1\\); true'", staged.script));
    assert_eq!((refused.stderr.matches("Stage it again").count(), &*refused.stdout), (8, ""), "{refused}");
}
