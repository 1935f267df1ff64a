//! The source ledger: research expansions, what was read, and which attempts took what from it.

use hone_core::Result;
use rusqlite::{Params, params};
use serde::Serialize;

use crate::run::json;
use crate::{Ledger, Run, now};

#[derive(Clone, Debug, Serialize)]
pub struct Expansion {
    pub expansion: u32,
    /// The last round before it.
    pub after_round: u32,
    /// How many code sources it was to read, and how many it has.
    pub wanted: u32,
    pub read: u32,
    /// It is a list for a person, since no model took part.
    pub only_listed: bool,
    pub closed_at: Option<String>,
    /// Why it has fewer, and how to get more.
    pub shortfall: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    #[serde(skip)]
    pub id: u32,
    /// By which it is known not to be read again.
    pub key: String,
    pub kind: String,
    /// A diff or a file, and not prose.
    pub code: bool,
    pub title: String,
    /// With none, a proposer looked it up or cited it.
    pub expansion: Option<u32>,
    pub stage: Option<String>,
    /// Whether its content has reached a model or an outside agent.
    pub read: bool,
    pub repository: Option<String>,
    pub pr: Option<u32>,
    pub commit: Option<String>,
    pub path: Option<String>,
    pub symbol: Option<String>,
    pub url: Option<String>,
    pub licence: Option<String>,
    pub notice: Option<String>,
    pub may_copy: bool,
    /// What its reader proposed, with the predicted gain, and what else it said.
    pub hypothesis: Option<String>,
    pub gain: Option<f64>,
    pub note: Option<String>,
}

/// What an attempt owes to a source.
#[derive(Clone, Debug, Serialize)]
pub struct Idea {
    #[serde(skip)]
    pub source: u32,
    /// The attempt's files that hold code copied or adapted from it. With none, only the idea was
    /// taken.
    pub files: Vec<String>,
    /// How they differ from it.
    pub delta: Option<String>,
}

impl Run {
    /// With the sources that it is to read, in order.
    pub fn open_expansion(
        &self,
        wanted: u32,
        only_listed: bool,
        sources: &[Source],
        shortfall: Option<&str>,
    ) -> Result<()> {
        self.together(|| {
            let sql = "INSERT INTO expansions (after_round, wanted, only_listed, opened_at, \
                       closed_at, shortfall)
                       VALUES ((SELECT coalesce(max(number), 0) FROM rounds), ?1, ?2, ?3, iif(?2, \
                       ?3, NULL), ?4) RETURNING number";
            let expansion = Some(self.insert(sql, (wanted, only_listed, now(), shortfall))?);
            sources.iter().try_for_each(|source| {
                self.add_source(&Source {
                    expansion,
                    ..source.clone()
                })
                .map(drop)
            })
        })
    }

    /// Code that was not read by now is a shortfall, for the reason `otherwise` if it has none yet.
    pub fn close_expansion(&self, expansion: u32, otherwise: &str) -> Result<()> {
        let sql = "UPDATE expansions SET closed_at = ?2, shortfall = coalesce(shortfall, \
                   iif(wanted >
                   (SELECT count(*) FROM sources WHERE expansion = ?1 AND code AND read_at NOT \
                   NULL), ?3, NULL)) WHERE number = ?1";
        self.write(sql, (expansion, now(), otherwise))
    }

    /// As yet unread. Returns its id.
    pub fn add_source(&self, source: &Source) -> Result<u32> {
        let Source {
            key,
            kind,
            code,
            title,
            expansion,
            stage,
            repository,
            pr,
            commit,
            path,
            symbol,
            url,
            licence,
            notice,
            may_copy,
            ..
        } = source;
        let sql = "INSERT INTO sources (key, kind, code, title, expansion, stage, repository, pr, \
                   commit_id, path, symbol, url, licence, notice, may_copy)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
        self.insert(
            sql,
            params![
                key, kind, code, title, expansion, stage, repository, pr, commit, path, symbol,
                url, licence, notice, may_copy
            ],
        )
    }

    /// `marks` are those by which a copy of its code is known.
    pub fn mark_read(&self, source: &Source, marks: &[u32]) -> Result<()> {
        let marks = Vec::from_iter(marks.iter().flat_map(|mark| mark.to_le_bytes()));
        let sql = "UPDATE sources SET read_at = coalesce(read_at, ?), hypothesis = ?, gain = ?, \
                   note = ?, marks = ? WHERE id = ?";
        self.write(
            sql,
            (
                now(),
                &source.hypothesis,
                source.gain,
                &source.note,
                marks,
                source.id,
            ),
        )
    }

    /// It stays on record as unread, and its expansion goes on without it.
    pub fn pass_over(&self, source: u32, why: &str) -> Result<()> {
        self.write("UPDATE sources SET note = ? WHERE id = ?", (why, source))
    }

    pub(crate) fn add_ideas(&self, attempt: u32, ideas: &[Idea]) -> Result<()> {
        let add = |idea: &Idea| {
            self.write(
                "INSERT INTO ideas VALUES (?, ?, ?, ?)",
                (attempt, idea.source, json(&idea.files)?, &idea.delta),
            )
        };
        ideas.iter().try_for_each(add)
    }
}

