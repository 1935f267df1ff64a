//! Jobs that are carried to a machine in a file, and their results carried back.
//!
//! Whoever asks for a job that has no answer yet is told to wait, and the job is put in an outbox.
//! Since the loop keeps no state, it asks again when it is resumed, and then finds the answer.

mod chain;
mod file;
pub(crate) mod outbox;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::join_all;
use hone_core::{Blame, Candidate, Digest, Error, Result, text};
use hone_judge::job::{Job, Opened, Outcome, fresh_seed};
use serde::{Deserialize, Serialize};

use self::chain::Chain;
pub use self::outbox::waiting;
use self::outbox::{Answer, Heading, Outbox};
use super::Placement;
use super::needed::Kernels;
use super::pool::{Order, Pool};

/// In the folder of outboxes: a file for each bundle whose results have been read.
const READ: &str = ".read";

#[derive(Serialize, Deserialize)]
struct Bundle<T> {
    id: u64,
    tasks: Vec<T>,
}

#[derive(Serialize, Deserialize)]
struct Jobs {
    /// Its outbox's name.
    owner: String,
    heading: Heading,
    chains: Vec<Chain>,
}

#[derive(Serialize, Deserialize)]
struct Results {
    owner: String,
    task: Digest,
    opened: Result<Opened>,
    answers: Vec<Answer>,
}

#[derive(Default, Serialize)]
pub struct Tally {
    /// The runs, or the commands, that it is for.
    pub owners: Vec<String>,
    /// An audit counts as one.
    pub jobs: usize,
    /// Why each of the others was not run, or not taken.
    pub left_out: Vec<String>,
}

/// Writes every job that waits in the outboxes under `folder`.
pub fn write(folder: &Path, path: &Path) -> Result<Tally> {
    let owners = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|owner| owner.file_name().into_string().ok());
    let (mut owners, mut tally, mut tasks) = (Vec::from_iter(owners), Tally::default(), Vec::new());
    owners.sort();
    for owner in owners {
        let outbox = Outbox(folder.join(&owner));
        let Some(mut heading) = outbox.heading()? else {
            continue;
        };
        let chains = Vec::from_iter(outbox.wanted()?.into_iter().map(|(_, chain)| chain));
        if !chains.is_empty() || outbox.opened()?.is_none() {
            let kernels = Vec::from_iter(chains.iter().flatten().flat_map(kernels_of));
            heading.archive = crate::needed::pack(heading.archive.task, Kernels::Known(&kernels))?;
            tally.jobs += 1 + chains.iter().map(Vec::len).sum::<usize>();
            tally.owners.push(owner.clone());
            tasks.push(Jobs {
                owner,
                heading,
                chains,
            });
        }
    }
    if tasks.is_empty() {
        return Err(Error::input("no job is waiting")
            .hint("a command that is given `--on bundle` leaves some"));
    }
    file::write(
        path,
        file::Kind::Jobs,
        &Bundle {
            id: fresh_seed(),
            tasks,
        },
    )
    .map(|()| tally)
}

fn kernels_of(job: &Job) -> Vec<&Candidate> {
    match job {
        Job::Build { candidate } => vec![candidate],
        Job::Judge(evaluation) => vec![&evaluation.candidate, &evaluation.best],
        Job::Profile(profile_request) => vec![&profile_request.candidate],
        Job::Screen(sweep_request) => vec![&sweep_request.candidate],
    }
}

