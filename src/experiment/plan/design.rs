//! From settings to cells. Whatever cannot work is refused here, before anything is launched or written.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};

use super::patterns::Patterns;
use super::setup::{PROGRAM, Setup};
use super::site::Site;
use super::software::SoftwareStack;
use super::{locations, sizes};
use crate::agent::node_tasks::location_check::TIMEOUT;
use crate::analysis::failures::conditions::MAX_CELLS;
use crate::config::settings::{Cache, Program, Settings};
use crate::config::values::At;
use crate::host::{account, process_limit};
use crate::journal::plan::{Plan, RunKind};
use crate::journal::secrets::{self, Secrets};
use crate::journal::surroundings::{StoredEnvironment, Surroundings};
use crate::launch;
use crate::model::factor::Cell;
use crate::model::shape::Shape;
use crate::model::storm::Storm;
use crate::model::text::OsText;
use crate::model::workload::Workload;

/// However short `--timeout` is, a filesystem gets this long.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);

/// Discovery and one round of the usual comparison. Fewer launches go to the program in place.
const DEFAULT_ROUND: u32 = 9;

/// An experiment that is ready to start.
#[derive(Debug)]
pub struct Design {
    /// Its surroundings.
    pub site: Site,
    /// What was asked for, with the seed filled in.
    pub settings: Settings,
    /// The software of each variant.
    pub stacks: Vec<SoftwareStack>,
    /// The locations that get a copy.
    pub locations: Vec<At>,
    /// The sizes, smallest first.
    pub shapes: Vec<Shape>,
    /// The cells.
    pub setups: Vec<Setup>,
    /// What judges a trial by its output.
    pub patterns: Patterns,
    /// The built-in program's storm.
    pub storm: Option<Storm>,
    /// What must not be stored.
    pub secrets: Secrets,
    /// Whether the user wants no discovery, or allows too few launches for one.
    pub skips_discovery: bool,
}

impl Design {
    /// Checks the settings, finds the software, and crosses the factors.
    pub fn new(settings: Settings) -> Result<Self> {
        Self::at(Site::here(settings.rounds.budget)?, settings)
    }

    /// As [`Design::new`], for a machine that need not have the launcher.
    pub fn for_dry_run(settings: Settings) -> Result<Self> {
        let mut site = Site::here(settings.rounds.budget)?;
        site.is_dry_run = true;
        Self::at(site, settings)
    }

    /// One cell, in place, with the variables and the wrap applied. No MPI call is made to find it.
    pub fn for_first_run(settings: Settings) -> Result<Self> {
        let mut site = Site::here(settings.rounds.budget)?;
        site.spares_first_run = true;
        let mut design = Self::at(site, settings)?;
        let workloads = distinct(design.setups.iter().map(|setup| &setup.workload)).len();
        ensure!(
            design.shapes.len() == 1 && workloads == 1,
            "a boot has one first launch. Give one size and one workload"
        );
        // The unchanged levels come first.
        design.setups = design.setups.pop().map(|setup| Setup { cache: None, ..setup }).into_iter().collect();
        Ok(design)
    }

