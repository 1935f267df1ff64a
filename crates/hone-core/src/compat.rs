//! Former names, until their callers have switched.

use crate::dispatch::Branch;
use crate::hidden_sizes::SizeRegion;
use crate::task::Workload;
use crate::variations::{Variable, Variation};
use crate::verdict::Rejection;
use crate::{
    Candidate, Error, JudgeError, JudgeResult, Result, Task, hidden_sizes, routing, variations,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    Below,
    Above,
    Small,
    Least,
    Most(usize),
}

impl JudgeError {
    pub fn unbuildable(error: Error) -> Self {
        Self::build_failed(error)
    }
    pub fn blaming(self, whose: &str) -> Error {
        self.into_task_error(whose)
    }
    pub fn blaming_script(self, what: &str) -> Error {
        self.into_script_error(what)
    }
    pub fn split<T>(result: JudgeResult<T>) -> Result<Result<T, Rejection>> {
        match result {
            Ok(value) => Ok(Ok(value)),
            Err(error) => error.into_rejection().map(Err),
        }
    }
}

impl Task {
    pub fn hidden(
        &self,
        like: &Workload,
        region: Whereabouts,
        rng: &mut impl rand::Rng,
    ) -> Option<Workload> {
        let region = match region {
            Whereabouts::Below => SizeRegion::Below,
            Whereabouts::Above => SizeRegion::Above,
            Whereabouts::Small => SizeRegion::Small,
            Whereabouts::Least => SizeRegion::Min,
            Whereabouts::Most(index) => SizeRegion::Max(index),
        };
        hidden_sizes::workload_in(self, like, region, rng)
    }
    pub fn spanning(&self, like: &Workload, elements: usize) -> Option<Workload> {
        hidden_sizes::spanning(self, like, elements)
    }
    pub fn smaller(&self, like: &Workload) -> Vec<Workload> {
        hidden_sizes::smaller(self, like)
    }
    pub fn variables(&self) -> Vec<Variable> {
        variations::variables(self)
    }
    pub fn variations(&self) -> Vec<Variation> {
        variations::of(self)
    }
    pub fn launches_like_baseline(&self, kernel: &Candidate, sm_count: u32) -> bool {
        variations::launches_like_baseline(self, kernel, sm_count)
    }
    pub fn tests_for<C: Copy + PartialEq>(&self, choices: &[C]) -> Result<Vec<Branch<C>>> {
        routing::branches_for(self, choices)
    }
    pub fn borders<K>(&self, branches: &[Branch<K>]) -> Vec<Workload> {
        routing::borders(self, branches)
    }
}
