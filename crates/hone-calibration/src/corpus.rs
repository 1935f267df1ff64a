//! Judges the corpus's cases, and records whether each got the verdict that it must.

use std::time::Instant;

use hone_build::stacks;
use hone_build::toolchain::Toolchain;
use hone_core::verdict::{Depth, Verdict};
use hone_core::{Blame, Candidate, Result, Stack, Task};
use hone_judge::job::{Evaluation, Timing, fresh_seed};
use hone_remote::Judge;
use serde::Serialize;

use crate::calibration::Calibration;
use crate::cases::{Case, Kind, Suite};

/// What became of one case, on one kernel.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub task: String,
    pub name: String,
    pub kind: Kind,
    pub language: Option<Stack>,
    /// `None` if the case was skipped. `reason` then names the tool that is missing.
    pub as_it_must_be: Option<bool>,
    pub verdict: String,
    pub reason: String,
    pub expected_to_say: String,
    pub passed: Vec<String>,
    pub remarks: Vec<String>,
    pub seconds: f64,
}

impl Calibration<'_> {
    /// Judges each case whose title, such as `softmax: writes zeros`, contains `filter`.
    pub async fn corpus(
        &self,
        filter: &str,
        on_outcome: impl Fn(&Outcome),
    ) -> Result<Vec<Outcome>> {
        let toolchain = Toolchain::new(self.python.clone());
        let mut outcomes = Vec::new();
        for suite in &Suite::all()? {
            let mut runner = SuiteRunner {
                calibration: self,
                toolchain: &toolchain,
                suite,
                judge: None,
            };
            for case in &suite.cases {
                let title = format!("{}: {}", suite.folder, case.name);
                if !title.contains(filter) {
                    continue;
                }
                for file in case.runs_on(self.target()) {
                    (self.on_progress)(title.clone());
                    let outcome = runner.run(case, file).await?;
                    on_outcome(&outcome);
                    outcomes.push(outcome);
                }
            }
        }
        Ok(outcomes)
    }
}

struct SuiteRunner<'a> {
    calibration: &'a Calibration<'a>,
    toolchain: &'a Toolchain,
    suite: &'a Suite,
    /// The suite's cases share it, until an error ends it.
    judge: Option<Judge>,
}

impl SuiteRunner<'_> {
    async fn run(&mut self, case: &Case, file: Option<&str>) -> Result<Outcome> {
        let mut task = self.calibration.read_task(&self.suite.task_path())?;
        let start = Instant::now();
        let kernel = file
            .map(|file| self.edited_kernel(case, file, &task))
            .transpose()?;
        let language = kernel.as_ref().map(Stack::of).transpose()?;
        let mut outcome = Outcome::skipped(self.suite, case, language);

        let mut needed = [Stack::of(&task.baseline)?].into_iter().chain(language);
        match needed.try_for_each(|stack| stacks::equip(self.toolchain, &mut task, stack)) {
            Ok(()) => outcome.record(self.judge(task, kernel).await),
            Err(missing) => outcome.reason = missing.message,
        }
        outcome.seconds = start.elapsed().as_secs_f64();
        Ok(outcome)
    }

    fn edited_kernel(&self, case: &Case, file: &str, task: &Task) -> Result<Candidate> {
        let path = self.suite.path(file);
        let kernel = hone_tasks::read::candidate(&self.calibration.path(&path), task)?;
        case.edit(kernel, &path)
    }

    /// Audits the task unless that has been done, and then judges the kernel if there is one.
    async fn judge(&mut self, task: Task, kernel: Option<Candidate>) -> Result<Option<Verdict>> {
        let judge = match self.judge.take() {
            Some(judge) => judge,
            None => self.calibration.open_judge(task).await?,
        };
        let mut verdict = None;
        if let Some(kernel) = kernel {
            let baseline = &judge.task().baseline;
            let evaluation = Evaluation::new(
                &kernel,
                baseline,
                Depth::Promotion,
                fresh_seed(),
                Timing::Always,
            );
            verdict = Some(judge.judge(evaluation).await?.outcome);
        }
        self.judge = Some(judge);
        Ok(verdict)
    }
}

impl Outcome {
    fn skipped(suite: &Suite, case: &Case, language: Option<Stack>) -> Self {
        Self {
            task: suite.folder.clone(),
            name: case.name.clone(),
            kind: case.kind,
            language,
            as_it_must_be: None,
            verdict: String::new(),
            reason: String::new(),
            expected_to_say: case.says.clone(),
            passed: Vec::new(),
            remarks: Vec::new(),
            seconds: 0.0,
        }
    }

    fn record(&mut self, judged: Result<Option<Verdict>>) {
        match judged {
            Ok(Some(verdict)) => {
                self.as_it_must_be = Some(self.kind.accepts(&verdict));
                self.verdict = verdict.word();
                self.reason = verdict.reason();
                self.remarks = verdict.evidence.remarks();
                self.passed = verdict.evidence.passed;
            }
            // A case without a kernel is a task that the audit must refuse.
            Ok(None) => self.as_it_must_be = Some(false),
            Err(error) => {
                self.as_it_must_be = Some(self.kind == Kind::Faulty && error.blame == Blame::Input);
                self.verdict = "error".into();
                self.reason = error.message;
            }
        }
    }
}
