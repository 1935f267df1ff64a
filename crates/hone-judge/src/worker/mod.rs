//! Workers: disposable processes that map the judge server's buffers and run one side's kernels.

mod death;
mod protocol;
mod start;
mod watched;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hone_build::{Host, Judged, Program};
use hone_core::task::Workload;
use hone_core::verdict::{Failure, Rejection};
use hone_core::{Digest, Result, Task, text};
use hone_device::host::{Binding, Block, Entry, Took};
use hone_device::layout::Layout;
use hone_sandbox::Child;
use hone_sandbox::channel::{Channel, Silence};
use rustix::process::Signal;
use serde_json::Value;

pub use self::death::Death;
use self::protocol::{Reply, Shortage};
pub use self::protocol::{Request, serve};
pub use self::start::{Setup, Starting, Watch};
pub use self::watched::Watched;

const MAX_REASON: usize = 3000;
const MAX_OUTPUT_BYTES: u64 = 1500;

pub struct Worker {
    child: Child,
    channel: Channel,
    setup: Setup,
    host: Host,
    /// The number under which each program is loaded for each workload.
    bound: HashMap<Digest, u32>,
    /// The numbers that have been called. A JIT builds during the first call.
    called: HashSet<u32>,
    /// The program that it was last asked to load or call.
    last_program: Option<Digest>,
    spoilt: bool,
    /// How the layout of a tensor that its last block returned differs from the reference's.
    pub layout_complaint: Option<String>,
}

/// What a block took.
#[derive(Clone, Copy, Debug)]
pub struct Timed {
    /// Its timed calls, by the worker's word.
    pub reported: f64,
    /// Issuing them, likewise.
    pub host: f64,
    /// All of it, and the messages, by our own clock.
    pub observed: f64,
}

/// A program, and what to call it on.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub program: &'a Program,
    pub workload: &'a Workload,
    pub layout: &'a Layout,
}

impl Call<'_> {
    fn key(&self) -> Digest {
        let dtypes = Vec::from_iter(self.workload.args.iter().map(|arg| arg.dtype));
        Digest::of(&(
            &self.program.id,
            &self.workload.name,
            &self.workload.sizes,
            dtypes,
        ))
    }
}

impl Worker {
    /// Whether it has failed while running, and must be replaced.
    pub fn is_spoilt(&self) -> bool {
        self.spoilt
    }

    pub fn take_limits_of(&mut self, setup: &Setup) {
        self.setup.limits = setup.limits;
    }

    pub fn has_called(&self, call: Call) -> bool {
        self.bound
            .get(&call.key())
            .is_some_and(|id| self.called.contains(id))
    }

    /// Puts a file where the worker can read it. It never sees the cache, where its opponents are.
    pub fn give(&mut self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.child.folders.given().join(name);
        if !path.exists() {
            fs_err::write(&path, content)?;
        }
        Ok(path)
    }

    fn give_code(&mut self, program: &Program) -> Result<PathBuf> {
        self.give(
            program.artifact.key.as_str(),
            &fs_err::read(&program.artifact.path)?,
        )
    }

    /// What is left of a program without its comments and its names, if that can be had.
    pub fn code_of(&mut self, program: &Program, task: &Task) -> Judged<Option<Digest>> {
        let syntax = match program.host() {
            Host::Native => Value::Null,
            Host::Python => {
                let path = self.give_code(program)?;
                self.answer(
                    &Request::Syntax { path },
                    "parsing the kernel",
                    self.setup.limits.call,
                )?
            }
        };
        program.identity(task, self.setup.sm_count, &syntax)
    }

    /// The names of the shared libraries that it has loaded, without their `lib`.
    pub fn libraries(&self) -> Result<Vec<String>> {
        let maps = fs_err::read(format!("/proc/{}/maps", self.child.id()))?;
        let name = |line: &str| Some(line.rsplit_once('/')?.1.strip_prefix("lib")?.to_owned());
        Ok(String::from_utf8_lossy(&maps)
            .lines()
            .filter_map(name)
            .collect())
    }

    /// Loads the program first, if this is its first call on this workload.
    pub fn run(&mut self, call: Call, block: Block) -> Judged<Timed> {
        self.prepare(call, block)?;
        self.run_prepared(call, block)
    }

    pub fn prepare(&mut self, call: Call, block: Block) -> Judged<()> {
        let id = self.bind(call)?;
        if self.host == Host::Python {
            self.answer(
                &Request::Prepare { id, block },
                "capturing its calls",
                self.setup.limits.call,
            )?;
        }
        Ok(())
    }

    pub fn run_prepared(&mut self, call: Call, block: Block) -> Judged<Timed> {
        let (id, limits) = (self.bind(call)?, self.setup.limits);
        let may_build = self.called.insert(id) && self.host == Host::Python;
        let patience = if may_build {
            limits.build.max(limits.call)
        } else {
            limits.call
        };
        let start = Instant::now();
        let took = self.answer(&Request::Run { id, block }, "a call", patience)?;
        let observed = start.elapsed().as_secs_f64();
        if self.host == Host::Python {
            let complaint =
                self.answer(&Request::Collect { id }, "copying the outputs", limits.call)?;
            self.layout_complaint = complaint
                .as_str()
                .map(|said| text::clip(said, MAX_REASON).into_owned());
        }
        if may_build {
            let chosen =
                self.answer(&Request::Pins { id }, "asking what was tuned", limits.call)?;
            self.setup.pins.extend([(call.program.id.clone(), chosen)]);
        }
        let took = serde_json::from_value(took).unwrap_or(Took {
            seconds: observed,
            host_seconds: observed,
        });
        // The floor keeps ratios finite, whatever is claimed.
        Ok(Timed {
            reported: took.seconds.clamp(1e-9, observed.max(1e-9)),
            host: took.host_seconds,
            observed,
        })
    }

