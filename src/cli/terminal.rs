//! The user at the terminal: progress and questions, on stderr.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use console::Term;
use indicatif::{ProgressBar, ProgressStyle};

use crate::experiment::user::User;
use crate::model::text::{printable, printable_lines};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Shows a progress bar where stderr is a terminal, and only lines where it is not.
pub struct Terminal {
    bar: ProgressBar,
    yes: bool,
    silent: bool,
    /// Takes each new activity to the thread that writes progress to a log.
    log: Option<Sender<String>>,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ")
}

impl Terminal {
    /// With `yes`, every question is answered so.
    pub fn new(yes: bool) -> Self {
        let bar = ProgressBar::no_length().with_style(style("{elapsed} {wide_msg}"));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(500));
        }
        Self { bar, yes, silent: false, log: None }
    }

    /// For a hook, which gets one line of output and no questions.
    pub fn silent() -> Self {
        Self { bar: ProgressBar::hidden(), yes: true, silent: true, log: None }
    }

    /// Where no bar is shown, as in a batch job, a line now and then says what is taking long.
    pub fn logging_progress(mut self) -> Self {
        let (log, activities) = mpsc::channel();
        let write = move || {
            let (started, mut activity, mut pause) = (Instant::now(), None, FIRST_PAUSE);
            loop {
                match (activities.recv_timeout(pause), &activity) {
                    (Ok(new), _) => (activity, pause) = (Some(new), FIRST_PAUSE),
                    (Err(RecvTimeoutError::Disconnected), _) => return,
                    (_, None) => {}
                    (_, Some(activity)) => {
                        let _ = writeln!(io::stderr(), "launchprobe: {} s: {activity}", started.elapsed().as_secs());
                        pause = LONGEST_PAUSE.min(pause * 3);
                    }
                }
            }
        };
        self.log = Some(log).filter(|_| self.bar.is_hidden() && std::thread::Builder::new().spawn(write).is_ok());
        self
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl User for Terminal {
    fn tell(&self, line: &str) {
        if self.silent {
            return;
        }
        // Progress that nobody reads is no reason to stop.
        let _ = self.bar.suspend(|| writeln!(io::stderr(), "{}", printable_lines(line)));
    }

    fn doing(&self, activity: &str) {
        self.bar.set_message(printable(activity));
        self.log.iter().for_each(|log| _ = log.send(printable(activity)));
    }

    fn advance(&self, done: usize, planned: usize) {
        self.bar.set_style(style("{elapsed} [{bar:24}] {pos}/{len} trials, {wide_msg}"));
        self.bar.update(|state| {
            state.set_len(planned as u64);
            state.set_pos(done as u64);
        });
    }

    fn agrees_to_everything(&self) -> bool {
        self.yes
    }

    fn confirm(&self, concern: &str) -> Result<()> {
        if self.yes {
            self.tell(concern);
            return Ok(());
        }
        if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
            bail!("{concern}\nThere is no terminal to ask on. Add --yes to go on");
        }
        self.tell(concern);
        let answer = self.bar.suspend(|| {
            let terminal = Term::stderr();
            terminal.write_str("Go on? [y/N] ")?;
            let key = terminal.read_char();
            terminal.write_line("").and(key)
        });
        ensure!(matches!(answer, Ok('y' | 'Y')), "stopped at your word");
        Ok(())
    }
}
