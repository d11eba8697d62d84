//! What must not be stored, and what must not leave the site: secrets, `--anonymize` and `--bundle`.

use crate::support::Sandbox;

const SECRETS: [&str; 7] =
    ["in-env-1234", "in-url-1234", "in-try-1234", "in-wrap-1234", "in-arg-1234", "in-variant-1234", "in-file-1234"];
/// Says everything that it knows, and fails.
const TALKER: &str = "#!/bin/sh\necho \"$API_TOKEN $DB_PASSWORD $2\" >>given\nenv\n\
                      echo \"error: $API_TOKEN $DB_PASSWORD $WRAP_KEY $SITE_SECRET $* $(cat config)\"\nexit 1\n";

#[test]
fn no_secret_is_stored_and_a_later_run_gets_them_back_from_variables() {
    let sandbox = Sandbox::new();
    sandbox.script("app", TALKER);
    sandbox.write("config", "password: in-file-1234");
    let exports = "export API_TOKEN=in-env-1234 https_proxy=http://me:in-url-1234@proxy.invalid:1 PLAIN=visible";
    let run = sandbox.shell(&format!(
        "{exports}; launchprobe run --launcher local -n 1 --trials 1 --out run --yes --try DB_PASSWORD=in-try-1234 \
         --wrap 'env WRAP_KEY=in-wrap-1234' --variant v='export SITE_SECRET=in-variant-1234' -- ./app --token in-arg-1234"
    ));
    let run = run.exits(1).prints("@secret:API_TOKEN@");
    let stored =
        sandbox.shell("find run -type f -exec cat {} +; launchprobe report --bundle run -o b.tgz; tar xzOf b.tgz");
    let stored = stored.exits(0).prints("\"PLAIN\":\"visible\"").prints("PLAIN=visible");
    for secret in SECRETS {
        assert!(!stored.stdout.contains(secret) && !run.stdout.contains(secret), "{secret}");
    }

    sandbox.launchprobe("run --resume run --trials 2 --yes").exits(2).warns("Export it as LAUNCHPROBE_SECRET_");
    let plan = std::fs::read_to_string(sandbox.path("run/plan.toml")).unwrap();
    let export = |before: &str, value: &str| {
        let number = plan.split_once(before).unwrap().1.split_once("@secret:").unwrap().1.split_once('@').unwrap().0;
        format!("{}={value}", if number.len() == 1 { format!("LAUNCHPROBE_SECRET_{number}") } else { number.into() })
    };
    let typed =
        [("DB_PASSWORD", SECRETS[2]), ("WRAP_KEY", SECRETS[3]), ("--token", SECRETS[4]), ("SITE_SECRET", SECRETS[5])];
    let typed = typed.map(|(before, value)| export(before, value)).join(" ");
    let resumed = sandbox
        .shell(&format!("rm given; {exports} {typed}; launchprobe run --resume run --trials 2 --yes; cat given"));
    resumed.prints("16 of 16").prints("in-env-1234 in-try-1234 in-arg-1234");
    sandbox.shell("grep -r 'in-[a-z]*-1234' run").exits(1);
}

#[test]
fn a_state_directory_holds_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.script("app", TALKER);
    let args =
        "--launcher local -n 1 --state state --out run --try DB_PASSWORD=in-try-1234 -- ./app --token in-arg-1234";
    sandbox.shell(&format!("API_TOKEN=in-env-1234 launchprobe firstrun {args}")).exits(1);
    sandbox.shell("grep -r 'in-[a-z]*-1234' run state").exits(1);
    sandbox.shell("grep -rl @secret:API_TOKEN@ state").exits(0);
}

