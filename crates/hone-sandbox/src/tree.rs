//! Ending a process together with everything below it.

use std::collections::HashSet;

use rustix::process::{Pid, Signal, getpid, kill_process, set_child_subreaper};

/// All that we start from now on, and all that it starts.
pub struct Tree {
    /// Ours already: a shell that becomes `hone` hands on the jobs that a login script began.
    spared: Vec<Pid>,
}

impl Tree {
    pub fn from_now_on() -> Self {
        Self {
            spared: descendants(&[]),
        }
    }

    /// Makes orphans ours from now on, so that a process that leaves its parent is still found.
    pub fn adopt_orphans() {
        let _ = set_child_subreaper(Some(getpid()));
    }

    /// The signal at a parent's death is not inherited, so a compiler's own passes would outlive
    /// `root` alone.
    pub fn kill(self, root: Pid) {
        Self::adopt_orphans();
        // The root goes first, so that it cannot blame a kernel for a worker's death.
        let (mut living, mut killed) = (vec![root], HashSet::new());
        // What has been killed starts nothing more, so a listing with nothing new in it is
        // complete.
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
    let (mut found, mut parents) = (Vec::new(), vec![getpid()]);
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
