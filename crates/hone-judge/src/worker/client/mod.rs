//! The judge server's handle on a worker, with one method for each thing that a worker can do.

mod python;
mod under_tools;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::Instant;

use hone_build::{Limits, Program, WorkerKind};
use hone_core::profile::Kernel;
use hone_core::task::Workload;
use hone_core::verdict::Failure;
use hone_core::{Digest, JudgeResult, Result, Task, text};
use hone_device::Neighbour;
use hone_device::host::{Binding, BindingId, Block, Entry, Producer, ReportedTime};
use hone_device::layout::Layout;
use rustix::process::Signal;
use serde::Serialize;
use serde_json::{Value, json};

use super::config::WorkerConfig;
use super::connection::{Connection, Deadline, MAX_REASON_CHARS};
use super::jit_builds::Pack;
use super::packs::{self, Packs};
use super::protocol::{PythonRequest, WorkerReply, WorkerRequest};

/// The shortest time that a block is taken to have had. It keeps ratios finite, whatever a worker
/// claims.
const MIN_BLOCK_SECONDS: f64 = 1e-9;
/// How a verdict names any request that calls a kernel.
const CALL: &str = "a call";

/// A program, and the workload to call it on.
#[derive(Clone, Copy)]
pub struct ProgramCall<'a> {
    pub program: &'a Program,
    pub workload: &'a Workload,
    pub layout: &'a Layout,
}

impl ProgramCall<'_> {
    /// Calls with the same key can share a binding.
    fn key(&self) -> Digest {
        let Workload {
            name, sizes, args, ..
        } = self.workload;
        let dtypes: Vec<_> = args.iter().map(|arg| arg.dtype).collect();
        Digest::of(&(&self.program.id, name, sizes, dtypes))
    }
}

/// The kernel that runs before each call of a block, and the cubin that holds it.
#[derive(Clone, Copy)]
pub struct NeighbourCall<'a> {
    pub neighbour: &'a Neighbour,
    pub operations: &'a [u8],
}

/// How long a block took, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockTime {
    /// The timed calls, by the worker's clock. The kernel runs inside the worker, and can tamper
    /// with this.
    pub reported: f64,
    /// Issuing the timed calls, also by the worker's clock.
    pub host: f64,
    /// The whole request, with its warm-up and its messages, by the judge server's clock.
    pub observed: f64,
}

impl BlockTime {
    /// A report is believed only as far as it is positive, and no longer than what was observed.
    fn new(report: Option<ReportedTime>, observed: f64) -> Self {
        let claimed = report.map_or(observed, |report| report.seconds);
        Self {
            reported: claimed.min(observed).max(MIN_BLOCK_SECONDS),
            host: report.map_or(observed, |report| report.host_seconds),
            observed,
        }
    }
}

/// A block whose programs are loaded, and for which the worker has done all that should not be
/// timed. It must be run before another is prepared.
pub struct PreparedBlock(Block<BindingId>);

struct BoundProgram {
    program: Digest,
    /// A JIT builds during the first call.
    has_been_called: bool,
}

pub struct Worker {
    pub(super) connection: Connection,
    kind: WorkerKind,
    pub(super) config: WorkerConfig,
    pub packs: Packs,
    /// What the pack of each binding's first call is to be filed under.
    to_pack: HashMap<BindingId, (Program, Workload)>,
    /// Indexed by [`BindingId`].
    bound: Vec<BoundProgram>,
    /// By [`ProgramCall::key`].
    binding_ids: HashMap<Digest, BindingId>,
    /// How the layout of a tensor that the last block returned differs from the reference's.
    pub layout_complaint: Option<String>,
}

// The process and its files.
impl Worker {
    pub(super) fn new(connection: Connection, kind: WorkerKind, config: WorkerConfig) -> Self {
        let mut packs = Packs::default();
        packs.is_apart = config.is_private;
        Self {
            connection,
            kind,
            config,
            packs,
            to_pack: HashMap::new(),
            bound: Vec::new(),
            binding_ids: HashMap::new(),
            layout_complaint: None,
        }
    }

    /// Whether it has crashed or been killed, and must be replaced.
    pub fn is_dead(&self) -> bool {
        self.connection.is_dead()
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.config.limits = limits;
    }

    /// Puts a file where the worker can read it. A worker never sees the build cache, which holds
    /// its opponents' code.
    pub fn give(&mut self, name: &str, content: &[u8]) -> Result<PathBuf> {
        let path = self.connection.child.folders.given().join(name);
        if !path.exists() {
            fs_err::write(&path, content)?;
        }
        Ok(path)
    }

    fn give_code(&mut self, program: &Program) -> Result<PathBuf> {
        let code = fs_err::read(&program.artifact.path)?;
        self.give(program.artifact.key.as_str(), &code)
    }

    /// The folder that the worker may write, where its JIT keeps what it builds.
    pub fn own_folder(&self) -> PathBuf {
        self.connection.child.folders.own()
    }

