//! Which first call a build worker makes next.

/// A program and a problem, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstCall {
    pub program: usize,
    pub problem: usize,
}

pub struct Queue {
    pub calls: Vec<FirstCall>,
    /// By program: the one whose builds it can use, and so waits for.
    pub donors: Vec<Option<usize>>,
    /// The programs that get one worker at most.
    pub built_once: Vec<usize>,
}

impl Queue {
    /// A worker stays with its program, whose problems often share their kernels. `busy` has the
    /// other workers' calls.
    pub fn next_of(&mut self, program: usize, busy: &[FirstCall]) -> Option<FirstCall> {
        let call = self.ready(busy).find(|call| call.program == program)?;
        Some(self.take(call))
    }

    /// A call of the program that has the fewest workers.
    pub fn least_served(&mut self, busy: &[FirstCall]) -> Option<FirstCall> {
        let workers =
            |call: &FirstCall| busy.iter().filter(|it| it.program == call.program).count();
        let call = self.ready(busy).min_by_key(workers)?;
        Some(self.take(call))
    }

    pub fn has_ready(&self, busy: &[FirstCall]) -> bool {
        self.ready(busy).next().is_some()
    }

    pub fn give_up(&mut self, program: usize) {
        self.calls.retain(|call| call.program != program);
    }

    fn ready(&self, busy: &[FirstCall]) -> impl Iterator<Item = FirstCall> {
        let is_unfinished = |call| busy.contains(&call) || self.calls.contains(&call);
        self.calls.iter().copied().filter(move |&call| {
            let donor = self.donors[call.program];
            let waits = donor.is_some_and(|program| is_unfinished(FirstCall { program, ..call }));
            let has_worker = busy.iter().any(|other| other.program == call.program);
            let is_served = has_worker && self.built_once.contains(&call.program);
            !waits && !is_served
        })
    }

    fn take(&mut self, call: FirstCall) -> FirstCall {
        self.calls.retain(|other| *other != call);
        call
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(program: usize, problem: usize) -> FirstCall {
        FirstCall { program, problem }
    }

    /// Two programs, with three problems each.
    fn queue(donors: [Option<usize>; 2]) -> Queue {
        Queue {
            calls: Vec::from_iter((0..6).map(|n| call(n / 3, n % 3))),
            donors: donors.into(),
            built_once: Vec::new(),
        }
    }

    #[test]
    fn every_program_gets_a_worker_before_any_gets_a_second() {
        let mut queue = queue([None, None]);
        let busy = [call(0, 0), call(1, 0), call(0, 1)];
        for (count, next) in busy.into_iter().enumerate() {
            assert_eq!(queue.least_served(&busy[..count]), Some(next));
        }
        assert_eq!(queue.next_of(1, &[]), Some(call(1, 1)));
        queue.give_up(1);
        assert_eq!(queue.next_of(1, &[]), None);
        assert_eq!(queue.least_served(&busy), Some(call(0, 2)));
    }

    #[test]
    fn a_program_that_is_built_once_gets_no_second_worker() {
        let mut queue = queue([None, None]);
        queue.built_once = vec![0];
        let busy = [call(0, 0), call(1, 0), call(1, 1)];
        for (count, next) in busy.into_iter().enumerate() {
            assert_eq!(queue.least_served(&busy[..count]), Some(next));
        }
        assert_eq!(queue.next_of(0, &busy[1..]), Some(call(0, 1)));
    }

    #[test]
    fn a_call_waits_until_its_donor_has_built_the_same_problem_or_has_failed() {
        let mut queue = queue([None, Some(0)]);
        assert_eq!(queue.least_served(&[]), Some(call(0, 0)));
        assert_eq!(queue.least_served(&[call(0, 0)]), Some(call(0, 1)));
        assert_eq!(queue.next_of(1, &[call(0, 0), call(0, 1)]), None);
        assert_eq!(queue.next_of(1, &[call(0, 0)]), Some(call(1, 1)));
        queue.give_up(0);
        assert_eq!(queue.least_served(&[]), Some(call(1, 0)));
    }
}