    pub(crate) fn at(mut site: Site, settings: Settings) -> Result<Self> {
        let mut settings = secrets::restore(settings, &site.env)?;
        settings.rounds.seed.get_or_insert_with(|| fastrand::u32(..).into());
        check_files(&settings.program)?;
        // One run on each node is a fair thing to ask of firstrun, or of the local launcher.
        let parent = std::fs::read_to_string(format!("/proc/{}/comm", std::os::unix::process::parent_id()));
        ensure!(
            site.spares_first_run
                || settings.launch.launcher.as_deref() == Some("local")
                || !launch::is_one_of_many(&site.env, &parent.unwrap_or_default()),
            "a launcher has started several copies of launchprobe, which starts the ranks itself. Run it once, with -n"
        );
        let patterns = Patterns::new(&settings.program)?;
        let (workloads, storm) = built_in_levels(&settings)?;
        let shapes = sizes::shapes(&settings.launch, site.allocation.as_ref())?;

        let compare = &settings.compare;
        let compares = [compare.at.len(), compare.env.len(), compare.wrap.len(), compare.variant.len()] != [0; 4]
            || compare.only
            || settings.rounds.max_launches.is_some_and(|cap| cap < DEFAULT_ROUND)
            || site.spares_first_run
            || [shapes.len(), workloads.len(), compare.cache.len()].into_iter().any(|levels| levels > 1);
        let locations = match locations::named(&site, &compare.at)? {
            named if !named.is_empty() => named,
            _ if !compares => locations::defaults(&site),
            // A fresh copy needs somewhere to go.
            _ if compare.no_in_place || compare.cache.contains(&Cache::Fresh) => {
                locations::defaults(&site).into_iter().take(1).collect()
            }
            _ => Vec::new(),
        };
        let caches = match distinct(compare.cache.iter().copied()) {
            asked if !asked.is_empty() => asked,
            _ if compares => vec![Cache::Cold],
            _ => vec![Cache::Cold, Cache::Warm],
        };
        ensure!(
            distinct(compare.variant.iter().map(|variant| &variant.name)).len() == compare.variant.len(),
            "two variants have one name. Give each its own"
        );

        let mut stacks = SoftwareStack::all(&site, &settings)?;
        stacks.iter_mut().try_for_each(|stack| stack.enter_base_image(&site, &settings))?;
        let secrets = Secrets::of([&site.env].into_iter().chain(stacks.iter().map(|stack| &stack.env)), &settings);
        // What cannot be masked cannot be stored.
        secrets.mask_all(settings.clone())?;
        site.secrets = secrets.clone();
        let skips_discovery = settings.staging.no_discover;
        let mut design = Self {
            site,
            settings,
            skips_discovery,
            stacks,
            locations,
            shapes,
            setups: Vec::new(),
            patterns,
            storm,
            secrets,
        };
        design.setups = design.cross(&caches, &workloads)?;
        let with_discovery = design.stacks.len() + design.setups.len();
        design.skips_discovery |=
            design.settings.rounds.max_launches.is_some_and(|cap| (cap as usize) < with_discovery);
        Ok(design)
    }

    /// Refuses sizes that cannot be launched from here.
    pub fn check_nodes(&self) -> Result<()> {
        let launchers: Vec<_> = self.stacks.iter().map(|stack| stack.launcher.kind()).collect();
        let largest = self.largest();
        sizes::check_reach(&self.site, &self.settings.launch, &launchers, &largest)?;
        process_limit::check_room(if largest.hosts.len() > 1 { 0 } else { largest.per_node })
    }

    /// How long a directory gets to answer.
    pub(crate) fn timeout(&self) -> Duration {
        Self::timeout_under(&self.settings)
    }

    pub(crate) fn timeout_under(settings: &Settings) -> Duration {
        settings.launch.timeout.map_or(TIMEOUT, |timeout| timeout.0.clamp(LEAST_TIMEOUT, TIMEOUT))
    }

    /// The largest launch, whose nodes include every other's.
    pub fn largest(&self) -> Shape {
        self.shapes.last().cloned().unwrap_or(Shape { ranks: 1, per_node: 1, hosts: Vec::new() })
    }

    /// The levels of a set-up of this run, as they are stored.
    pub fn cell(&self, setup: &Setup) -> Cell {
        let variant = self.stacks.get(setup.stack).filter(|_| !self.settings.compare.variant.is_empty());
        let cell = setup.cell(variant.map(|stack| stack.name.as_str()), !self.settings.launch.nodes.is_empty());
        self.secrets.mask_all(cell).unwrap_or_default()
    }

    /// What the journal in `dir` starts with.
    pub fn plan(&self, dir: &Path) -> Plan {
        let cells = self.setups.iter().map(|setup| self.cell(setup)).collect();
        Plan { cells, ..plan(&self.site, dir, &self.settings, &self.stacks, &self.secrets) }
    }

