//! The native host: it loads a kernel, calls it and reports raw times. It decides nothing.
//!
//! A kernel can do anything to the process that calls it, and no wrapper can make that sound. A
//! `Host` therefore belongs only in a worker: a process that is confined, believed in nothing that
//! the judge server cannot check, and thrown away.

mod binding;
mod isolated;
mod launcher;

use std::collections::HashMap;
use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::time::Instant;

use cudarc::driver::sys::CUstream;
use hone_core::comparison::Method;
use hone_core::header::Geometry;
use hone_core::{Error, Result, Target, profile};

pub use self::binding::{
    Binding, Block, BoundArg, BoundValue, Calls, Entry, Fence, KernelParam, Producer, Took,
};
use self::launcher::Launcher;
use crate::cuda::{self, Context, Event, Function, Graph, Module, SideStream, THREAD_STREAM};
use crate::{Buffer, Share};

pub struct Host {
    kernels: HashMap<u32, Kernel>,
    slots: Buffer,
    gpu: Option<Gpu>,
}

/// In bytes.
pub struct Room {
    /// What is free, and what the host holds.
    pub room: u64,
    pub total: u64,
}

struct Gpu {
    start: Event,
    stop: Event,
    side_stream: SideStream,
    carve_out: usize,
    context: Context,
}

struct Kernel {
    graphs: HashMap<Calls, Graph>,
    callable: Callable,
}

struct Callable {
    code: Code,
    slot_bytes: usize,
    workspace: Option<Buffer>,
    /// The address of each isolated tensor, by its offset in a slot.
    isolated: HashMap<usize, u64>,
}

enum Code {
    Launcher(Box<Launcher>),
    Device {
        function: Function,
        geometry: Geometry,
        cooperative: bool,
        params: Vec<KernelParam>,
    },
}

impl Host {
    /// Opens the device, and maps the buffer that holds the slots.
    pub fn open(target: Target, slots: &Share, file: Option<OwnedFd>) -> Result<Self> {
        let open_gpu = || {
            let context = Context::open()?;
            launcher::export_driver_symbols();
            Ok::<_, Error>(Gpu {
                start: Event::new(&context)?,
                stop: Event::new(&context)?,
                side_stream: SideStream::new(&context)?,
                carve_out: context.carve_out(),
                context,
            })
        };
        let gpu = (target == Target::Cuda).then(open_gpu).transpose()?;
        let slots = Buffer::import(slots, file, gpu.as_ref().map(|gpu| &gpu.context))?;
        Ok(Self {
            kernels: HashMap::new(),
            slots,
            gpu,
        })
    }

    /// Loads code under the number `id`, in place of whatever had it.
    pub fn bind(&mut self, id: u32, binding: Binding) -> Result<()> {
        let workspace = match (binding.workspace_bytes, self.context()) {
            (0, _) => None,
            (bytes, None) => Some(Buffer::cpu(bytes)?),
            (bytes, Some(context)) => {
                let workspace = Buffer::cuda(context, bytes)?;
                workspace.fill(0, bytes, 0)?;
                context.synchronize()?;
                Some(workspace)
            }
        };
        let (slot_bytes, mut isolated) = (binding.slot_bytes, HashMap::new());
        for arg in &binding.args {
            if let (BoundValue::Tensor { offset, bytes, .. }, Some(fence)) =
                (&arg.value, binding.isolated)
            {
                isolated.insert(
                    *offset,
                    isolated::copy(&self.slots, *offset, *bytes, fence)?,
                );
            }
        }
        let code = match (binding.entry.clone(), self.context()) {
            (Entry::Launcher, _) => Code::Launcher(Box::new(Launcher::load(binding)?)),
            (
                Entry::Kernel {
                    symbol,
                    mut geometry,
                    cooperative,
                    params,
                },
                Some(context),
            ) => {
                // It only permits an early start, which an older GPU never makes.
                geometry.dependent &= context.facts().has_pdl();
                let function =
                    Module::load(context, &std::fs::read(&binding.path)?)?.function(&symbol)?;
                function.allow(context, &geometry)?;
                Code::Device {
                    function,
                    geometry,
                    cooperative,
                    params,
                }
            }
            (Entry::Kernel { .. } | Entry::Python(_), _) => {
                return Err(Error::machine("a worker was given code of another kind"));
            }
        };
        self.kernels.insert(
            id,
            Kernel {
                graphs: HashMap::new(),
                callable: Callable {
                    code,
                    slot_bytes,
                    workspace,
                    isolated,
                },
            },
        );
        Ok(())
    }

    /// How the GPU's memory stands, if it could hold a workspace of `bytes`, and has not so much
    /// free.
    pub fn short_of(&self, bytes: usize) -> Option<Room> {
        let (free, total) = self.context()?.free_and_total_bytes().ok()?;
        let own: usize = self
            .kernels
            .values()
            .filter_map(|it| it.callable.workspace.as_ref())
            .map(Buffer::bytes)
            .sum();
        (free..total).contains(&bytes).then_some(Room {
            room: (free + own) as u64,
            total: total as u64,
        })
    }