impl Ledger {
    pub fn expansions(&self) -> Result<Vec<Expansion>> {
        self.expansions_where("true")
    }

    /// Of those that are read, and not only listed.
    pub fn last_expansion(&self) -> Result<Option<Expansion>> {
        Ok(self
            .expansions_where(
                "number = (SELECT max(number) FROM expansions WHERE NOT only_listed)",
            )?
            .pop())
    }

    fn expansions_where(&self, condition: &str) -> Result<Vec<Expansion>> {
        let read =
            "SELECT count(*) FROM sources WHERE expansion = number AND code AND read_at NOT NULL";
        self.rows(
            &format!(
                "SELECT *, ({read}) AS read FROM expansions WHERE {condition} ORDER BY number"
            ),
            [],
            |row| {
                Ok(Expansion {
                    expansion: row.get("number")?,
                    after_round: row.get("after_round")?,
                    wanted: row.get("wanted")?,
                    read: row.get("read")?,
                    only_listed: row.get("only_listed")?,
                    closed_at: row.get("closed_at")?,
                    shortfall: row.get("shortfall")?,
                })
            },
        )
    }

    /// In the order of reading.
    pub fn sources(&self) -> Result<Vec<Source>> {
        self.sources_where("true", [])
    }

    pub fn sources_of(&self, expansion: u32) -> Result<Vec<Source>> {
        self.sources_where("expansion = ?", [expansion])
    }

    /// The row of a key that has been read, or else that a proposer has cited.
    pub fn source(&self, key: &str) -> Result<Option<Source>> {
        let rows = self.sources_where(
            "key = ? COLLATE NOCASE AND (read_at NOT NULL OR expansion IS NULL)",
            [key],
        )?;
        Ok(rows.into_iter().max_by_key(|source| source.read))
    }

    pub fn keys_read(&self) -> Result<Vec<String>> {
        self.rows(
            "SELECT key FROM sources WHERE read_at NOT NULL",
            [],
            |row| row.get(0),
        )
    }

    /// Each source whose code has been read, by its key, with its marks.
    pub fn marks(&self) -> Result<Vec<(String, Vec<u32>)>> {
        self.rows(
            "SELECT key, marks FROM sources WHERE length(marks) > 0 ORDER BY id",
            [],
            |row| {
                Ok((
                    row.get(0)?,
                    row.get_ref(1)?
                        .as_blob()?
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(u32::from_le_bytes)
                        .collect(),
                ))
            },
        )
    }

    /// Each with its attempt.
    pub fn ideas(&self) -> Result<Vec<(u32, Idea)>> {
        self.rows(
            "SELECT attempt, source, files, delta FROM ideas ORDER BY attempt, source",
            [],
            |row| {
                Ok((
                    row.get(0)?,
                    Idea {
                        source: row.get(1)?,
                        files: crate::ledger::json(row, 2)?,
                        delta: row.get(3)?,
                    },
                ))
            },
        )
    }

    fn sources_where(&self, condition: &str, params: impl Params) -> Result<Vec<Source>> {
        self.rows(
            &format!(
                "SELECT *, read_at NOT NULL AS read FROM sources WHERE {condition} ORDER BY id"
            ),
            params,
            |row| {
                Ok(Source {
                    id: row.get("id")?,
                    key: row.get("key")?,
                    kind: row.get("kind")?,
                    code: row.get("code")?,
                    title: row.get("title")?,
                    expansion: row.get("expansion")?,
                    stage: row.get("stage")?,
                    read: row.get("read")?,
                    repository: row.get("repository")?,
                    pr: row.get("pr")?,
                    commit: row.get("commit_id")?,
                    path: row.get("path")?,
                    symbol: row.get("symbol")?,
                    url: row.get("url")?,
                    licence: row.get("licence")?,
                    notice: row.get("notice")?,
                    may_copy: row.get("may_copy")?,
                    hypothesis: row.get("hypothesis")?,
                    gain: row.get("gain")?,
                    note: row.get("note")?,
                })
            },
        )
    }
}
