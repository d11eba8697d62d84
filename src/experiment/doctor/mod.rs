//! `doctor`: one launch of the probe, as the job itself would be launched.

mod next;
mod reach;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::halt::Halt;
use super::placement::nodes::Nodes;
use super::plan::site::Site;
use super::plan::software::SoftwareStack;
use super::plan::{design, sizes};
use super::store::Store;
use super::trial::launch_request::LaunchRequest;
use super::trial::launched::{Launched, Stop};
use crate::analysis::doctor::{self, Subject};
use crate::config::settings::{Launch, Settings};
use crate::host::limits;
use crate::journal::FORMAT;
use crate::journal::plan::{Plan, RunKind};
use crate::journal::run::{Ending, Entry};
use crate::journal::secrets::Secrets;
use crate::launch;
use crate::model::container::Runtime;
use crate::model::doctor_facts::NodeReport;
use crate::model::doctor_report::{DoctorReport, Status};
use crate::model::hostlist;
use crate::model::launcher::{LauncherKind, MpiFamily};
use crate::model::shape::Shape;
use crate::model::text::{OsText, counted, seconds};
use crate::protocol::doctor_request::DoctorRequest;
use crate::protocol::order::Task;

/// Room for a large image to start, and for each directory's own deadline.
const DEADLINE: Duration = Duration::from_secs(120);
/// Once the limits are known to be at fault, a launcher that hangs is not worth waiting for.
const DOOMED_DEADLINE: Duration = Duration::from_secs(3);

/// Examines the ranks that `settings` would start, with its variables and wraps applied as given.
/// The result is stored in `out`, if that is given.
pub fn examine(settings: &Settings, out: Option<&Path>) -> Result<DoctorReport> {
    let mut site = Site::here(None)?;
    let secrets = Secrets::of([&site.env], settings);
    site.secrets = secrets.clone();
    let shapes = sizes::shapes(&settings.launch, site.allocation.as_ref())?;
    ensure!(shapes.len() == 1, "doctor checks one size. Give the largest of them");
    let shape = shapes.first().context("no size was given")?;
    // The program is not run, so the ranks would be checked outside the container, and pass.
    let program = settings.program.argv.first().map(|name| name.path().display().to_string());
    if let Some(runtime) = Runtime::in_wrap(&program) {
        bail!(
            "doctor does not run the program, so it would check the ranks outside {runtime}. Give the container's \
             command as --wrap, as in: launchprobe doctor --wrap 'apptainer exec app.sif' -- ./app"
        );
    }
    let mut stack = SoftwareStack::unprobed(&site, settings)?;
    // srun's plug-in depends on the MPI too. Any other launcher that was named is taken as it is.
    let is_named = settings.launch.launcher.as_deref().is_some_and(|kind| kind != "auto")
        || settings.launch.launcher_path.is_some();
    if !is_named || stack.launcher.kind() == LauncherKind::Srun {
        stack.enter_image(&site, settings, &wrap(settings))?;
    }
    sizes::check_reach(&site, &settings.launch, &[stack.launcher.kind()], shape)?;

    let checked = || check(&site, &stack, shape, settings).and_then(|doctor_report| secrets.mask_all(doctor_report));
    let Some(out) = out else { return checked() };
    let mut store = Store::create(Some(out), |dir| Plan {
        kind: Some(RunKind::Doctor),
        ..design::plan(&site, dir, settings, std::slice::from_ref(&stack), &secrets)
    })?;
    let doctor_report = match checked() {
        Ok(doctor_report) => doctor_report,
        Err(error) => {
            store.discard();
            return Err(error);
        }
    };
    store.append(Entry::Checked(Box::new(doctor_report.clone())))?;
    store.append(Entry::Ended(Ending::Complete))?;
    Ok(doctor_report)
}

fn check(site: &Site, stack: &SoftwareStack, shape: &Shape, settings: &Settings) -> Result<DoctorReport> {
    let launched = launch(site, stack, shape, settings)?;
    let mut subject = Subject {
        launcher: Some(stack.launcher.kind_in(launch::LaunchPurpose::Trial)),
        launch_problem: problem(&launched, shape),
        has_program: !settings.program.is_built_in(),
        has_locations: !settings.compare.at.is_empty(),
        nodes: reports(&launched),
        ..Subject::default()
    };
    let mut notes = Vec::new();
    if launched.tally.started == 0 {
        // What stops a launcher is often here to see: its limits, or its temporary directory.
        let local =
            SoftwareStack::without_program(site, &Launch { launcher: Some("local".into()), ..Launch::default() })?;
        let here = Shape { ranks: shape.per_node, per_node: shape.per_node, hosts: Vec::new() };
        (subject.nodes, subject.launcher) = (reports(&launch(site, &local, &here, settings)?), None);
        notes.push("The launcher started no rank, so the checks were made on ranks forked on this node.".to_owned());
    }
    reach::try_ring(Nodes { site, stack, shape }, &mut subject.nodes);
    Halt::check(site)?;
    identify(&mut subject, stack, settings);
    let checks = doctor::judge(&subject);
    if subject.launcher.is_none() && !checks.iter().skip(1).any(|check| check.status == Status::Fail) {
        bail!(
            "the launcher, {}, started no rank. Check that it works by itself, and that the nodes see {}{}",
            stack.launcher,
            site.exe.display(),
            launched.output.quote()
        );
    }
    if subject.reported() == 0 {
        let why = subject.nodes.iter().find_map(|node| node.failures.first());
        bail!("no rank could be checked: {}", why.map_or("none reported", String::as_str));
    }
    if subject.described().any(|(_, facts)| facts.privileged) {
        notes.push("The ranks had root's privileges, which pass checks that a user's ranks fail.".to_owned());
    }
    let cure: Vec<String> = doctor::cure(&subject).iter().map(|(name, value)| format!("{name}={value}")).collect();
    let cure = (!cure.is_empty()).then(|| cure.join(" "));
    Ok(DoctorReport {
        format: FORMAT,
        launcher: stack.launcher.to_string(),
        mpi: subject.mpi,
        runtime: subject.runtime,
        ranks: subject.reported(),
        nodes: hostlist::fold(subject.nodes.iter().map(|node| &node.name)),
        checks,
        next: next::line(settings, cure.as_deref())?,
        cure,
        notes,
    })
}

