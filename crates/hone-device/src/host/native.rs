//! What a native worker can do: load programs, and run blocks of calls to them.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use cudarc::driver::sys::CUstream;
use hone_core::header::Geometry;
use hone_core::{Error, Result, Target, profile};
use serde::{Deserialize, Serialize};

use super::binding::Binding;
use super::block::{BindingId, Block, ReportedTime, Sequence, Step};
use super::launcher;
use super::program::LoadedProgram;
use super::timer::{self, GpuTimer};
use crate::cuda::{self, Context, DEFAULT_STREAM, Module, SideStream, THREAD_STREAM};
use crate::{Buffer, Share};

pub struct NativeHost {
    gpu: Option<HostGpu>,
    programs: LoadedPrograms,
}

struct HostGpu {
    timer: GpuTimer,
    side_stream: SideStream,
    context: Context,
}

struct LoadedPrograms {
    /// Indexed by [`BindingId`].
    loaded: Vec<LoadedProgram>,
    slots: Buffer,
}

/// The GPU memory that a worker had when it ran out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MemoryHeadroom {
    /// The bytes that were free, plus those that the worker itself held.
    pub available: u64,
    pub total: u64,
}

/// A kernel that scrambles `bytes` bytes at `offset` of the first slot, and restores them after a
/// delay. A call that does not wait for the kernel ahead of it on its stream reads the scrambled
/// bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub cubin: PathBuf,
    pub offset: usize,
    pub bytes: usize,
    pub delay_nanoseconds: u64,
    /// The call is made on a non-blocking stream, which is not ordered with the default stream.
    pub calls_on_side_stream: bool,
    /// The producer runs on the default stream, and not on the call's. Only the Python host reads
    /// this.
    pub on_default_stream: bool,
}

impl NativeHost {
    /// Opens the device, and maps the buffer that holds the slots.
    pub fn open(target: Target, slots: &Share, file: Option<OwnedFd>) -> Result<Self> {
        let gpu = match target {
            Target::Cuda => Some(HostGpu::open()?),
            Target::Cpu => None,
        };
        let slots = Buffer::import(slots, file, gpu.as_ref().map(|gpu| &gpu.context))?;
        let loaded = Vec::new();
        Ok(Self {
            gpu,
            programs: LoadedPrograms { loaded, slots },
        })
    }

    /// Loads a program, which gets the next [`BindingId`].
    pub fn bind(&mut self, binding: Binding) -> Result<()> {
        let program = LoadedProgram::load(binding, &self.programs.slots, self.context())?;
        self.programs.loaded.push(program);
        Ok(())
    }

    /// The state of the GPU's memory, if a workspace of `bytes` would fit in the GPU but does not
    /// fit in what is free.
    pub fn headroom_if_short_of(&self, bytes: usize) -> Option<MemoryHeadroom> {
        let (free, total) = self.context()?.free_and_total_bytes().ok()?;
        let programs = self.programs.loaded.iter();
        let held: usize = programs.map(LoadedProgram::workspace_bytes).sum();
        (free..total).contains(&bytes).then_some(MemoryHeadroom {
            available: (free + held) as u64,
            total: total as u64,
        })
    }

    pub fn run(&mut self, block: &Block<BindingId>) -> Result<ReportedTime> {
        poison_allocations(block.checked);
        let programs = &mut self.programs;
        match &mut self.gpu {
            None => timer::time_on_cpu(block, |calls| programs.launch(calls, DEFAULT_STREAM)),
            Some(HostGpu { timer, context, .. }) => timer.time(context, block, |calls| {
                programs.launch(calls, THREAD_STREAM)
            }),
        }
    }

    /// Makes one call on the first slot, queued behind a kernel that has yet to write one of its
    /// inputs.
    pub fn run_behind(&mut self, program: BindingId, producer: &Producer) -> Result<()> {
        let gpu = self.gpu.as_ref().ok_or_else(no_gpu)?;
        let stream = if producer.calls_on_side_stream {
            gpu.side_stream.0
        } else {
            THREAD_STREAM
        };
        let module = Module::load(&gpu.context, &std::fs::read(&producer.cubin)?)?;
        let function = module.function("hone_late_producer")?;
        let geometry = Geometry::plain([1; 3], 256);
        let address = self.programs.slots.address(producer.offset, producer.bytes);
        // The first launch scrambles the bytes at once, and the second restores them late.
        for delay in [0, producer.delay_nanoseconds] {
            gpu.context.synchronize()?;
            let mut values = [address, producer.bytes as u64, delay];
            let mut params = values.each_mut().map(|value| (&raw mut *value).cast());
            // SAFETY: the kernel takes a pointer, the number of bytes there, and a delay.
            unsafe { function.launch(&geometry, false, stream, &mut params) }?;
        }
        self.programs.call(Step { program, slot: 0 }, stream)?;
        gpu.context.synchronize()
    }

