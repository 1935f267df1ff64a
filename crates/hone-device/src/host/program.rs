//! A program that is loaded for one workload, and can be called on any slot.

use std::collections::HashMap;

use cudarc::driver::sys::CUstream;
use hone_core::header::Geometry;
use hone_core::{Error, Result};

use super::binding::{Binding, BoundValue, Entry, KernelParam};
use super::isolated;
use super::launcher::Launcher;
use crate::Buffer;
use crate::cuda::{Context, Function, Module};

pub struct LoadedProgram {
    entry: LoadedEntry,
    slot_bytes: usize,
    workspace: Option<Buffer>,
    /// The address of each isolated tensor, by its offset in a slot.
    isolated: HashMap<usize, u64>,
}

enum LoadedEntry {
    Launcher(Box<Launcher>),
    Kernel {
        function: Function,
        geometry: Geometry,
        cooperative: bool,
        params: Vec<KernelParam>,
    },
}

impl LoadedProgram {
    /// `context` is `None` on the CPU.
    pub fn load(binding: Binding, slots: &Buffer, context: Option<&Context>) -> Result<Self> {
        Ok(Self {
            slot_bytes: binding.slot_bytes,
            workspace: zeroed_workspace(binding.workspace_bytes, context)?,
            isolated: isolate_tensors(&binding, slots)?,
            entry: load_entry(binding, context)?,
        })
    }

    pub fn workspace_bytes(&self) -> usize {
        self.workspace.as_ref().map_or(0, Buffer::bytes)
    }

    /// Makes one call on the arguments in `slot`. On a GPU the call is only queued, on `stream`.
    pub fn call(&mut self, slots: &Buffer, slot: usize, stream: CUstream) -> Result<()> {
        let workspace = match &self.workspace {
            Some(workspace) => workspace.address(0, 0),
            None => 0,
        };
        let base = slots.address(slot * self.slot_bytes, self.slot_bytes);
        let address = |offset: usize| match self.isolated.get(&offset) {
            Some(&copy) => copy,
            None => base + offset as u64,
        };
        match &mut self.entry {
            LoadedEntry::Launcher(launcher) => launcher.call(address, workspace, stream.cast()),
            LoadedEntry::Kernel {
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
                let mut pointers: Vec<_> = values
                    .iter_mut()
                    .map(|value| (&raw mut *value).cast())
                    .collect();
                // SAFETY: the judge matched the parameters' number and sizes with the kernel's own.
                unsafe { function.launch(geometry, *cooperative, stream, &mut pointers) }
            }
        }
    }
}

fn zeroed_workspace(bytes: usize, context: Option<&Context>) -> Result<Option<Buffer>> {
    if bytes == 0 {
        return Ok(None);
    }
    let Some(context) = context else {
        return Ok(Some(Buffer::cpu(bytes)?));
    };
    let workspace = Buffer::cuda(context, bytes)?;
    workspace.fill(0, bytes, 0)?;
    context.synchronize()?;
    Ok(Some(workspace))
}

fn isolate_tensors(binding: &Binding, slots: &Buffer) -> Result<HashMap<usize, u64>> {
    let mut addresses = HashMap::new();
    if let Some(fence) = binding.isolated {
        for arg in &binding.args {
            if let BoundValue::Tensor { offset, bytes, .. } = arg.value {
                addresses.insert(offset, isolated::copy(slots, offset, bytes, fence)?);
            }
        }
    }
    Ok(addresses)
}

fn load_entry(binding: Binding, context: Option<&Context>) -> Result<LoadedEntry> {
    match (binding.entry.clone(), context) {
        (Entry::Launcher, _) => Ok(LoadedEntry::Launcher(Box::new(Launcher::load(binding)?))),
        (
            Entry::Kernel {
                symbol,
                mut geometry,
                cooperative,
                params,
            },
            Some(context),
        ) => {
            // PDL only permits an early start, so on an older GPU a plain launch means the same.
            geometry.dependent &= context.facts().has_pdl();
            let module = Module::load(context, &std::fs::read(&binding.path)?)?;
            let function = module.function(&symbol)?;
            function.configure(context, &geometry)?;
            Ok(LoadedEntry::Kernel {
                function,
                geometry,
                cooperative,
                params,
            })
        }
        (Entry::Kernel { .. } | Entry::Python(_), _) => {
            Err(Error::machine("a worker was given code of another kind"))
        }
    }
}
