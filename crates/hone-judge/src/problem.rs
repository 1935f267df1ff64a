//! A problem: a workload, with its tensors laid out in a slot.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use hone_build::Program;
use hone_core::Digest;
use hone_core::task::Workload;
use hone_device::layout::Layout;

use crate::worker::ProgramCall;

#[derive(Debug)]
pub struct Problem {
    pub workload: Workload,
    pub layout: Layout,
    /// Whether the judge chose these sizes, rather than the task.
    pub hidden: bool,
    /// Stands for the other fields in comparisons and hashes.
    key: Digest,
}

impl Problem {
    /// One of the task's own workloads.
    pub fn declared(workload: Workload) -> Rc<Self> {
        Self::new(workload, false)
    }

    /// A workload that the task does not list.
    pub fn hidden(workload: Workload) -> Rc<Self> {
        Self::new(workload, true)
    }

    fn new(workload: Workload, hidden: bool) -> Rc<Self> {
        Rc::new(Self {
            layout: Layout::native(&workload),
            key: Digest::of(&(&workload, hidden)),
            workload,
            hidden,
        })
    }

    pub fn call<'a>(&'a self, program: &'a Program) -> ProgramCall<'a> {
        ProgramCall {
            program: program.on(&self.workload),
            workload: &self.workload,
            layout: &self.layout,
        }
    }

    /// What messages call it.
    pub fn name(&self) -> String {
        if self.hidden {
            format!("the hidden sizes {}", self.workload.name)
        } else {
            self.workload.name.clone()
        }
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Problem {}

impl Hash for Problem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}