#[test]
fn an_anonymized_bundle_names_nobody_and_can_be_read_elsewhere() {
    let sandbox = Sandbox::new();
    sandbox.dir("proj/zebra42/adalove");
    sandbox
        .script("app", "#!/bin/sh\necho \"error: $USER@$(hostname) of zebra42, by Apollo, at 10.9.8.7\" >&2\nexit 1\n");
    sandbox
        .shell(
            "USER=adalove SBATCH_ACCOUNT=zebra42 GIT_AUTHOR_NAME='Ada Byron' UCX_TLS=tcp \
         bwrap --dev-bind / / --unshare-uts --hostname quokka07 launchprobe run --launcher local -n 2 --trials 1 \
         --at proj/zebra42/adalove --out run-of-adalove -- ./app",
        )
        .exits(1);
    sandbox.shell("echo private >run-of-adalove/output/notes.log").exits(0);
    let names = ["adalove", "zebra42", "quokka", "Byron", "Apollo", "10.9.8.7", "nobody"];

    let named = sandbox.shell("tar xzOf \"$(launchprobe report --bundle run-of-adalove)\"").exits(0);
    assert!(names[..6].iter().all(|name| named.stdout.contains(name)));
    let packed = sandbox.launchprobe("report --bundle --anonymize --hide apollo run-of-adalove");
    packed.exits(0).prints("launchprobe-bundle-2.tar.gz");
    let unpacked =
        sandbox.shell("tar xzvvf launchprobe-bundle-2.tar.gz && tar xzOf launchprobe-bundle-2.tar.gz").exits(0);
    let text = sandbox.launchprobe("report --anonymize --hide apollo run-of-adalove").exits(0);
    for name in names {
        assert!(!unpacked.stdout.contains(name) && !text.stdout.contains(name), "{name}");
    }
    unpacked.prints("error: user2@host1 of project1, by name1, at x.x.x.x").prints("\"UCX_TLS\":\"tcp\"");

    let files = "README.txt journal.jsonl output output/0001.log output/0002.log output/discovery-1.log plan.toml \
                 report.html report.json report.md report.txt trials.csv";
    assert_eq!(sandbox.tree("launchprobe-bundle"), files.split(' ').map(std::path::PathBuf::from).collect::<Vec<_>>());
    sandbox.shell("cd launchprobe-bundle && launchprobe report . --details | diff - report.txt").exits(0);
    sandbox.launchprobe("report launchprobe-bundle.tar.gz").exits(2).warns("tar xf");
}

#[test]
fn no_spelling_of_a_secret_is_stored_and_the_run_is_private() {
    let sandbox = Sandbox::new();
    // The second secret lies across the place at which a long line is read in two.
    sandbox.script(
        "app",
        "#!/bin/sh\nenv\necho \"error: $*\"\nprintf '%65530s' ''; sleep 0.1; echo \"$MY_TOKEN\"\n\
                           printf '%65530s%s' '' hidden-; sleep 0.1; echo 0-0123456789\nexit 1\n",
    );
    let exports = "export MY_TOKEN=hidden-0-0123456789 HTTP_PROXY=me:hidden-1@proxy:80 ftp_proxy=me:hidden-2@proxy \
        SSHPASS=hidden-3 CHANNEL=https://conda.invalid/t/hidden-4/main INDEX=https://me:hid/den-5@index.invalid/ \
        DATA='https://bucket.invalid/f?X-Amz-Signature=hidden-6&n=1'";
    let run = "launchprobe run --launcher local -n 1 --only --trials 1 --out run -- ./app -u me:hidden-7 --password -hidden-8";
    sandbox.shell(&format!("{exports}; {run}")).exits(1);
    let bundles = "for option in '' --anonymize; do tar xzOf $(launchprobe report --bundle $option run); done";
    let stored = sandbox.shell(&format!("find run -type f -exec cat {{}} +; {bundles}")).exits(0);
    assert!(!stored.stdout.contains("den-") && !stored.stdout.contains("0123456789"), "{stored}");
    stored.prints("@proxy:80").prints("@secret:MY_TOKEN@");
    sandbox.shell("stat -c %a run run/journal.jsonl run/plan.toml run/output").prints("700 600 600 700");
}