    /// The names of the shared libraries that it has loaded, without their `lib`.
    pub fn libraries(&self) -> Result<Vec<String>> {
        let maps = fs_err::read(format!("/proc/{}/maps", self.connection.child.id()))?;
        let name = |line: &str| Some(line.rsplit_once('/')?.1.strip_prefix("lib")?.to_owned());
        let maps = String::from_utf8_lossy(&maps);
        Ok(maps.lines().filter_map(name).collect())
    }

    /// Kills the worker without waiting for it, because a GPU context takes a while to go.
    pub fn kill_in_background(self) -> JoinHandle<()> {
        let child = self.connection.child;
        child.signal(Signal::KILL);
        std::thread::spawn(move || drop(child))
    }

    /// Sends a request that has the usual deadline of a call.
    pub(super) fn request(&mut self, request: &impl Serialize, action: &str) -> JudgeResult<Value> {
        let deadline = Deadline::Call(self.config.limits.call);
        self.connection.request(request, action, deadline)
    }

    /// Sends a request that calls a kernel, perhaps for the first time.
    fn request_first_call(&mut self, request: &impl Serialize) -> JudgeResult<Value> {
        let Limits { call, build } = self.config.limits;
        let deadline = match self.kind {
            WorkerKind::Native => Deadline::Call(call),
            // Its JIT builds during its first call.
            WorkerKind::Python => Deadline::Build(build.max(call)),
        };
        self.connection.request(request, CALL, deadline)
    }
}

// Loading programs, and running blocks.
impl Worker {
    /// Loads the program for this workload, unless it is loaded already.
    pub fn bind(&mut self, call: ProgramCall) -> JudgeResult<BindingId> {
        self.connection.last_program = Some(call.program.id.clone());
        let key = call.key();
        if let Some(&id) = self.binding_ids.get(&key) {
            return Ok(id);
        }
        let binding = self.binding(call)?;
        if self.packs.are_one_programs() {
            let origin = (call.program.clone(), call.workload.clone());
            self.to_pack.insert(self.bound.len() as BindingId, origin);
        }
        let deadline = match self.kind {
            WorkerKind::Native => Deadline::Call(self.config.limits.call),
            // Python may build an extension as it is imported.
            WorkerKind::Python => Deadline::Build(self.config.limits.build),
        };
        let request = WorkerRequest::Bind { binding };
        let reply = self
            .connection
            .exchange(&request, "loading the kernel", deadline)?;
        let reason = match reply {
            WorkerReply::Ok(_) => return Ok(self.add_binding(key, &call.program.id)),
            WorkerReply::Err(error) | WorkerReply::OutOfMemory { error, .. } => error.explained(),
            WorkerReply::Rejected(rejection) => rejection.reason,
        };
        let reason = text::clip(&reason, MAX_REASON_CHARS);
        Err(Failure::BuildFailed.because(reason).into())
    }

    fn bind_neighbour(&mut self, call: NeighbourCall) -> JudgeResult<BindingId> {
        let cubin = self.give("operations", call.operations)?;
        let binding = call.neighbour.binding(cubin);
        let key = Digest::of(&binding);
        if let Some(&id) = self.binding_ids.get(&key) {
            return Ok(id);
        }
        self.request(&WorkerRequest::Bind { binding }, "loading its neighbour")?;
        let id = self.add_binding(key.clone(), &key);
        // It has nothing to build.
        self.bound[id as usize].has_been_called = true;
        Ok(id)
    }

    pub(super) fn binding(&mut self, call: ProgramCall) -> JudgeResult<Binding> {
        let program = call.program;
        let mut binding = program.binding(call.workload, call.layout, self.config.sm_count)?;
        binding.path = self.give_code(program)?;
        if let Entry::Python(entry) = &mut binding.entry {
            entry["pins"] = self.config.pins.of(&program.id).unwrap_or_default();
            let folders = &self.connection.child.folders;
            entry["builds"] = json!(self.packs.give(program, folders, &self.config));
        }
        Ok(binding)
    }

    fn add_binding(&mut self, key: Digest, program: &Digest) -> BindingId {
        let id = self.bound.len() as BindingId;
        self.binding_ids.insert(key, id);
        self.bound.push(BoundProgram {
            program: program.clone(),
            has_been_called: false,
        });
        id
    }

    pub fn has_called(&self, call: ProgramCall) -> bool {
        let id = self.binding_ids.get(&call.key());
        id.is_some_and(|&id| self.bound[id as usize].has_been_called)
    }

    /// Makes one checked call, on the first slot.
    pub fn call_once(&mut self, call: ProgramCall) -> JudgeResult<()> {
        let block = self.prepare(&Block::once(call), None)?;
        self.run_block(block)?;
        Ok(())
    }