/// Does the jobs in the file at `path`. What has been done stands in `results` after each task.
pub async fn run(
    path: &Path,
    results: &Path,
    placement: &Placement,
    python: Option<PathBuf>,
    tell: fn(&str),
) -> Result<Tally> {
    let Bundle::<Jobs> { id, tasks } = file::read(path, file::Kind::Jobs)?;
    let (mut done, mut tally) = (
        Bundle {
            id,
            tasks: Vec::new(),
        },
        Tally::default(),
    );
    // A file that cannot be written should show before the work.
    file::write(results, file::Kind::Results, &done)?;
    for Jobs {
        owner,
        heading: Heading { archive, mut terms },
        chains,
    } in tasks
    {
        tell(&format!(
            "{owner}: auditing the task, then up to {}",
            text::count(chains.iter().map(Vec::len).sum(), "job")
        ));
        let task = archive.task.digest();
        // The interpreter runs unconfined, so whoever wrote the bundle does not choose it.
        if let Some(named) = terms.python.as_ref().filter(|_| python.is_none()) {
            let named = text::quoted(&named.to_string_lossy());
            tell(&format!(
                "{owner}: this machine's own Python is used; for the bundle's, add `--python \
                 {named}`"
            ));
        }
        terms.python.clone_from(&python);
        let order = Order {
            digest: Some(Digest::of(&archive)),
            archive,
            terms,
            placement: placement.clone(),
            tell,
        };
        let (opened, answers) = match Pool::open(order).await {
            Ok((pool, opened)) => {
                let task = opened
                    .described
                    .as_ref()
                    .map_or(task.clone(), |described| described.digest());
                let each = join_all(chains.iter().map(|chain| follow(&pool, &task, chain))).await;
                let (answers, faults): (Vec<_>, Vec<_>) = each.into_iter().unzip();
                tally.left_out.extend(
                    faults
                        .into_iter()
                        .flatten()
                        .map(|fault| fault.at(&owner).explained()),
                );
                (Ok(opened), answers.into_iter().flatten().collect())
            }
            Err(fault) if fault.blame == Blame::Input => (Err(fault), Vec::new()),
            Err(fault) => {
                tally.left_out.push(fault.at(&owner).explained());
                continue;
            }
        };
        tally.jobs += 1 + answers.len();
        tally.owners.push(owner.clone());
        done.tasks.push(Results {
            owner,
            task,
            opened,
            answers,
        });
        file::write(results, file::Kind::Results, &done)?;
    }
    Ok(tally)
}

/// With the machine's fault that cut it short, if one did. That is no answer, and its job stays
/// wanted.
async fn follow(pool: &Pool, task: &Digest, chain: &Chain) -> (Vec<Answer>, Option<Error>) {
    let mut answers = Vec::new();
    let mut left = chain.clone();
    while let Some(job) = left.first() {
        let done = match pool.run(job).await {
            Err(fault) if fault.blame == Blame::Machine => return (answers, Some(fault)),
            done => done,
        };
        let answer = Answer {
            question: job.question(),
            address: job.address(task),
            done,
        };
        left = chain::after(&left, &answer);
        answers.push(answer);
    }
    (answers, None)
}

/// Takes the results in the file at `path` into the outboxes under `folder`.
pub fn read(folder: &Path, path: &Path) -> Result<Tally> {
    let Bundle::<Results> { id, tasks } = file::read(path, file::Kind::Results)?;
    let (mark, mut tally) = (folder.join(READ).join(id.to_string()), Tally::default());
    if mark.exists() {
        tally
            .left_out
            .push("the results of this bundle have been read before".into());
        return Ok(tally);
    }
    for Results {
        owner,
        task,
        opened,
        answers,
    } in tasks
    {
        let outbox = Outbox::named(folder, &owner);
        let why_not = match outbox.heading()? {
            None => "nothing here waits for it: it is from another home, or has gone on elsewhere",
            Some(heading) if heading.archive.task.digest() != task => {
                "it is for another task, or another version of this one"
            }
            Some(_) => {
                let (count, taken) = (answers.len(), outbox.take_in(&opened, answers)?);
                let stale = text::count(count - taken, "result");
                tally.left_out.extend((taken < count).then(|| {
                    format!("{owner}: {stale} stale, since other jobs are wanted by now")
                }));
                tally.jobs += 1 + taken;
                tally.owners.push(owner);
                continue;
            }
        };
        tally.left_out.push(format!("{owner}: {why_not}"));
    }
    if tally.owners.is_empty() {
        let why = tally
            .left_out
            .first()
            .map_or("it holds none", String::as_str);
        return Err(Error::input(format!("no result was taken: {why}"))
            .hint("check `--home`, or write a new bundle"));
    }
    fs_err::create_dir_all(folder.join(READ))?;
    fs_err::write(mark, "")?;
    Ok(tally)
}

/// Gives up what waits in an outbox, and what has come back to it.
pub fn forget(outbox: &Path) {
    let _ = std::fs::remove_dir_all(outbox);
}

pub(crate) type Done = (Outcome, Arc<hone_judge::job::Site>);
