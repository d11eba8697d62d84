//! `stage --pack` and `stage --from`.

use serde_json::{Value, json};

use crate::support::{Sandbox, Staged};

const PACK: &str = "stage --launcher local -n 1 --format json --pack";
const APP: &str = "import helper\nopen('launches', 'a').write('x')\nprint(helper.__file__, helper.VALUE)\n";

fn python_app(sandbox: &Sandbox) {
    sandbox.write("src/app.py", APP);
    sandbox.write("src/helper.py", "VALUE = 42\n");
}

fn unpack(sandbox: &Sandbox, args: &str) -> Staged {
    Staged::of(sandbox.launchprobe(&format!("stage --format json --from app.pack {args}")))
}

#[test]
fn one_launch_makes_a_pack_that_runs_wherever_it_is_unpacked() {
    let sandbox = Sandbox::new();
    sandbox.spack_tree("--disable-new-dtags");
    let app = sandbox.path("spack/app/bin/app");
    sandbox.script("bin/wrapper", &format!("#!/bin/sh\necho x >>launches\nexec \"{}\" \"$@\"\n", app.display()));
    let packed = sandbox.launchprobe(&format!("{PACK} app.pack -- bin/wrapper")).exits(0).json();
    assert_eq!(packed["pack_bytes"], sandbox.path("app.pack").metadata().unwrap().len());
    let copies = ["short", "\"it's a \\$longer one\""].map(|dir| unpack(&sandbox, &format!("--to {dir}")));
    assert_eq!(sandbox.shell("cat launches").stdout, "x\n");
    for copy in copies {
        copy.ran(sandbox.shell(&copy.script), &["bin/app", "libouter.so", "libinner.so"]);
        assert_eq!(copy.said.json()["files"], packed["files"]);
    }
}

#[test]
fn a_stale_a_damaged_and_a_foreign_file_are_refused_and_leave_nothing() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    let pack = |file: &str| sandbox.launchprobe(&format!("{PACK} {file} -- /usr/bin/python3 src/app.py"));
    pack("src/helper.py").exits(2).warns("something that is no pack has that name");
    pack("missing/app.pack").exits(2).warns("cannot write the pack");
    assert!(!sandbox.path("launches").exists());
    pack("app.pack").exits(0);

    let whole = std::fs::read(sandbox.path("app.pack")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
    let refuse = |file: &str| sandbox.launchprobe(&format!("stage --from {file} --to copies")).exits(2);
    for damaged in [flipped(100), flipped(whole.len() / 2), whole[..whole.len() - 1].to_vec()] {
        sandbox.write("damaged", damaged);
        refuse("damaged").warns("the pack is damaged or cut short");
    }
    refuse("src/app.py").warns("the file is no pack");
    refuse("src").warns("it is not a file");
    sandbox.write("src/helper.py", "VALUE = 1234\n");
    let stale = refuse("app.pack").warns("src/helper.py has changed since");
    assert_eq!(sandbox.names_in("copies"), [""; 0]);

    sandbox.shell(stale.stderr.lines().last().unwrap()).exits(0).prints("launchprobe stage --from");
    sandbox.shell("$(launchprobe stage --from app.pack --to copies --format script)").exits(0).prints("helper.py 1234");
}

#[test]
fn a_later_job_reuses_a_whole_copy_and_leaves_a_broken_one() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    sandbox.launchprobe(&format!("{PACK} app.pack -- /usr/bin/python3 src/app.py")).exits(0);
    let first = unpack(&sandbox, "--to copies");
    sandbox.shell(&first.script).exits(0);
    let second = unpack(&sandbox, "--to copies");
    assert_eq!([&first, &second].map(|it| it.said.json()["reused"].clone()), [false, true]);
    assert_eq!(first.root, second.root);

    std::fs::remove_file(first.path(sandbox.path("src/helper.py"))).unwrap();
    let third = unpack(&sandbox, "--to copies");
    assert!(third.root != first.root && first.root.exists());
    sandbox.shell(&third.script).exits(0).prints("42");

    let all = "for job in 1 2 3 4; do $(launchprobe stage --from app.pack --to raced --format script) & done; wait";
    assert_eq!(sandbox.shell(all).stdout.matches("helper.py 42").count(), 4);
}

#[test]
fn a_start_compiles_nothing_and_searches_for_no_copied_library() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    let line = format!("PYTHONDONTWRITEBYTECODE=1 launchprobe {PACK} app.pack -- /usr/bin/python3 src/app.py");
    sandbox.shell(&line).exits(0);
    assert_eq!(sandbox.names_in("src").len(), 2);
    let start = unpack(&sandbox, "--to copies").script;
    sandbox
        .shell(&format!("{start} -v src/app.py"))
        .exits(0)
        .warns("src/__pycache__/helper.cpython-3")
        .warns(".pyc matches");

    sandbox.spack_tree("--enable-new-dtags");
    sandbox.dir("modules/lib");
    let module = "export LD_LIBRARY_PATH=$PWD/modules/lib";
    sandbox.shell(&format!("{module}; launchprobe {PACK} app.pack -- spack/app/bin/app")).exits(0);
    let copy = unpack(&sandbox, "--to copies");
    let tried = |program: &str| sandbox.shell(&format!("{module}; LD_DEBUG=libs {program}"));
    assert!(tried("spack/app/bin/app").stderr.contains("modules/lib/libinner.so"));
    let from_copy = copy.ran(tried(&copy.script), &["libouter.so", "libinner.so"]).stderr;
    assert!(!from_copy.contains("modules/lib/libinner.so") && !from_copy.contains("modules/lib/libouter.so"));
}