    /// Loads the block's programs. A Python worker also captures its CUDA graphs now.
    pub fn prepare(
        &mut self,
        block: &Block<ProgramCall>,
        neighbour: Option<NeighbourCall>,
    ) -> JudgeResult<PreparedBlock> {
        let mut block = block.try_map(|call| self.bind(call))?;
        if let Some(neighbour) = neighbour {
            let id = self.bind_neighbour(neighbour)?;
            block.warm_up.interleave(id);
            block.timed.interleave(id);
        }
        if self.kind == WorkerKind::Python {
            let request = PythonRequest::Prepare { block: &block };
            self.request(&request, "capturing its calls")?;
        }
        Ok(PreparedBlock(block))
    }

    pub fn run_block(&mut self, PreparedBlock(block): PreparedBlock) -> JudgeResult<BlockTime> {
        let mut first_calls = Vec::new();
        for id in block.programs() {
            if !std::mem::replace(&mut self.bound[id as usize].has_been_called, true) {
                first_calls.push(id);
            }
        }
        let request = WorkerRequest::Run { block };

        let start = Instant::now();
        let report = if first_calls.is_empty() {
            self.request(&request, CALL)?
        } else {
            self.request_first_call(&request)?
        };
        let observed = start.elapsed().as_secs_f64();

        if self.kind == WorkerKind::Python {
            self.collect_outputs()?;
            for id in first_calls {
                self.pin_autotuned(id)?;
                self.keep_builds(id)?;
            }
        }
        Ok(BlockTime::new(
            serde_json::from_value(report).ok(),
            observed,
        ))
    }

    fn collect_outputs(&mut self) -> JudgeResult<()> {
        let complaint = self.request(&PythonRequest::Collect, "copying the outputs")?;
        let clip = |complaint| text::clip(complaint, MAX_REASON_CHARS).into_owned();
        self.layout_complaint = complaint.as_str().map(clip);
        Ok(())
    }

    fn pin_autotuned(&mut self, program: BindingId) -> JudgeResult<()> {
        let choices = self.request(&PythonRequest::Pins { program }, "asking what was tuned")?;
        let digest = self.bound[program as usize].program.clone();
        self.config.pins.extend([(digest, choices)]);
        Ok(())
    }

    /// Keeps what a new Python worker has built as it opened the device, if no other's is kept.
    pub fn keep_glue(&mut self) {
        let glue = Rc::clone(&self.config.jit_builds.glue);
        if self.kind == WorkerKind::Python
            && glue.get().is_none()
            && self.packs.is_untouched()
            && self.request(&PythonRequest::PackBuilds, "starting").is_ok()
            && let Some(content) = packs::read(&self.own_folder())
            && let Some(pack) = Pack::new(&self.config.scratch, &content)
        {
            glue.get_or_init(|| pack);
        }
    }

    fn keep_builds(&mut self, program: BindingId) -> JudgeResult<()> {
        if let Some((program, workload)) = self.to_pack.remove(&program)
            && self.packs.are_one_programs()
            && self.request_first_call(&PythonRequest::PackBuilds)? == true
            && let Some(content) = packs::read(&self.own_folder())
        {
            self.packs.file(&program, &workload, &content, &self.config);
        }
        Ok(())
    }

    /// Makes one call on the first slot, queued behind `producer`.
    pub fn run_behind(&mut self, call: ProgramCall, producer: &Producer) -> JudgeResult<()> {
        let request = WorkerRequest::RunBehind {
            program: self.bind(call)?,
            producer: producer.clone(),
        };
        self.request_first_call(&request)?;
        Ok(())
    }

    /// The kernels that one call launches on a GPU.
    pub fn launches(&mut self, call: ProgramCall) -> JudgeResult<Vec<Kernel>> {
        let program = self.bind(call)?;
        let kernels = self.request_first_call(&WorkerRequest::Launches { program })?;
        Ok(serde_json::from_value(kernels).unwrap_or_default())
    }

    /// Has the worker free the memory that it caches between calls.
    pub fn release_memory(&mut self) -> JudgeResult<()> {
        if self.kind == WorkerKind::Python && !self.is_dead() {
            self.request(&PythonRequest::ReleaseMemory, "freeing memory")?;
        }
        Ok(())
    }

    /// A digest of the program that ignores its comments and names, if one can be had.
    pub fn code_of(&mut self, program: &Program, task: &Task) -> JudgeResult<Option<Digest>> {
        let syntax = match program.worker_kind() {
            WorkerKind::Native => Value::Null,
            WorkerKind::Python => {
                let path = self.give_code(program)?;
                self.request(&PythonRequest::Syntax { path }, "parsing the kernel")?
            }
        };
        program.identity(task, self.config.sm_count, &syntax)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reported_time_is_positive_and_no_longer_than_the_observed_one() {
        let believed = |seconds| {
            let host_seconds = 0.0;
            let report = ReportedTime {
                seconds,
                host_seconds,
            };
            BlockTime::new(Some(report), 2.0).reported
        };
        assert_eq!(believed(1.0), 1.0);
        assert_eq!(believed(3.0), 2.0);
        assert_eq!(believed(-1.0), MIN_BLOCK_SECONDS);
        assert_eq!(BlockTime::new(None, 2.0).reported, 2.0);
    }
}