    /// The kernels that one call launches.
    pub fn launches(&mut self, program: BindingId) -> Result<Vec<profile::Kernel>> {
        let gpu = self.gpu.as_ref().ok_or_else(no_gpu)?;
        let step = Step { program, slot: 0 };
        cuda::launches(&gpu.context, || self.programs.call(step, THREAD_STREAM))
    }

    /// Tells the profiler that this process runs under to collect counters from now on.
    pub fn start_profiler(&self) -> Result<()> {
        self.context().map_or(Ok(()), cuda::start_profiler)
    }

    fn context(&self) -> Option<&Context> {
        self.gpu.as_ref().map(|gpu| &gpu.context)
    }
}

impl HostGpu {
    fn open() -> Result<Self> {
        let context = Context::open()?;
        launcher::export_driver_symbols();
        Ok(Self {
            timer: GpuTimer::new(&context)?,
            side_stream: SideStream::new(&context)?,
            context,
        })
    }
}

impl LoadedPrograms {
    fn launch(&mut self, sequence: &Sequence<BindingId>, stream: CUstream) -> Result<()> {
        for step in sequence.calls() {
            self.call(step, stream)?;
        }
        Ok(())
    }

    fn call(&mut self, step: Step<BindingId>, stream: CUstream) -> Result<()> {
        match self.loaded.get_mut(step.program as usize) {
            Some(program) => program.call(&self.slots, step.slot, stream),
            None => Err(Error::machine(
                "a worker was asked to run a kernel that it does not have",
            )),
        }
    }
}

fn no_gpu() -> Error {
    Error::machine("a worker on the CPU was asked for what needs a GPU")
}

/// Makes `malloc` fill what it returns, so that a kernel cannot rely on fresh memory being zero.
fn poison_allocations(on: bool) {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number that the allocator reads.
    unsafe {
        libc::mallopt(libc::M_PERTURB, if on { 0xa5 } else { 0 });
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use hone_core::comparison::Method;
    use hone_core::task::Role;
    use hone_core::{Dtype, Scope};

    use super::*;
    use crate::host::{BoundArg, BoundValue, Entry};

    const SLOT_BYTES: usize = 8;

    /// A launcher that appends `digit` to the decimal number in its one argument.
    fn appending(digit: u8, folder: &Path) -> Binding {
        let source = folder.join(format!("{digit}.c"));
        let launch = format!(
            "int hone_launch(const hone_call *call) {{
                int64_t *number = call->args[0].data;
                *number = 10 * *number + {digit};
                return 0;
            }}"
        );
        std::fs::write(&source, [crate::LAUNCHER_HEADER, &launch].concat()).unwrap();
        let path = source.with_extension("so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-o"]).args([&path, &source]);
        assert!(cc.status().unwrap().success());
        let number = BoundArg {
            name: "number".into(),
            dtype: Dtype::I64,
            value: BoundValue::Tensor {
                role: Role::InOut,
                offset: 0,
                bytes: SLOT_BYTES,
                shape: vec![1],
                strides: vec![1],
            },
        };
        Binding {
            path,
            entry: Entry::Launcher,
            args: vec![number],
            sizes: Scope::default(),
            slot_bytes: SLOT_BYTES,
            workspace_bytes: 0,
            isolated: None,
        }
    }

    #[test]
    fn a_block_of_two_programs_runs_both_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let slots = Buffer::cpu(3 * SLOT_BYTES).unwrap();
        let (share, file) = slots.share().unwrap();
        let file = file.unwrap().try_clone_to_owned().unwrap();
        let mut host = NativeHost::open(Target::Cpu, &share, Some(file)).unwrap();
        host.bind(appending(1, folder.path())).unwrap();
        host.bind(appending(2, folder.path())).unwrap();

        let step = |program, slot| Step { program, slot };
        let block = Block {
            warm_up: Sequence::once(vec![step(1, 0), step(0, 0)]),
            timed: Sequence {
                steps: vec![step(0, 1), step(1, 1)],
                repeats: 3,
                rotation: 2,
            },
            method: Method::Eager,
            checked: false,
        };
        host.run(&block).unwrap();

        // SAFETY: the buffer is a page-aligned mapping of three numbers, and no call is running.
        let numbers = unsafe { (slots.address(0, 3 * SLOT_BYTES) as *const [i64; 3]).read() };
        assert_eq!(numbers, [21, 1212, 12]);
        assert!(host.run(&Block::once(2)).is_err(), "there is no program 2");
    }
}