    /// Asks something that calls the kernel.
    pub fn ask_of_kernel(
        &mut self,
        call: Call,
        request: impl FnOnce(u32) -> Request,
    ) -> Judged<Value> {
        let (id, limits) = (self.bind(call)?, self.setup.limits);
        let patience = if self.host == Host::Python {
            limits.build.max(limits.call)
        } else {
            limits.call
        };
        self.answer(&request(id), "a call", patience)
    }

    /// The folder that it may write, where its JIT keeps what it builds.
    pub fn own_folder(&self) -> PathBuf {
        self.child.folders.own()
    }

    /// Has it give back the memory that it holds between calls.
    pub fn rest(&mut self) -> Judged<()> {
        if self.host == Host::Python && !self.spoilt {
            self.answer(&Request::Rest, "freeing memory", self.setup.limits.call)?;
        }
        Ok(())
    }

    fn binding(
        &mut self,
        Call {
            program,
            workload,
            layout,
        }: Call,
    ) -> Judged<Binding> {
        let mut binding = program.binding(workload, layout, self.setup.sm_count)?;
        binding.path = self.give_code(program)?;
        if let Entry::Python(entry) = &mut binding.entry {
            entry["pins"] = self.setup.pins.of(&program.id).unwrap_or_default();
        }
        Ok(binding)
    }

    /// The number under which the worker has the program for this workload.
    pub fn bind(&mut self, call: Call) -> Judged<u32> {
        self.last_program = Some(call.program.id.clone());
        let key = call.key();
        if let Some(id) = self.bound.get(&key) {
            return Ok(*id);
        }
        let binding = self.binding(call)?;
        let (id, limits) = (self.bound.len() as u32, self.setup.limits);
        // Python may build an extension as it is imported.
        let patience = if self.host == Host::Python {
            limits.build
        } else {
            limits.call
        };
        match self.ask(
            &Request::Bind { id, binding },
            "loading the kernel",
            patience,
        )? {
            Reply::Ok(_) => self.bound.insert(key, id),
            Reply::Err(error) | Reply::Starved(Shortage { error, .. }) => {
                return Err(Failure::BuildFailed
                    .because(text::clip(&error.explained(), MAX_REASON))
                    .into());
            }
            Reply::Rejected(Rejection { reason, .. }) => {
                return Err(Failure::BuildFailed
                    .because(text::clip(&reason, MAX_REASON))
                    .into());
            }
        };
        Ok(id)
    }

    /// `what` names the request in a verdict. An error that the worker cannot put a name to spoils
    /// it.
    pub fn answer(&mut self, request: &Request, what: &str, patience: Duration) -> Judged<Value> {
        match self.ask(request, what, patience)? {
            Reply::Ok(value) => Ok(value),
            Reply::Rejected(Rejection { failure, reason }) => {
                Err(failure.because(text::clip(&reason, MAX_REASON)).into())
            }
            Reply::Err(error) | Reply::Starved(Shortage { error, .. }) => {
                self.kill();
                Err(self.with_output(Failure::Crashed, error.explained()).into())
            }
        }
    }

    /// A worker is stopped between its turns, so that threads that it leaves running can neither
    /// slow its opponent, nor read its answers, nor work outside the clock.
    fn ask(&mut self, request: &Request, what: &str, patience: Duration) -> Judged<Reply> {
        self.child.signal(Signal::CONT);
        let reply = self
            .channel
            .send(request, None)
            .and_then(|()| self.channel.receive(Some(patience)));
        let (failure, reason) = match reply {
            Ok(Reply::Starved(shortage)) if let Some(fault) = shortage.of_others_making() => {
                self.kill();
                return Err(fault.into());
            }
            Ok(reply) => {
                self.child.signal(Signal::STOP);
                return Ok(reply);
            }
            Err(Silence::Late) => (
                Failure::TimedOut,
                format!("{what} did not finish in {patience:?}"),
            ),
            Err(Silence::Garbled) => (
                Failure::Crashed,
                "the kernel wrote into its worker's connection".to_owned(),
            ),
            Err(Silence::Closed) => {
                let ending = self.child.finish(Duration::from_secs(5)).ok().flatten();
                let ending = ending.map_or(
                    "closed its connection".to_owned(),
                    hone_sandbox::describe_ending,
                );
                (
                    Failure::Crashed,
                    format!("during {what}, the kernel's process {ending}"),
                )
            }
        };
        self.kill();
        Err(self.with_output(failure, reason).into())
    }

    /// Returns once it is gone, so that a kernel that hung no longer holds the device.
    fn kill(&mut self) {
        self.spoilt = true;
        let _ = self.child.finish(Duration::ZERO);
    }

    /// The rejection for a worker that has just been killed.
    fn with_output(&self, failure: Failure, reason: String) -> Rejection {
        let reason = text::clip(&reason, MAX_REASON);
        let rejection = match self.child.last_output(MAX_OUTPUT_BYTES) {
            output if output.is_empty() => failure.because(reason),
            output => failure.because(format!("{reason}\nits last output:\n{output}")),
        };
        Death {
            program: self.last_program.clone(),
            rejection: rejection.clone(),
        }
        .report(&self.setup.scratch);
        rejection
    }

    /// Ends it without waiting: a GPU context takes a while to go.
    pub fn dismiss(self) {
        self.child.signal(Signal::KILL);
        let child = self.child;
        std::thread::spawn(move || drop(child));
    }
}