    fn cross(&self, caches: &[Cache], workloads: &[String]) -> Result<Vec<Setup>> {
        let compare = &self.settings.compare;
        let in_place = (!compare.no_in_place && (!compare.only || compare.at.is_empty())).then_some(None);
        let places: Vec<_> = in_place.into_iter().chain(self.locations.iter().map(Some)).collect();
        ensure!(
            !places.is_empty(),
            "--no-in-place leaves nothing to run, as no usual location can be written. Give one with --at"
        );
        let envs = beside_unchanged(&compare.env, compare.only);
        let wraps = beside_unchanged(&compare.wrap, compare.only);

        let levels = [
            self.stacks.len(),
            places.len(),
            caches.len(),
            self.shapes.len(),
            envs.len(),
            wraps.len(),
            workloads.len(),
        ];
        let count = levels.into_iter().fold(1, usize::saturating_mul);
        ensure!(
            count <= MAX_CELLS,
            "these factors cross into {count} set-ups, and a run can have {MAX_CELLS}. Compare fewer at once"
        );

        let mut setups: Vec<_> = (0..self.stacks.len()).map(|stack| Setup::plain(stack, self.largest(), "")).collect();
        setups = vary(setups, &places, |setup, at| setup.location = at.map(|at| at.name.clone()));
        setups = vary(setups, caches, |setup, cache| {
            let is_copied = self.locations.iter().any(|at| Some(&at.name) == setup.location.as_ref() && !at.existing);
            // What is not copied runs cold instead of fresh. Unless it has a cold cell anyway, it keeps
            // the level, or the cache would differ with the location and take its blame.
            let is_cold_twin = *cache == Cache::Fresh && !is_copied && caches.contains(&Cache::Cold);
            setup.cache = Some(if is_cold_twin { Cache::Cold } else { *cache });
        });
        setups = vary(setups, &self.shapes, |setup, shape| setup.shape = shape.clone());
        setups = vary(setups, &envs, |setup, env| setup.env = env.clone());
        setups = vary(setups, &wraps, |setup, wrap| setup.wrap = wrap.clone());
        Ok(distinct(vary(setups, workloads, |setup, workload| setup.workload = workload.clone())))
    }
}

/// A plan without its cells.
pub(crate) fn plan(site: &Site, dir: &Path, settings: &Settings, stacks: &[SoftwareStack], secrets: &Secrets) -> Plan {
    let stored = |stack: &SoftwareStack| StoredEnvironment::of(&stack.name, &stack.env, secrets);
    Plan {
        id: site.run_id.clone(),
        kind: Some(RunKind::Run),
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        cwd: OsText::new(&site.cwd),
        dir: OsText::new(dir),
        settings: secrets.mask_all(settings.clone()).unwrap_or_default(),
        cells: Vec::new(),
        software: stacks.iter().map(SoftwareStack::describe).collect(),
        system: site.describe(),
        surroundings: Surroundings { environments: stacks.iter().map(stored).collect(), ..account::surroundings() },
    }
}

/// Each set-up once for each level.
fn vary<L>(setups: Vec<Setup>, levels: &[L], set: impl Fn(&mut Setup, &L)) -> Vec<Setup> {
    let with = |setup: &Setup, level| {
        let mut setup = setup.clone();
        set(&mut setup, level);
        setup
    };
    setups.iter().flat_map(|setup| levels.iter().map(|level| with(setup, level))).collect()
}

fn beside_unchanged<L: Clone + Default + PartialEq>(levels: &[L], only: bool) -> Vec<L> {
    distinct((!only || levels.is_empty()).then(L::default).into_iter().chain(levels.iter().cloned()))
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

/// The levels of `workload`, and the storm.
fn built_in_levels(settings: &Settings) -> Result<(Vec<String>, Option<Storm>)> {
    let (program, asked) = (&settings.program, &settings.compare.workload);
    if !program.is_built_in() {
        ensure!(
            asked.is_empty() && program.storm.is_none() && program.mpi_probe.is_none(),
            "--workload, --storm and --mpi-probe set up the built-in program. Leave them out, or leave out your own"
        );
        return Ok((vec![PROGRAM.to_owned()], None));
    }
    let list = if asked.is_empty() { "gather".to_owned() } else { asked.join(",") };
    let workloads = Workload::parse_list(&list).context("cannot use --workload")?;
    let storm: Storm =
        program.storm.as_deref().map(str::parse).transpose().context("cannot use --storm")?.unwrap_or_default();
    Ok((distinct(workloads.iter().map(Workload::to_string)), (!storm.is_none()).then_some(storm)))
}

fn check_files(program: &Program) -> Result<()> {
    if let Some(input) = &program.stdin {
        let is_replayable = input.is_file() || input == Path::new("/dev/null");
        ensure!(
            is_replayable,
            "--stdin {} is not a file. Each trial reads it anew, so give a regular file",
            input.display()
        );
        std::fs::File::open(input).with_context(|| format!("cannot read --stdin {}", input.display()))?;
    }
    for path in &program.protect {
        path.symlink_metadata().with_context(|| format!("cannot protect {}", path.display()))?;
    }
    if let Some(dir) = program.workdir.as_ref().filter(|_| !program.has_fresh_workdir()) {
        ensure!(dir.is_dir(), "--workdir {} is not a directory. Make it first, or use --workdir fresh", dir.display());
    }
    Ok(())
}
