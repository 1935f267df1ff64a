//! Ending a process together with everything below it.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};

/// The processes that we start from now on, and their descendants.
pub struct ProcessTree {
    /// The children that we had already. A shell that execs `hone` hands on the background jobs of
    /// its login script.
    spared: Vec<Pid>,
}

impl ProcessTree {
    pub fn from_now_on() -> Self {
        Self {
            spared: descendants(&[]),
        }
    }

    /// Makes us a subreaper, so that a process whose parent has died is still found.
    pub fn adopt_orphans() {
        let _ = set_child_subreaper(Some(getpid()));
    }

    /// Kills `root`, and then the rest. The parent-death signal is not inherited, so killing `root`
    /// alone would leave a compiler's own passes running.
    pub fn kill(self, root: Pid) {
        Self::adopt_orphans();
        // The root goes first, so that it cannot blame a kernel for a worker's death.
        let mut living = vec![root];
        let mut killed = HashSet::new();
        // A killed process starts no more, so a listing with nothing new in it is the last.
        while !living.is_empty() {
            for process in living {
                let _ = kill_process(process, Signal::KILL);
                killed.insert(process);
            }
            living = descendants(&self.spared)
                .into_iter()
                .filter(|process| !killed.contains(process))
                .collect();
        }
    }
}

fn descendants(spared: &[Pid]) -> Vec<Pid> {
    let processes = procfs::process::all_processes()
        .into_iter()
        .flatten()
        .flatten();
    let stats: Vec<_> = processes
        .filter_map(|process| process.stat().ok())
        .collect();
    let mut found = Vec::new();
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        let children = stats
            .iter()
            .filter(|stat| stat.ppid == parent.as_raw_nonzero().get());
        for child in children
            .filter_map(|stat| Pid::from_raw(stat.pid))
            .filter(|child| !spared.contains(child))
        {
            parents.push(child);
            found.push(child);
        }
    }
    found
}