fn wrap(settings: &Settings) -> Vec<String> {
    settings.compare.wrap.iter().chain(&settings.launch.base_wrap).flat_map(|wrap| wrap.words.clone()).collect()
}

fn launch(site: &Site, stack: &SoftwareStack, shape: &Shape, settings: &Settings) -> Result<Launched> {
    let here = |path: &Path| OsText::new(site.cwd.join(path).components().as_path());
    let places = settings
        .compare
        .at
        .iter()
        .flat_map(|at| [Some((&at.dir, !at.existing)), at.via.as_ref().map(|via| (via, false))]);
    let tried = settings.compare.env.iter().flat_map(|env| env.pairs.clone()).collect::<Vec<_>>();
    // A bare name is looked up on each rank's own PATH, and a path that is not here is the image's.
    let program = settings.program.argv.first().map(|name| {
        if name.as_bytes().contains(&b'/') && name.path().exists() { here(name.path()) } else { name.clone() }
    });
    let request = DoctorRequest {
        wrap: wrap(settings),
        env: tried.clone(),
        program,
        driver_timeout: settings.launch.timeout.map(|timeout| timeout.0 / 2),
        locations: places.flatten().map(|(dir, write)| (here(dir), write)).collect(),
    };
    let has_local_daemon = matches!(stack.launcher.kind(), LauncherKind::OpenMpi | LauncherKind::Hydra);
    let is_doomed = has_local_daemon && site.allocation.is_none() && doctor::may_hang_launcher(&limits::read(), 0);
    let deadline = settings.launch.timeout.map_or(if is_doomed { DOOMED_DEADLINE } else { DEADLINE }, |span| span.0);
    let step = LaunchRequest::new(
        site,
        stack,
        shape,
        launch::LaunchPurpose::Trial,
        Task::Examine(Box::new(request)),
        deadline,
    );
    let launched = step.trying(&tried).run_once_granted(|_| {});
    Halt::check(site)?;
    launched
}

fn reports(launched: &Launched) -> Vec<NodeReport> {
    let tally = &launched.tally;
    let mut nodes: Vec<_> =
        tally.nodes.iter().map(|name| NodeReport { name: name.clone(), ..NodeReport::default() }).collect();
    for (rank, heard) in tally.numbered() {
        let Some(node) = heard.node.and_then(|index| nodes.get_mut(index)) else { continue };
        node.started += 1;
        let replies = tally.replies.get(&rank).into_iter().flatten();
        replies.filter_map(|reply| serde::Deserialize::deserialize(reply).ok()).for_each(|seen| node.add(seen));
    }
    nodes
}

/// What went wrong with the launch as a whole.
fn problem(launched: &Launched, shape: &Shape) -> Option<String> {
    let tally = &launched.tally;
    let ending = match (&launched.stop, launched.ended.status) {
        (Some(Stop::Deadline), _) | (_, None) => {
            format!("was stopped after {}", seconds(launched.ended.wall.as_secs_f64()))
        }
        // Agents always end well, so a launcher that does too has started them all.
        (_, Some(crate::model::exit::Status::Code(0))) if tally.started == tally.ranks.len() => return None,
        (_, Some(status)) => format!("ended with {status}"),
    };
    let short = |name: &'_ String| name.split('.').next().unwrap_or_default().to_owned();
    let heard: BTreeSet<String> = tally.nodes.iter().map(short).collect();
    let silent = hostlist::fold(shape.hosts.iter().filter(|host| !heard.contains(&short(host))));
    let silent = if silent.is_empty() || heard.is_empty() { String::new() } else { format!(", none on {silent}") };
    let said = launched.diagnosis.error_lines().first().map(|line| format!(". It said: {line}")).unwrap_or_default();
    Some(format!(
        "the launcher started {} of {}{silent}, and {ending}{said}",
        tally.started,
        counted(shape.ranks, "rank")
    ))
}

/// Fills in whose MPI and whose container the advice is for.
fn identify(subject: &mut Subject, stack: &SoftwareStack, settings: &Settings) {
    let linked = subject.described().find_map(|(_, facts)| facts.program.as_ref()?.mpi);
    let by_launcher = || match stack.launcher.kind_in(launch::LaunchPurpose::Trial) {
        LauncherKind::Torchrun => None,
        LauncherKind::OpenMpi => Some(MpiFamily::OpenMpi),
        LauncherKind::Hydra if stack.env.get("I_MPI_ROOT").is_some() => Some(MpiFamily::Intel),
        LauncherKind::Hydra => Some(MpiFamily::Mpich),
        _ => stack.env.get("CRAY_MPICH_DIR").map(|_| MpiFamily::Cray),
    };
    subject.mpi = linked.or_else(by_launcher);
    // A mark that the driver bears too is of a container around the whole job, which parts no ranks.
    let around_all = crate::host::container::runtime(&stack.env);
    let marked =
        subject.described().find_map(|(_, facts)| facts.runtime).filter(|&runtime| Some(runtime) != around_all);
    subject.runtime = marked.or(Runtime::in_wrap(&wrap(settings)));
}
