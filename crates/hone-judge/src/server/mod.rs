//! The judge server: the long-lived process that owns the buffers and runs the jobs. It never loads
//! a kernel.

mod audit;
mod evaluate;
mod generality;
mod supervisor;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hone_build::toolchain::{Compiler, Toolchain};
use hone_build::{Builder, Host, Programs, Stop, device_operations};
use hone_core::verdict::Generality;
use hone_core::{Digest, Environment, Error, Result, Stack, Target, Task};
use hone_device::{Device, cuda};
use hone_sandbox::{confine, mps};

use crate::archive::TaskArchive;
use crate::check::Checker;
use crate::job::{Job, Opened, Opening, Outcome, Site, Terms};
use crate::pool::Side;
use crate::profile::Profiler;
use crate::python::{self, Python};
use crate::sweep::{Sieve, Sweep};
use crate::testbed::Testbed;
use crate::wire;
use crate::worker::Setup;

// Workers come first, so that they are gone before the buffers that they have mapped.
struct JudgeServer {
    /// The best so far and its control, kept from one verdict to the next.
    opponents: Option<[Side; 2]>,
    /// Kept from one rung of a screen to the next.
    sieve: Option<Sieve>,
    checker: Checker,
    builder: Builder,
    setup: Setup,
    /// The kind of worker that the next candidate is likeliest to need.
    coming: Host,
    /// By program.
    generalities: HashMap<Digest, Generality>,
}

/// Reads an [`Opening`] and then jobs from standard input, and answers each on standard output.
/// `args` names its scratch folder.
pub fn serve(args: &[OsString]) -> Result<()> {
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    let scratch = Path::new(
        args.first()
            .ok_or_else(|| Error::input("no scratch folder is named"))?,
    );
    wire::greet()?;
    let Some(opening) = wire::read::<Opening>()? else {
        return Ok(());
    };
    let (archive, unpacked) = match receive_archive(opening.archive.as_ref(), scratch) {
        Ok(received) => received,
        Err(error) => return wire::write(&Err::<(), _>(error)),
    };
    if mps::is_needed(archive.task.target) {
        return supervisor::serve(opening, archive, scratch);
    }
    let one_job = opening.terms.one_job;
    let mut oracle = match JudgeServer::audited(archive, &unpacked, opening.terms, scratch) {
        Ok((oracle, opened)) => wire::write(&Ok(opened)).map(|()| oracle)?,
        Err(error) => return wire::write(&Err::<(), _>(error)),
    };
    while let Some(job) = wire::read()? {
        let outcome = oracle.run(job);
        // Slurm ends a job's processes one by one. If a worker went first, we must not live to
        // blame its kernel.
        if std::env::var_os("SLURM_JOB_ID").is_some()
            && outcome.as_ref().map_or(true, Outcome::holds_a_death)
        {
            std::thread::sleep(Duration::from_millis(500));
        }
        wire::write(&outcome)?;
        if !one_job {
            oracle.checker.pool.prepare(&[oracle.coming])?;
        }
    }
    Ok(())
}

/// The task, and the folder that its files are unpacked in.
fn receive_archive(digest: Option<&Digest>, scratch: &Path) -> Result<(TaskArchive, PathBuf)> {
    if let Some(kept) = digest.and_then(TaskArchive::kept) {
        return Ok(kept);
    }
    wire::write(&Ok(None::<Opened>))?;
    let archive: TaskArchive = wire::read()?.ok_or_else(|| Error::machine("no task came"))?;
    let unpacked = archive.keep(digest, scratch)?;
    Ok((archive, unpacked))
}

impl JudgeServer {
    fn audited(
        archive: TaskArchive,
        unpacked: &Path,
        terms: Terms,
        scratch: &Path,
    ) -> Result<(Self, Opened)> {
        let here = Task {
            include: archive.include(unpacked)?,
            ..Task::clone(&archive.task)
        };
        let mut oracle = Self::open(here, &terms, scratch.into())?;
        // This machine's folders are no part of the contract.
        let described = Task {
            include: archive.task.include.clone(),
            ..Task::clone(&oracle.checker.testbed.task)
        };
        let opened = Opened {
            site: Arc::new(Site {
                environment: oracle.environment(),
                audit: oracle.audit(terms.seed)?,
            }),
            gpus: if described.target == Target::Cuda {
                cuda::count()
            } else {
                0
            },
            described: Some(Arc::new(described)).filter(|described| *described != archive.task),
        };
        oracle.checker.pool.prepare(&[oracle.coming])?;
        Ok((oracle, opened))
    }