    pub fn run(&mut self, id: u32, block: Block) -> Result<Took> {
        let Kernel { graphs, callable } = self.kernels.get_mut(&id).ok_or_else(unknown_kernel)?;
        let slots = &self.slots;
        poison_allocations(block.checked);
        let Some(gpu) = &self.gpu else {
            callable.call(slots, block.warm_up)?;
            let start = Instant::now();
            callable.call(slots, block.timed)?;
            let seconds = start.elapsed().as_secs_f64();
            return Ok(Took {
                seconds,
                host_seconds: seconds,
            });
        };
        for calls in [block.warm_up, block.timed] {
            if block.method == Method::Graph && calls.count > 0 && !graphs.contains_key(&calls) {
                graphs.insert(
                    calls,
                    Graph::capture(&gpu.context, || callable.call(slots, calls))?,
                );
            }
        }
        let mut issue = |calls: Calls| match graphs.get(&calls) {
            Some(graph) if block.method == Method::Graph => graph.replay(),
            _ => callable.call(slots, calls),
        };
        issue(block.warm_up)?;
        gpu.start.record()?;
        let start = Instant::now();
        issue(block.timed)?;
        let host_seconds = start.elapsed().as_secs_f64();
        if block.method == Method::Eager {
            // A graph holds all of a call's work or fails. Eager calls may leave some on another
            // stream.
            gpu.context.synchronize()?;
        }
        gpu.stop.record()?;
        gpu.context.synchronize()?;
        gpu.context.restore_carve_out(gpu.carve_out);
        Ok(Took {
            seconds: gpu.stop.seconds_since(&gpu.start)?,
            host_seconds,
        })
    }

    /// One call on the first slot, queued behind a kernel that has yet to write one of its inputs.
    pub fn run_behind(&mut self, id: u32, producer: &Producer) -> Result<()> {
        let (
            Some(kernel),
            Some(Gpu {
                context,
                side_stream,
                ..
            }),
        ) = (self.kernels.get_mut(&id), &self.gpu)
        else {
            return Err(unknown_kernel());
        };
        let stream = if producer.calls_on_side_stream {
            side_stream.0
        } else {
            THREAD_STREAM
        };
        let function = Module::load(context, &std::fs::read(&producer.cubin)?)?
            .function("hone_late_producer")?;
        let geometry = Geometry::plain([1; 3], 256);
        for delay in [0, producer.delay_nanoseconds] {
            context.synchronize()?;
            let mut values = [
                self.slots.address(producer.offset, producer.bytes),
                producer.bytes as u64,
                delay,
            ];
            let mut params = values.each_mut().map(|value| (&raw mut *value).cast());
            // SAFETY: the kernel takes a pointer, the number of bytes there, and a delay.
            unsafe { function.launch(&geometry, false, stream, &mut params) }?;
        }
        kernel
            .callable
            .call_on(stream, &self.slots, Block::ONCE.timed)?;
        context.synchronize()
    }

    /// The kernels that one call launches.
    pub fn launches(&mut self, id: u32) -> Result<Vec<profile::Kernel>> {
        let (Some(kernel), Some(Gpu { context, .. })) = (self.kernels.get_mut(&id), &self.gpu)
        else {
            return Err(unknown_kernel());
        };
        cuda::launches(context, || {
            kernel.callable.call(&self.slots, Block::ONCE.timed)
        })
    }

    pub fn start_counting(&self) -> Result<()> {
        self.context().map_or(Ok(()), cuda::start_counting)
    }

    fn context(&self) -> Option<&Context> {
        self.gpu.as_ref().map(|gpu| &gpu.context)
    }
}

fn unknown_kernel() -> Error {
    Error::machine("a worker was asked to run a kernel that it does not have")
}

/// Has `malloc` fill what it gives out, so that a kernel cannot lean on fresh memory being zero.
fn poison_allocations(on: bool) {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number that the allocator reads.
    unsafe {
        libc::mallopt(libc::M_PERTURB, if on { 0xa5 } else { 0 });
    }
}

impl Callable {
    fn call(&mut self, slots: &Buffer, calls: Calls) -> Result<()> {
        let stream = if slots.target() == Target::Cuda {
            THREAD_STREAM
        } else {
            std::ptr::null_mut()
        };
        self.call_on(stream, slots, calls)
    }

    fn call_on(&mut self, stream: CUstream, slots: &Buffer, calls: Calls) -> Result<()> {
        let workspace = self
            .workspace
            .as_ref()
            .map_or(0, |workspace| workspace.address(0, 0));
        for slot in calls.slot_of_each() {
            let slot = slots.address(slot * self.slot_bytes, self.slot_bytes);
            let address = |offset: usize| {
                self.isolated
                    .get(&offset)
                    .copied()
                    .unwrap_or(slot + offset as u64)
            };
            match &mut self.code {
                Code::Launcher(launcher) => launcher.call(address, workspace, stream.cast())?,
                Code::Device {
                    function,
                    geometry,
                    cooperative,
                    params,
                } => {
                    let value = |param: &KernelParam| match *param {
                        KernelParam::Pointer(offset) => address(offset),
                        KernelParam::Workspace => workspace,
                        KernelParam::Bits(bits) => bits,
                    };
                    let mut values: Vec<u64> = params.iter().map(value).collect();
                    let mut pointers: Vec<*mut c_void> = values
                        .iter_mut()
                        .map(|value| (&raw mut *value).cast())
                        .collect();
                    // SAFETY: the judge matched the parameters' number and sizes with the kernel's
                    // own.
                    unsafe { function.launch(geometry, *cooperative, stream, &mut pointers) }?;
                }
            }
        }
        Ok(())
    }
}
