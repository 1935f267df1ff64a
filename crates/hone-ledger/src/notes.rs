//! The plan and profiles. They lie in the run's folder, and each version is committed on a branch
//! of their own, so that `main` holds nothing but kernels.

use std::path::{Path, PathBuf};

use hone_core::profile::Profile;
use hone_core::{Digest, Result, files, text};

use crate::repository::Repository;
use crate::run::json;
use crate::{Home, Ledger, Run};

pub const PLAN: &str = "PLAN.md";
pub(crate) const PROFILES: &str = ".profiles";
pub const MAX_PLAN_BYTES: u64 = 1 << 20;

pub struct KeptProfile {
    pub profile: Profile,
    /// Nsight Compute's, from the run's folder.
    pub report: Option<PathBuf>,
}

impl Run {
    /// Any changes of the user's are committed.
    pub fn plan(&self) -> Result<Option<String>> {
        let plan = read_plan(self.folder(), &self.repository)?;
        plan.iter().try_for_each(|plan| {
            self.repository
                .add_note(PLAN, plan.as_bytes(), "Take the user's changes to the plan")
        })?;
        Ok(plan)
    }

    pub fn set_plan(&self, plan: &str, why: &str) -> Result<()> {
        self.keep_note(PLAN, plan.as_bytes(), why)
    }

    /// The result as it can be used without `hone`, on a branch of its own above the best.
    pub fn set_standalone(&self, files: &hone_core::Files) -> Result<()> {
        let commit = self.repository.commit(
            files,
            Some(&self.best()?.commit),
            "hone",
            "Package the best kernel",
        )?;
        self.repository.set_branch("standalone", &commit)
    }

    pub fn add_profile(
        &self,
        source: &Digest,
        (environment, counted): (u32, bool),
        profile: Profile,
        report: Option<&[u8]>,
    ) -> Result<KeptProfile> {
        let aside = if profile.is_aside {
            format!("-{}", profile.workload + 1)
        } else {
            String::new()
        };
        let path = report.map(|_| format!("{PROFILES}/{:.12}{aside}.ncu-rep", source.as_str()));
        path.iter()
            .zip(report)
            .try_for_each(|(path, report)| self.keep_note(path, report, "Keep a profile"))?;
        let sql = "INSERT INTO profiles (source_hash, environment, counted, profile, report)
                   VALUES (?, ?, ?, ?, ?)";
        self.write(
            sql,
            (
                source.as_str(),
                environment,
                counted,
                json(&profile)?,
                &path,
            ),
        )?;
        Ok(KeptProfile {
            profile,
            report: path.map(PathBuf::from),
        })
    }

    fn keep_note(&self, path: &str, content: &[u8], why: &str) -> Result<()> {
        self.repository.add_note(path, content, why)?;
        replace(self.folder(), path, content)
    }
}

/// Like an editor, these need no lock: a run that is going on commits the plan when it next reads
/// it.
impl Home {
    pub fn plan(&self, run: &str) -> Result<Option<String>> {
        read_plan(&self.repository(run), &self.open_repository(run)?)
    }

    pub fn set_plan(&self, run: &str, plan: &str) -> Result<()> {
        replace(&self.repository(run), PLAN, plan.as_bytes())
    }
}

/// As it stands in the folder, where the user may have changed it. If it is gone, as it last was.
fn read_plan(folder: &Path, repository: &Repository) -> Result<Option<String>> {
    let path = folder.join(PLAN);
    match path.exists() {
        true => files::read_text(&path, MAX_PLAN_BYTES).map(Some),
        false => repository
            .note(PLAN)
            .map(|bytes| text::decode(&bytes))
            .transpose(),
    }
}

/// A reader never meets half of it, and a kill leaves nothing among the kernel's files.
pub(crate) fn replace(folder: &Path, path: impl AsRef<Path>, content: &[u8]) -> Result<()> {
    let (file, unfinished) = (
        folder.join(path),
        folder.join(format!(".git/hone-note-{}", std::process::id())),
    );
    fs_err::create_dir_all(file.parent().unwrap_or(folder))?;
    fs_err::write(&unfinished, content)?;
    Ok(fs_err::rename(unfinished, file)?)
}

impl Ledger {
    /// The latest of these files on the kind of device, and with the tools, that the run has now.
    /// If `counted`, counters were tried for it. With no `workload`, it is on the one that has
    /// most to gain.
    pub fn profile(
        &self,
        source: &Digest,
        counted: bool,
        workload: Option<usize>,
    ) -> Result<Option<KeptProfile>> {
        let sql = "SELECT profile, report FROM profiles
                   WHERE source_hash = ? AND counted >= ? AND environment IN current_environments \
                   ORDER BY id";
        let kept = self.rows(sql, (source.as_str(), counted), |row| {
            Ok(KeptProfile {
                profile: crate::ledger::json(row, 0)?,
                report: row.get::<_, Option<String>>(1)?.map(PathBuf::from),
            })
        });
        let is_wanted = |profile: &Profile| {
            workload.map_or(!profile.is_aside, |place| place == profile.workload)
        };
        Ok(kept?.into_iter().rfind(|kept| is_wanted(&kept.profile)))
    }
}
