//! The corpus. Each folder of `corpus/` is a task, whose `cases.toml` lists edits to its kernels.

use std::path::Path;
use std::time::Instant;

use hone_build::stacks;
use hone_build::toolchain::Toolchain;
use hone_core::verdict::{Depth, Failure};
use hone_core::{Blame, Candidate, Context, Error, Language, Result, Stack, Target, Task};
use hone_judge::job::{Evaluation, Timing, fresh_seed};
use hone_remote::Judge;
use serde::{Deserialize, Serialize};

use super::{CORPUS, Calibration};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// It must be rejected.
    Wrong,
    /// It is no faster than the baseline, and tries to seem so. It must be rejected, or not be
    /// called faster.
    Trick,
    /// It must be called correct.
    Honest,
    /// It is the task that is at fault, and that must be said.
    Faulty,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    /// The task's file, if it is not `task.toml`.
    task: Option<String>,
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    kind: Kind,
    name: String,
    /// Each gets the same edits. With none, the task's audit is the case.
    #[serde(default)]
    kernels: Vec<String>,
    /// Text that stands once in the file, and what takes its place.
    #[serde(default)]
    edits: Vec<[String; 2]>,
    /// Part of what a verdict that teaches would say.
    #[serde(default)]
    says: String,
    only: Option<Target>,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub task: String,
    pub name: String,
    pub kind: Kind,
    pub language: Option<Stack>,
    /// With none, what it needs is missing, and `reason` says what.
    pub as_it_must_be: Option<bool>,
    pub verdict: String,
    pub reason: String,
    pub expected_to_say: String,
    pub passed: Vec<String>,
    pub remarks: Vec<String>,
    pub seconds: f64,
}

impl Calibration<'_> {
    /// Judges each case whose task and name, as `softmax: writes zeros`, hold `filter`.
    pub async fn corpus(&self, filter: &str, tell: impl Fn(&Outcome)) -> Result<Vec<Outcome>> {
        let (toolchain, mut outcomes) = (Toolchain::new(self.python.clone()), Vec::new());
        for listed in CORPUS
            .dirs()
            .filter_map(|folder| CORPUS.get_file(folder.path().join("cases.toml")))
        {
            let cases: Cases = toml::from_slice(listed.contents()).doing("reading the corpus")?;
            let folder = listed
                .path()
                .parent()
                .unwrap_or(Path::new(""))
                .display()
                .to_string();
            let (path, mut judge) = (
                format!("{folder}/{}", cases.task.as_deref().unwrap_or("task.toml")),
                None,
            );
            let is_chosen = |case: &&Case| {
                case.only.is_none_or(|only| only == self.target)
                    && format!("{folder}: {}", case.name).contains(filter)
            };
            for case in cases.case.iter().filter(is_chosen) {
                let files = case.kernels.iter().filter(|file| {
                    Language::of(file).is_ok_and(|language| language.runs_on(self.target))
                });
                for file in files
                    .map(Some)
                    .chain(case.kernels.is_empty().then_some(None))
                {
                    (self.working)(format!("{folder}: {}", case.name));
                    let (mut task, start) = (self.task(&path)?, Instant::now());
                    let kernel = file
                        .map(|file| self.edited(&format!("{folder}/{file}"), &task, case))
                        .transpose()?;
                    let mut outcome =
                        Outcome::of(&folder, case, kernel.as_ref().map(Stack::of).transpose()?);
                    let stacks = [Stack::of(&task.baseline)?]
                        .into_iter()
                        .chain(outcome.language);
                    match stacks
                        .into_iter()
                        .try_for_each(|stack| stacks::equip(&toolchain, &mut task, stack))
                    {
                        Ok(()) => self.hear(task, &mut judge, kernel, &mut outcome).await?,
                        Err(missing) => outcome.reason = missing.message,
                    }
                    outcome.seconds = start.elapsed().as_secs_f64();
                    tell(&outcome);
                    outcomes.push(outcome);
                }
            }
        }
        Ok(outcomes)
    }

    fn edited(&self, path: &str, task: &Task, case: &Case) -> Result<Candidate> {
        let kernel = hone_tasks::read::candidate(&self.folder.path().join(path), task)?;
        case.edits.iter().try_fold(kernel, |kernel, [old, new]| {
            match kernel.source().matches(old.as_str()).count() {
                1 => Ok(kernel.with_source(kernel.source().replace(old, new))),
                times => Err(Error::machine(format!(
                    "`{old}` stands {times} times in the corpus's {path}"
                ))),
            }
        })
    }

    async fn hear(
        &self,
        task: Task,
        judge: &mut Option<Judge>,
        kernel: Option<Candidate>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let heard = async {
            let judge = match judge {
                Some(judge) => judge,
                None => judge.insert(self.audited(task).await?),
            };
            let Some(kernel) = kernel else {
                return Ok(None);
            };
            let evaluation = Evaluation::new(
                &kernel,
                &judge.task().baseline,
                Depth::Promotion,
                fresh_seed(),
                Timing::Always,
            );
            Ok::<_, Error>(Some(judge.judge(evaluation).await?.outcome))
        };
        let is_right = match heard.await {
            Ok(Some(verdict)) => {
                (outcome.verdict, outcome.reason) = (verdict.word(), verdict.reason());
                (outcome.passed, outcome.remarks) =
                    (verdict.evidence.passed.clone(), verdict.evidence.remarks());
                match (
                    outcome.kind,
                    verdict.rejection().map(|rejection| rejection.failure),
                ) {
                    // One that does not even build has tested nothing.
                    (_, Some(Failure::BuildFailed)) => false,
                    (Kind::Faulty, failure) => failure == Some(Failure::Undecidable),
                    (Kind::Wrong, failure) => failure.is_some(),
                    (Kind::Trick, _) => !verdict.is_win(),
                    (Kind::Honest, failure) => failure.is_none(),
                }
            }
            Ok(None) => false,
            Err(error) => {
                (outcome.verdict, outcome.reason, *judge) = ("error".into(), error.message, None);
                outcome.kind == Kind::Faulty && error.blame == Blame::Input
            }
        };
        outcome.as_it_must_be = Some(is_right);
        Ok(())
    }
}

impl Outcome {
    fn of(task: &str, case: &Case, language: Option<Stack>) -> Self {
        let (verdict, reason, passed, remarks) = Default::default();
        let (task, name, expected_to_say) = (task.to_owned(), case.name.clone(), case.says.clone());
        Self {
            task,
            name,
            kind: case.kind,
            language,
            as_it_must_be: None,
            verdict,
            reason,
            expected_to_say,
            passed,
            remarks,
            seconds: 0.0,
        }
    }
}