#[test]
fn measuring_gives_the_break_even_and_offers_what_is_still_read_in_place() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    sandbox.write("tables/large.dat", "table");
    // The original is slow, and a later start needs a module that discovery did not.
    let late = "import os, time\nopen('tables/large.dat').read()\nif 'launchprobe-' not in __file__: time.sleep(2)\n";
    sandbox.write("src/helper.py", format!("VALUE = 0\n{late}if os.path.exists('launches'): import package\n"));
    sandbox.write("src/package/__init__.py", "");
    let program = "-- /usr/bin/python3 -B src/app.py";
    let packed =
        sandbox.launchprobe(&format!("{PACK} app.pack --exclude package --exclude tables {program}")).exits(0).json();
    assert_eq!(packed["left_behind"]["paths"], json!([sandbox.path("tables/large.dat")]));
    let unmeasured = unpack(&sandbox, "--to first").said.json();
    assert!(unmeasured["payoff"]["copy_seconds"].is_null() && unmeasured["payoff"]["original_seconds"].is_f64());

    let measured = unpack(&sandbox, &format!("--to second --measure --launcher local -n 1 {program}")).said.json();
    let saved = measured["payoff"]["saved_seconds"].as_f64().unwrap();
    assert_eq!(
        measured["payoff"]["launches_to_break_even"],
        (measured["seconds"].as_f64().unwrap() / saved).ceil() as u64
    );
    let paths = ["tables/large.dat", "src/package/__init__.py"].map(|path| sandbox.path(path));
    assert_eq!(measured["left_behind"]["paths"], json!(paths));
    sandbox
        .launchprobe(&format!("stage --launcher local -n 1 --pack app.pack --exclude tables {program}"))
        .prints("--ship /");
}

#[test]
fn a_group_can_read_what_was_staged_for_it_and_memory_is_warned_of() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    sandbox.shell("chmod 600 src/helper.py").exits(0);
    let program = "-- /usr/bin/python3 src/app.py";
    let closed = |paths: &str| sandbox.shell(&format!("find {paths} ! -type l ! -perm -g=r | wc -l")).stdout;
    sandbox.launchprobe(&format!("{PACK} app.pack {program}")).exits(0);
    assert_eq!(closed("app.pack"), "1\n");
    sandbox.launchprobe(&format!("{PACK} app.pack --group {program}")).exits(0).warns("Your group can now read");
    let lines = format!(
        "umask 077; launchprobe stage --group --from app.pack --to a &&
         launchprobe stage --group --launcher local -n 1 --to b {program}"
    );
    sandbox.shell(&lines).exits(0).warns("Your group cannot enter");
    assert_eq!(closed("app.pack a/* b/* ! -name .launchprobe-kept"), "0\n");

    let in_memory = sandbox.in_namespaces("", "mount -t tmpfs tmpfs a", "launchprobe stage --from app.pack --to a");
    in_memory.exits(0).warns("of each node's memory");
}

#[test]
fn a_pack_of_format_1_unpacks_and_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("app.pack", include_bytes!("../runs/format-1.pack"));
    let copy = unpack(&sandbox, "--to copies");
    sandbox
        .shell(&copy.script)
        .exits(0)
        .prints(&format!("{}/usr/local/share/greeting/data/text: hello", copy.root.display()));
}

#[test]
fn on_the_cluster_a_pack_goes_by_sbcast_by_mpi_or_by_the_file() {
    let sandbox = Sandbox::new();
    python_app(&sandbox);
    sandbox.script("broken/sbcast", "#!/bin/sh\necho 'sbcast: error: stand-in that fails' >&2; exit 1\n");
    let lines = "cp -r $WORK/src .; launchprobe stage -n 1 --pack app.pack -- /usr/bin/python3 src/app.py >/dev/null
        from() { ${LAUNCHPROBE:-launchprobe} stage --from app.pack --format json --to /tmp/$1 >$WORK/$1; }
        from sbcast; cp $WORK/sbcast $WORK/first; from sbcast; cp $WORK/sbcast $WORK/again
        srun -n1 -N1 -w n2 launchprobe clean --kept /tmp/sbcast >/dev/null; from sbcast
        export PATH=$WORK/broken:$PATH; from mpi
        mkdir alone; cp $(command -v launchprobe{,-agent}) alone; LAUNCHPROBE=alone/launchprobe from file
        srun -N4 -n4 sh -c 'for start in /tmp/*/launchprobe-*/start; do $start; done; ls -d /tmp/*/*-pack'
        head -c -9 app.pack >cut; PATH=${PATH#*:} launchprobe stage --from cut --to /tmp/cut; srun -N4 -n4 ls /tmp/cut";
    let Some(finished) = sandbox.on_cluster("", lines) else { return };
    let finished =
        finished.warns("Every node read the pack itself").warns("stand-in that fails").warns("damaged or cut");
    assert_eq!(finished.stdout.lines().filter(|line| line.starts_with("/tmp/") && line.ends_with(" 42")).count(), 12);
    assert_eq!(finished.stdout.lines().count(), 12, "{finished}");
    let route = |name: &str| {
        let said: Value = sandbox.shell(&format!("cat {name}")).json();
        assert_eq!(said["nodes"], "n[1-4]");
        said["sent_by"].clone()
    };
    let routes = ["first", "again", "sbcast", "mpi", "file"].map(route);
    assert_eq!(json!(routes), json!(["scheduler", null, "scheduler", "mpi", "file"]), "{finished}");
}
