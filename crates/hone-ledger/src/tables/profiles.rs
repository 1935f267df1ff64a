//! Profiles. The ledger holds the numbers, and the run's folder holds Nsight Compute's report.

use std::path::PathBuf;

use hone_core::profile::Profile;
use hone_core::{Digest, Result};

use crate::database::{json, to_json};
use crate::git::{PROFILES, replace_file};
use crate::ledger::Ledger;
use crate::run::Run;

pub struct KeptProfile {
    pub profile: Profile,
    /// The path of Nsight Compute's report, relative to the run's folder.
    pub report: Option<PathBuf>,
}

impl Run {
    /// `counted` says whether reading the hardware's counters was tried.
    pub fn add_profile(
        &self,
        source: &Digest,
        environment: u32,
        counted: bool,
        profile: Profile,
        report: Option<&[u8]>,
    ) -> Result<KeptProfile> {
        let path = match report {
            Some(report) => Some(self.keep_report(source, &profile, report)?),
            None => None,
        };
        let sql = "
            INSERT INTO profiles (source_hash, environment, counted, profile, report)
            VALUES (?, ?, ?, ?, ?)";
        let stored = to_json(&profile)?;
        self.db()
            .write(sql, (source.as_str(), environment, counted, stored, &path))?;
        Ok(KeptProfile {
            profile,
            report: path.map(PathBuf::from),
        })
    }

    fn keep_report(&self, source: &Digest, profile: &Profile, report: &[u8]) -> Result<String> {
        let workload = if profile.is_aside {
            format!("-{}", profile.workload + 1)
        } else {
            String::new()
        };
        let path = format!("{PROFILES}/{:.12}{workload}.ncu-rep", source.as_str());
        self.repository.add_note(&path, report, "Keep a profile")?;
        replace_file(self.folder(), &path, report)?;
        Ok(path)
    }
}

impl Ledger {
    /// The latest profile of these files in the current environment. If `counted`, it is one for
    /// which counters were tried. With no `workload`, it is of the workload with most to gain.
    pub fn profile(
        &self,
        source: &Digest,
        counted: bool,
        workload: Option<usize>,
    ) -> Result<Option<KeptProfile>> {
        let sql = "
            SELECT profile, report FROM profiles
            WHERE source_hash = ? AND counted >= ? AND environment IN current_environments
            ORDER BY id";
        let profiles = self.db.rows(sql, (source.as_str(), counted), |row| {
            Ok(KeptProfile {
                profile: json(row, 0)?,
                report: row.get::<_, Option<String>>(1)?.map(PathBuf::from),
            })
        })?;
        Ok(profiles.into_iter().rfind(|kept| match workload {
            Some(index) => kept.profile.workload == index,
            None => !kept.profile.is_aside,
        }))
    }
}
