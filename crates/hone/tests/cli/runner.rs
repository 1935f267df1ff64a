//! Chooses the tests to run, and decides which of them may run side by side.

use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use crate::support::{CPU, CUDA, Need, Sharing, Target};

/// The driver opens one context at a time, so more tests at once only cause timeouts and fill the
/// GPU's memory.
const GPU_TEST_THREADS: usize = 6;

#[derive(Parser)]
struct Options {
    #[command(flatten)]
    libtest: Arguments,
    /// A test runs if its name contains any filter
    more_filters: Vec<String>,
    /// Run only the tests that need a GPU, fail if there is none, and print each test's time
    #[arg(long)]
    gpu: bool,
    /// Print each test's time
    #[arg(long)]
    report_time: bool,
}

pub struct Test {
    name: String,
    needs: Vec<Need>,
    body: Box<dyn FnOnce() + Send>,
}

impl Test {
    pub fn new(
        module: &str,
        name: &str,
        needs: &[Need],
        body: impl FnOnce() + Send + 'static,
    ) -> Self {
        Self {
            name: format!("{}::{name}", module.trim_start_matches("cli::")),
            needs: needs.to_vec(),
            body: Box::new(body),
        }
    }

    /// One test for the CPU and one for the GPU.
    pub fn on_each_target(module: &str, name: &str, needs: &[Need], body: fn(Target)) -> Vec<Self> {
        let on = |target| Self::new(module, name, needs, move || body(target)).on(target);
        vec![on(CPU), on(CUDA)]
    }

    /// Adds `target` to the name, and makes the test need a GPU only if that is its target.
    pub fn on(mut self, target: Target) -> Self {
        self.name = format!("{}::{}", self.name, target.name);
        if target == CUDA {
            self.needs.push(Need::Gpu);
        } else {
            self.needs.retain(|need| !need.is_gpu());
        }
        self
    }

    fn sharing(&self) -> Sharing {
        if self.needs.contains(&Need::WholeGpu) {
            Sharing::Alone
        } else if self.needs.contains(&Need::QuietGpu) {
            Sharing::TakingTurns
        } else {
            Sharing::SideBySide
        }
    }

    fn into_trial(self, options: &Options) -> Trial {
        let is_required = |need: &Need| need.is_required() || (options.gpu && need.is_gpu());
        // A missing component that is optional excuses the test, whatever else it lacks.
        let missing = self.needs.iter().filter(|need| !need.is_met());
        if let Some(need) = missing.min_by_key(|need| is_required(need)) {
            let failure = format!("{} is missing", need.name());
            return Trial::test(self.name, || Err(failure.into()))
                .with_ignored_flag(!is_required(need));
        }
        let reports_time = options.report_time || options.gpu;
        Trial::test(self.name.clone(), move || {
            let _stopwatch = reports_time.then(|| Stopwatch::start(self.name));
            (self.body)();
            Ok(())
        })
    }
}

/// Prints a test's time when it is dropped, so that a test which panics has one too.
struct Stopwatch {
    test: String,
    start: Instant,
}

impl Stopwatch {
    fn start(test: String) -> Self {
        let start = Instant::now();
        Self { test, start }
    }
}

impl Drop for Stopwatch {
    fn drop(&mut self) {
        let seconds = self.start.elapsed().as_secs_f64();
        eprintln!("time {seconds:6.1} s  {}", self.test);
    }
}

impl Options {
    fn selects(&self, test: &Test) -> bool {
        let matches = |filter: &String| {
            if self.libtest.exact {
                test.name == *filter
            } else {
                test.name.contains(filter)
            }
        };
        let is_named =
            self.libtest.filter.iter().all(matches) || self.more_filters.iter().any(matches);
        is_named && (!self.gpu || test.needs.iter().any(|need| need.is_gpu()))
    }

    fn for_libtest(&self, sharing: Sharing) -> Arguments {
        let test_threads = match sharing {
            Sharing::Alone => Some(1),
            _ if self.gpu => self.libtest.test_threads.or(Some(GPU_TEST_THREADS)),
            _ => self.libtest.test_threads,
        };
        Arguments {
            filter: None,
            test_threads,
            ..self.libtest.clone()
        }
    }
}

/// Runs one group of tests after another: a group for each way of sharing the device.
pub fn run(mut tests: Vec<Test>) -> ExitCode {
    let options = Options::parse();
    tests.retain(|test| options.selects(test));
    // Tests that import torch are the longest. Starting them first keeps all cores busy to the end.
    tests.sort_by_key(|test| !test.needs.contains(&Need::Torch));

    let mut status = ExitCode::SUCCESS;
    for sharing in Sharing::ALL {
        let group = tests.extract_if(.., |test| test.sharing() == sharing);
        let trials = Vec::from_iter(group.map(|test| test.into_trial(&options)));
        // The first group reports even if it is empty, so that a mistyped filter shows.
        if trials.is_empty() && sharing != Sharing::SideBySide {
            continue;
        }
        sharing.make_current();
        if libtest_mimic::run(&options.for_libtest(sharing), trials).has_failed() {
            status = ExitCode::FAILURE;
        }
    }
    status
}
