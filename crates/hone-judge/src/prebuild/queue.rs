//! Which first call a build worker makes next.

/// A program and a problem, by their indices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FirstCall {
    pub program: usize,
    pub problem: usize,
}

pub struct Queue(pub Vec<FirstCall>);

impl Queue {
    /// A worker stays with its program, whose problems often share their kernels.
    pub fn next_of(&mut self, program: usize) -> Option<FirstCall> {
        let index = self.0.iter().position(|call| call.program == program)?;
        Some(self.0.remove(index))
    }

    /// A call of the program that has the fewest workers. `busy` has each worker's program.
    pub fn least_served(&mut self, busy: &[usize]) -> Option<FirstCall> {
        let workers = |call: &&FirstCall| busy.iter().filter(|it| **it == call.program).count();
        let program = self.0.iter().min_by_key(workers)?.program;
        self.next_of(program)
    }

    pub fn give_up(&mut self, program: usize) {
        self.0.retain(|call| call.program != program);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_gets_a_worker_before_any_gets_a_second() {
        let call = |program, problem| FirstCall { program, problem };
        let mut queue = Queue(Vec::from_iter((0..6).map(|n| call(n / 3, n % 3))));
        assert_eq!(queue.least_served(&[]), Some(call(0, 0)));
        assert_eq!(queue.least_served(&[0]), Some(call(1, 0)));
        assert_eq!(queue.least_served(&[0, 1]), Some(call(0, 1)));
        assert_eq!(queue.next_of(1), Some(call(1, 1)));
        queue.give_up(1);
        assert_eq!(queue.next_of(1), None);
        assert_eq!(queue.least_served(&[0, 0]), Some(call(0, 2)));
    }
}