#[test]
fn a_bundle_masks_what_an_earlier_release_stored() {
    let sandbox = Sandbox::new();
    sandbox
        .shell("OLD=1 launchprobe run --launcher local -n 1 --only --trials 1 --out run -- true FIRST SECOND")
        .exits(0);
    let unmask =
        r#"sed -i 's/"OLD":"1"/"SSHPASS":"hidden-1"/; s/"FIRST","SECOND"/"-u","me:hidden-2"/' run/journal.jsonl"#;
    sandbox.shell(&format!("{unmask}; grep -o hidden- run/journal.jsonl | wc -l")).prints("2");
    let packed = sandbox.shell("tar xzOf $(launchprobe report --bundle run)").exits(0).prints("SSHPASS");
    assert!(!packed.stdout.contains("hidden-"), "{packed}");
}

/// Prints what it was given, and the command lines of all its ancestors, with any order among them decoded.
const ANCESTORS: &str = r#"#!/bin/sh
echo "got $API_TOKEN $(env | grep -c LAUNCHPROBE_ORDER)" >>"$WORK/given"
pid=$PPID
while [ "$pid" -gt 1 ]; do
    for word in $(tr '\0' ' ' </proc/$pid/cmdline); do echo "$word"; echo "$word====" | basenc -d --base64url; done
    pid=$(awk '/^PPid/ { print $2 }' /proc/$pid/status)
done >>"$WORK/lines" 2>/dev/null
"#;
const PLAN: &str = "try = ['API_TOKEN=$MY_TOKEN']\nonly = true\ntrials = 1\n";

#[test]
fn no_command_line_holds_a_secret() {
    let sandbox = Sandbox::new();
    sandbox.script("app", ANCESTORS);
    sandbox.write("plan.toml", PLAN);
    sandbox.script(
        "job",
        "#!/bin/sh\nexport WORK=$PWD MY_TOKEN=hidden-1234\n\
        for launcher in local openmpi; do launchprobe run --plan plan.toml -n 1 --launcher $launcher -- ./app; done\n\
        launchprobe run --plan plan.toml --dry-run -- ./app >>lines\n",
    );
    sandbox.shell("./job").exits(0);
    sandbox.shell("grep -c 'got hidden-1234 0' given").exits(0).prints("2");
    sandbox.shell("grep -a hidden lines").exits(1);
    sandbox.shell("grep -ac -e order-in-variable lines").exits(0);
}

#[test]
fn a_secret_reaches_other_nodes_without_a_command_line() {
    let sandbox = Sandbox::new();
    sandbox.script("app", ANCESTORS);
    sandbox.write("plan.toml", PLAN);
    sandbox.script("job", "#!/bin/sh\nexport MY_TOKEN=hidden-1234\nfor launcher in srun openmpi; do\n\
        launchprobe run --plan $WORK/plan.toml -N 2 --ranks-per-node 1 --no-discover --launcher $launcher -- $WORK/app\ndone\n");
    let Some(done) = sandbox.on_cluster("", "$WORK/job") else {
        return;
    };
    done.exits(0);
    sandbox.shell("grep -c 'got hidden-1234 0' given").prints("4");
    sandbox.shell("grep -a hidden lines").exits(1);
}

#[test]
fn a_start_script_holds_no_secret() {
    let sandbox = Sandbox::new();
    sandbox.write("app.sh", "echo \"ran $*\"\n");
    sandbox.dir("kept");
    let staged = sandbox.stage("--launcher local -- sh app.sh --token=hidden-1234");
    sandbox
        .launchprobe("run --launcher local -n 1 --at kept --trials 1 --keep -- sh app.sh --token=hidden-1234")
        .exits(0);
    sandbox.shell("ls kept/*/start && ! grep -ra hidden-1234 copies kept").exits(0);
    sandbox.shell(&staged.script).exits(2).warns("held a secret");
    sandbox.shell(&format!("{} app.sh --token=again", staged.script)).exits(0).prints("ran --token=again");
}
