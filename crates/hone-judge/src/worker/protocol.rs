//! What the judge server asks of a worker, and the native worker's own side.

use std::path::PathBuf;

use hone_core::verdict::Rejection;
use hone_core::{Error, Result, Target, text};
use hone_device::host::{Binding, Block, Host, Producer, Room};
use hone_device::{Buffer, Share};
use hone_sandbox::channel::Channel;
use hone_sandbox::filters::Seal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Those after `RunBehind` are for Python workers alone.
#[derive(Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Request {
    /// Open the device and map the slots, then put the seal on.
    Open {
        target: Target,
        slots: Share,
        seal: Seal,
    },
    Bind {
        id: u32,
        binding: Binding,
    },
    /// Answered with a `Took`.
    Run {
        id: u32,
        block: Block,
    },
    /// Say what kernels a call launches.
    Launches {
        id: u32,
    },
    /// Have the profiler that watches this worker count from now on.
    StartCounting,
    RunBehind {
        id: u32,
        producer: Producer,
    },
    /// Do all that the next `Run` needs, and that no clock should count.
    Prepare {
        id: u32,
        block: Block,
    },
    /// Copy what the last block returned into its slots, now that the clock has stopped.
    Collect {
        id: u32,
    },
    /// Give back memory.
    Rest,
    Habits {
        id: u32,
        operators: bool,
    },
    /// List torch's operators that a call runs.
    Operators {
        id: u32,
    },
    /// Have the next call break its ties as the first slot's outputs now say, and otherwise at
    /// random.
    BreakTies {
        id: u32,
        seed: u64,
    },
    /// Say what `triton.autotune` has chosen.
    Pins {
        id: u32,
    },
    /// Give the syntax trees of a bundle's files, without running them.
    Syntax {
        path: PathBuf,
    },
    /// Write the task's own inputs into the first slot.
    Provide {
        id: u32,
        seed: u64,
    },
    /// Say what a checker makes of the outputs in the second slot.
    Assess {
        id: u32,
    },
    Load(Value),
    Describe(Value),
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ok(Value),
    Err(Error),
    /// A failure whose kind the worker can tell.
    Rejected(Rejection),
    Starved(Shortage),
}

/// The GPU's memory has run out. Amounts are bytes.
#[derive(Serialize, Deserialize)]
pub struct Shortage {
    pub error: Error,
    /// What was free, and what the worker held.
    room: u64,
    total: u64,
}

impl Shortage {
    /// The machine's fault, if the worker had little room, and that was not for the judge server's
    /// own buffers.
    pub fn of_others_making(&self) -> Option<Error> {
        let others = self
            .total
            .saturating_sub(self.room)
            .saturating_sub(Buffer::held_on_the_gpu() as u64);
        (self.room < self.total / 4 && others > self.total / 4).then(|| {
            let [others, total] = [others, self.total].map(text::size);
            Error::machine(format!(
                "the GPU ran out of memory, while other processes held {others} of its {total}"
            ))
            .hint("stop other programs on this GPU, or use smaller workloads")
        })
    }
}

pub fn serve() -> Result<()> {
    let mut channel = Channel::to_parent()?;
    let mut host = None;
    while let Ok(request) = channel.receive(None) {
        let (done, mut short_of_memory) = (|()| Value::Null, None);
        let outcome: Result<Value> = match (request, &mut host) {
            (
                Request::Open {
                    target,
                    slots,
                    seal,
                },
                host,
            ) => {
                let opened = Host::open(target, &slots, channel.take_descriptor());
                opened
                    .map(|opened| *host = Some(opened))
                    .and_then(|()| seal.apply())
                    .map(done)
            }
            (Request::Bind { id, binding }, Some(host)) => {
                let wanted = binding.workspace_bytes;
                host.bind(id, binding)
                    .map(done)
                    .inspect_err(|_| short_of_memory = host.short_of(wanted))
            }
            (Request::Run { id, block }, Some(host)) => host.run(id, block).map(|took| json!(took)),
            (Request::RunBehind { id, producer }, Some(host)) => {
                host.run_behind(id, &producer).map(done)
            }
            (Request::Launches { id }, Some(host)) => {
                host.launches(id).map(|kernels| json!(kernels))
            }
            (Request::StartCounting, Some(host)) => host.start_counting().map(done),
            _ => Err(Error::machine("a worker was asked what it cannot do")),
        };
        let reply = match (outcome, short_of_memory) {
            (Ok(value), _) => Reply::Ok(value),
            (Err(error), Some(Room { room, total })) => {
                Reply::Starved(Shortage { error, room, total })
            }
            (Err(error), None) => Reply::Err(error),
        };
        if channel.send(&reply, None).is_err() {
            break;
        }
    }
    Ok(())
}
