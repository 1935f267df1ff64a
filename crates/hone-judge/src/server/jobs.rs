//! The judge server: it runs jobs beside other servers, and gives them its memory when they need it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::{Blame, Result, Target, Task};
use hone_device::cuda;

use super::session::Session;
use super::startup::{LastingState, device_facts};
use crate::archive::TaskArchive;
use crate::job::{Job, Opened, Outcome, Terms};
use crate::lock::{self, MemoryLock};

/// After this long without a job, a server frees its memory for programs that cannot ask for it.
const MAX_IDLE_TIME: Duration = Duration::from_secs(600);

pub struct JudgeServer {
    /// `None` while the server holds no memory on the device. The next job starts another.
    session: Option<Session>,
    memory_lock: MemoryLock,
    lasting: LastingState,
    task: Task,
    terms: Terms,
    scratch: PathBuf,
    idle_since: Instant,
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
        let device = device_facts(task.target)?;
        let mut server = Self {
            session: None,
            memory_lock: MemoryLock::at(&lock::stem(&device)),
            lasting: LastingState::default(),
            task,
            terms: terms.clone(),
            scratch: scratch.into(),
            idle_since: Instant::now(),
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
        if self.memory_lock.is_wanted() || self.idle_since.elapsed() > MAX_IDLE_TIME {
            self.free_memory();
        }
    }

    /// Does `work`. If it runs short of time or memory, or the machine fails it, that may be the
    /// fault of other servers on the device. It is then done again with the device to itself.
    fn beside_others<T>(&mut self, work: impl Fn(&mut Session) -> Result<T>) -> Result<T> {
        if self.session.is_none() {
            self.memory_lock.share();
        }
        let mut attempt = self.attempt(&work);
        if attempt.is_suspect {
            self.free_memory();
            self.memory_lock.take_alone();
            attempt = self.attempt(&work);
            if !self.memory_lock.try_share() {
                self.free_memory();
            }
        }
        if let Some(session) = &mut self.session
            && self.memory_lock.has_other_holders()
        {
            session.leave_room_for_others();
        }
        self.idle_since = Instant::now();
        attempt.result
    }

    fn attempt<T>(&mut self, work: impl Fn(&mut Session) -> Result<T>) -> Attempt<T> {
        self.lasting.shortage.forget();
        let began_beside_others = self.memory_lock.has_other_holders();
        let result = self.session().and_then(work);
        let is_machines_fault = result
            .as_ref()
            .is_err_and(|error| error.blame == Blame::Machine);
        let fell_short = is_machines_fault || self.lasting.shortage.was_noted();
        let had_neighbours = began_beside_others || self.memory_lock.has_other_holders();
        Attempt {
            is_suspect: fell_short && had_neighbours,
            result,
        }
    }

    fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                let task = self.task.clone();
                Session::start(task, &self.terms, &self.scratch, &self.lasting)?
            }
        };
        Ok(self.session.insert(session))
    }

    fn free_memory(&mut self) {
        self.session = None;
        self.memory_lock.release();
    }
}

struct Attempt<T> {
    result: Result<T>,
    /// Other servers on the device could have caused this result.
    is_suspect: bool,
}
