//! Which of a task's rivals the user wants raced.

use crate::task::{Rival, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chosen<'a> {
    All,
    None,
    Named(&'a [String]),
}

impl<'a> Chosen<'a> {
    /// With no names, all are chosen.
    pub fn by_name(names: &'a [String]) -> Self {
        if names.is_empty() {
            Self::All
        } else {
            Self::Named(names)
        }
    }

    pub fn includes(self, rival: &str) -> bool {
        match self {
            Self::All => true,
            Self::None => false,
            Self::Named(names) => names.iter().any(|name| name == rival),
        }
    }

    pub fn names_in(self, task: &Task) -> Vec<String> {
        let rivals = self.of(task).into_iter();
        rivals.map(|rival| rival.name.clone()).collect()
    }

    pub fn of(self, task: &Task) -> Vec<&Rival> {
        let rivals = task.rivals.iter();
        rivals.filter(|rival| self.includes(&rival.name)).collect()
    }
}
