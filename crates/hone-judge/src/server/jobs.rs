//! The judge server: it runs jobs beside other servers, and gives them its memory when they need it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::{Blame, Result, Target, Task};
use hone_device::cuda;

use super::session::Session;
use super::startup::LastingState;
use crate::archive::TaskArchive;
use crate::footprint::{self, Company};
use crate::job::{Job, Opened, Outcome, Terms};

/// After this long without a job, a server frees its memory for programs that cannot ask for it.
const MAX_IDLE_TIME: Duration = Duration::from_secs(600);
/// While another server waits for memory: the longest that ours is kept without a job, and in all.
const MAX_PAUSE: Duration = Duration::from_millis(500);
const TURN: Duration = Duration::from_secs(90);

pub struct JudgeServer {
    /// `None` while the server holds no memory on the device. The next job starts another.
    session: Option<Session>,
    /// In bytes. It is 0 until the usual reservation has proved too small.
    min_reservation: u64,
    lasting: LastingState,
    task: Task,
    terms: Terms,
    scratch: PathBuf,
    idle_since: Instant,
    holding_since: Instant,
}

impl JudgeServer {
    /// Starts up and audits the task, whose `archive` is in the folder `unpacked`.
    pub fn open(
        archive: &TaskArchive,
        unpacked: &Path,
        terms: &Terms,
        scratch: &Path,
    ) -> Result<(Self, Opened)> {
        let mut task = Task::clone(&archive.task);
        task.include = archive.include(unpacked)?;
        let mut server = Self {
            session: None,
            min_reservation: 0,
            lasting: LastingState::new(task.target, terms, scratch)?,
            task,
            terms: terms.clone(),
            scratch: scratch.into(),
            idle_since: Instant::now(),
            holding_since: Instant::now(),
        };
        let (site, described) = server.beside_others(|session| {
            let site = session.audit(terms)?;
            Ok((site, session.task().clone()))
        })?;
        server.task = described;
        server.prestart_next_worker()?;

        // This machine's folders are no part of the task.
        let mut task = server.task.clone();
        task.include.clone_from(&archive.task.include);
        let gpus = match task.target {
            Target::Cuda => cuda::count(),
            Target::Cpu => 0,
        };
        let opened = Opened {
            site: Arc::new(site),
            gpus,
            described: (task != *archive.task).then(|| Arc::new(task)),
        };
        Ok((server, opened))
    }

    pub fn run(&mut self, job: &Job) -> Result<Outcome> {
        self.beside_others(|session| session.run(job))
    }

    pub fn prestart_next_worker(&mut self) -> Result<()> {
        match &mut self.session {
            Some(session) => session.prestart_next_worker(),
            None => Ok(()),
        }
    }

    /// To be called between jobs.
    pub fn free_memory_if_due(&mut self) {
        if self.session.is_none() {
            return;
        }
        let is_wanted = self.lasting.memory.is_wanted();
        let idle_for = self.idle_since.elapsed();
        let is_due = is_due_to_free(is_wanted, idle_for, self.holding_since.elapsed());
        if is_due || (is_wanted && self.fit_cache().is_err()) {
            self.free_memory();
        }
    }

    /// Does `work`. If it runs short of time or memory, or the machine fails it, that may be the
    /// fault of other servers on the device. It is then done again with the device to itself.
    fn beside_others<T>(&mut self, work: impl Fn(&mut Session) -> Result<T>) -> Result<T> {
        let mut attempt = self.attempt(&work);
        if attempt.fell_short && attempt.had_neighbours {
            let usual = self.usual_reservation();
            self.free_memory();
            self.lasting.distrust_python(&self.scratch);
            let before = std::mem::replace(&mut self.min_reservation, u64::MAX);
            attempt = self.attempt(&work);
            // If being alone has helped, the server may need more room than it had.
            self.min_reservation = if attempt.fell_short {
                before
            } else {
                2 * usual
            };
        }
        if self.fit_cache().is_err() {
            self.free_memory();
        }
        if let Some(session) = &mut self.session
            && self.lasting.memory.has_other_holders()
        {
            session.leave_room_for_others();
        }
        self.idle_since = Instant::now();
        attempt.result
    }

    fn attempt<T>(&mut self, work: impl Fn(&mut Session) -> Result<T>) -> Attempt<T> {
        self.lasting.shortage.forget();
        let began_beside_others = self.lasting.memory.has_other_holders();
        let result = self.session().and_then(work);
        let is_machines_fault = result
            .as_ref()
            .is_err_and(|error| error.blame == Blame::Machine);
        Attempt {
            fell_short: is_machines_fault || self.lasting.shortage.was_noted(),
            had_neighbours: began_beside_others || self.lasting.memory.has_other_holders(),
            result,
        }
    }

    fn session(&mut self) -> Result<&mut Session> {
        if self.session.is_none() {
            let started = Session::start(
                self.task.clone(),
                self.min_reservation,
                &self.terms,
                &self.scratch,
                &self.lasting,
            );
            self.session = Some(started.inspect_err(|_| self.lasting.memory.release())?);
            self.holding_since = Instant::now();
        }
        self.fit_cache()?;
        Ok(self.session.as_mut().expect("it has just been started"))
    }

    /// In bytes, with the smallest cache.
    fn usual_reservation(&self) -> u64 {
        let task = self.session.as_ref().map_or(&self.task, Session::task);
        self.lasting.usual_reservation(task)
    }

    /// Gives the cache what memory can be spared, and takes it back when others wait for it.
    fn fit_cache(&mut self) -> Result<()> {
        let reservation = self.usual_reservation().max(self.min_reservation);
        let Some(session) = &mut self.session else {
            return Ok(());
        };
        let LastingState { memory, device, .. } = &self.lasting;
        let company = if memory.is_wanted() {
            Company::Crowd
        } else if memory.has_other_holders() {
            Company::Neighbours
        } else {
            Company::Nobody
        };
        let least = footprint::cache_bytes(device, Company::Crowd);
        let extra = footprint::cache_bytes(device, company) - least;
        // What is no longer reserved must have been freed.
        session.resize_cache(least + extra)?;
        if !memory.try_reserve(reservation.saturating_add(extra)) {
            session.resize_cache(least)?;
            memory.try_reserve(reservation);
        }
        Ok(())
    }

    fn free_memory(&mut self) {
        self.session = None;
        self.lasting.memory.release();
    }
}

/// Starting again takes seconds, so a server that others wait for still keeps its memory between
/// jobs that follow closely, until its turn is over.
fn is_due_to_free(is_wanted: bool, idle_for: Duration, holding_for: Duration) -> bool {
    let should_yield = idle_for > MAX_PAUSE || holding_for > TURN;
    (is_wanted && should_yield) || idle_for > MAX_IDLE_TIME
}

struct Attempt<T> {
    result: Result<T>,
    /// It ran short of time or memory, or the machine failed it.
    fell_short: bool,
    had_neighbours: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_kept_through_a_short_pause_but_not_beyond_a_turn() {
        let frees = |is_wanted, idle, holding| {
            let seconds = Duration::from_secs_f64;
            is_due_to_free(is_wanted, seconds(idle), seconds(holding))
        };
        assert!(!frees(true, 0.1, 10.0));
        assert!(frees(true, 2.0, 10.0));
        assert!(frees(true, 0.1, 100.0));
        assert!(!frees(false, 100.0, 1000.0));
        assert!(frees(false, 1000.0, 1000.0));
    }
}