    fn open(mut task: Task, terms: &Terms, scratch: PathBuf) -> Result<Self> {
        let &Terms {
            limits,
            ref python,
            stack,
            no_race,
            ..
        } = terms;
        let toolchain = Arc::new(Toolchain::new(python.clone()));
        toolchain.equip_all(&mut task, stack)?;
        let mut task = Arc::new(task);
        let context = (task.target == Target::Cuda)
            .then(cuda::Context::open)
            .transpose()?;
        let facts = context
            .as_ref()
            .map_or_else(hone_device::cpu_facts, |context| context.facts().clone());
        let python = Arc::new(Python::new(Arc::clone(&toolchain), task.target, &scratch));
        let hosts = [Compiler::C, Compiler::Cpp]
            .into_iter()
            .filter_map(|compiler| toolchain.find(compiler).ok());
        let mut readable: Vec<_> = hosts
            .flat_map(|tool| tool.folders())
            .chain(task.include.iter().cloned())
            .collect();
        if context.is_some() {
            readable.extend(toolchain.cuda_library_folders());
        }
        let setup = Setup {
            scratch: scratch.clone(),
            readable,
            limits,
            sm_count: facts.sm_count,
            python,
            pins: Default::default(),
        };
        let describer = python::describe(Arc::make_mut(&mut task), &setup)?;
        Testbed::check_room(&task, &facts)?;
        let builder = Builder::new(&task, toolchain, &facts.architecture, limits, &scratch)?;
        let (operations, programs) = std::thread::scope(|scope| {
            let programs = scope.spawn(|| Programs::build(&task, &builder));
            let operations = context
                .as_ref()
                .map(|_| device_operations(&builder))
                .transpose();
            (
                operations,
                programs.join().expect("building does not panic"),
            )
        });
        let operations: Option<Arc<[u8]>> = operations?.map(Into::into);
        let device = match context.zip(operations.as_ref()) {
            Some((context, operations)) => Device::cuda(context, operations)?,
            None => Device::cpu(),
        };
        let programs = Programs {
            operations,
            ..programs?
        };
        // So that a run's first Python candidate does not wait for torch to be imported.
        let expected = stack.map_or_else(
            || Stack::of(task.start.as_ref().unwrap_or(&task.baseline)),
            Ok,
        )?;
        let coming = if expected.extension() == Some("py") {
            Host::Python
        } else {
            Host::Native
        };
        let mut checker = Checker::new(
            Testbed::new(task, Rc::new(device), no_race)?,
            programs,
            setup.clone(),
        )?;
        if let Some(worker) = describer {
            checker.reference.adopt(worker)?;
        }
        Ok(Self {
            opponents: None,
            sieve: None,
            checker,
            builder,
            setup,
            coming,
            generalities: HashMap::new(),
        })
    }

    fn environment(&self) -> Environment {
        let mut device = self.checker.testbed.device.facts().clone();
        let compilers: &[_] = match device.target {
            Target::Cpu => &[Compiler::C, Compiler::Cpp],
            Target::Cuda => &[Compiler::Nvrtc, Compiler::Nvcc, Compiler::Cpp],
        };
        let mut versions = self.builder.toolchain.versions(compilers);
        versions.extend(self.setup.python.versions());
        versions.insert("hone".into(), env!("CARGO_PKG_VERSION").into());
        versions.insert(
            "linux".into(),
            rustix::system::uname()
                .release()
                .to_string_lossy()
                .into_owned(),
        );
        if let Some(driver) = &mut device.driver
            && let Some(release) = cuda::driver_release()
        {
            *driver = format!("{release} ({driver})");
        }
        Environment {
            device,
            versions,
            unprotected: confine::unprotected(),
        }
    }

    fn run(&mut self, job: Job) -> Result<Outcome> {
        Ok(match job {
            Job::Judge(evaluation) => Outcome::Verdict(Box::new(self.judge(&evaluation)?)),
            Job::Build { candidate } => Outcome::Built(Stop::split(self.build(&candidate))?),
            Job::Profile(request) => {
                let mut profiler = Profiler {
                    checker: &mut self.checker,
                    builder: &self.builder,
                };
                Outcome::Profiled(Box::new(Stop::split(profiler.run(&request))?))
            }
            Job::Screen(request) => {
                self.coming = if request.candidate.is_python() {
                    Host::Python
                } else {
                    Host::Native
                };
                let mut sweep = Sweep {
                    checker: &mut self.checker,
                    builder: &self.builder,
                    cache: &mut self.sieve,
                };
                Outcome::Trials(sweep.run(request)?)
            }
        })
    }
}
