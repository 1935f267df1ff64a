//! Research: its expansions, the sources that were read, and what each attempt took from them.

use hone_core::Result;
use rusqlite::{Params, params};
use serde::Serialize;

use crate::database::{json, now, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

/// One batch of sources that is read for new ideas.
#[derive(Clone, Debug, Serialize)]
pub struct Expansion {
    pub expansion: u32,
    /// The last round before it.
    pub after_round: u32,
    /// How many code sources it was to read.
    pub wanted: u32,
    /// How many code sources it has read.
    pub read: u32,
    /// It is a list for a person, since no model took part.
    pub only_listed: bool,
    pub closed_at: Option<String>,
    /// Why it read fewer than it wanted, and how to get more.
    pub shortfall: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Source {
    #[serde(skip)]
    pub id: u32,
    /// Identifies the source, so that it is not read twice.
    pub key: String,
    pub kind: String,
    /// It is a diff or a source file, and not a page, or a write-up without its code.
    pub code: bool,
    pub title: String,
    /// `None` if a proposer looked it up or cited it.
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
    /// What its reader proposed. `gain` is the reader's prediction, and `note` the rest.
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
    /// How those files differ from the source.
    pub delta: Option<String>,
}

impl Run {
    /// Records an expansion, with the sources that it is to read, in order.
    pub fn open_expansion(
        &self,
        wanted: u32,
        only_listed: bool,
        sources: &[Source],
        shortfall: Option<&str>,
    ) -> Result<()> {
        let sql = "
            INSERT INTO expansions (after_round, wanted, only_listed, opened_at, closed_at,
                                    shortfall)
            VALUES ((SELECT coalesce(max(number), 0) FROM rounds), ?1, ?2, ?3, iif(?2, ?3, NULL), ?4)
            RETURNING number";
        self.db().transaction(|| {
            let row = (wanted, only_listed, now(), shortfall);
            let expansion = self.db().insert(sql, row)?;
            for source in sources {
                self.add_source(&Source {
                    expansion: Some(expansion),
                    ..source.clone()
                })?;
            }
            Ok(())
        })
    }

    /// If it has read less code than it wanted, and gives no reason yet, `otherwise` is the reason.
    pub fn close_expansion(&self, expansion: u32, otherwise: &str) -> Result<()> {
        let sql = "
            UPDATE expansions SET closed_at = ?2, shortfall = coalesce(shortfall, iif(
                wanted > (SELECT count(*) FROM sources
                          WHERE expansion = ?1 AND code AND read_at NOT NULL),
                ?3, NULL))
            WHERE number = ?1";
        self.db().write(sql, (expansion, now(), otherwise))
    }

    /// Records a source as unread, and returns its id.
    pub fn add_source(&self, source: &Source) -> Result<u32> {
        let sql = "
            INSERT INTO sources (key, kind, code, title, expansion, stage, repository, pr,
                                 commit_id, path, symbol, url, licence, notice, may_copy)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id";
        let row = params![
            source.key,
            source.kind,
            source.code,
            source.title,
            source.expansion,
            source.stage,
            source.repository,
            source.pr,
            source.commit,
            source.path,
            source.symbol,
            source.url,
            source.licence,
            source.notice,
            source.may_copy
        ];
        self.db().insert(sql, row)
    }

    /// `marks` are the fingerprints by which a copy of its code is recognised, and those of the
    /// hunks that were shown. The title is stored again, since it says if a part was left out.
    pub fn mark_read(&self, source: &Source, marks: &[u32]) -> Result<()> {
        let marks = Vec::from_iter(marks.iter().flat_map(|mark| mark.to_le_bytes()));
        let sql = "
            UPDATE sources
            SET read_at = coalesce(read_at, ?), title = ?, hypothesis = ?, gain = ?, note = ?,
                marks = ?
            WHERE id = ?";
        let row = (
            now(),
            &source.title,
            &source.hypothesis,
            source.gain,
            &source.note,
            marks,
            source.id,
        );
        self.db().write(sql, row)
    }

    /// Leaves a source unread, with the reason. Its expansion goes on without it.
    pub fn pass_over(&self, source: u32, why: &str) -> Result<()> {
        let sql = "UPDATE sources SET note = ? WHERE id = ?";
        self.db().write(sql, (why, source))
    }

    pub(super) fn add_ideas(&self, attempt: u32, ideas: &[Idea]) -> Result<()> {
        let sql = "INSERT INTO ideas VALUES (?, ?, ?, ?)";
        for idea in ideas {
            let row = (attempt, idea.source, to_json(&idea.files)?, &idea.delta);
            self.db().write(sql, row)?;
        }
        Ok(())
    }
}

impl Ledger {
    pub fn expansions(&self) -> Result<Vec<Expansion>> {
        self.expansions_where("true")
    }

    /// The latest expansion that was to be read, and not only listed.
    pub fn last_expansion(&self) -> Result<Option<Expansion>> {
        let condition = "number = (SELECT max(number) FROM expansions WHERE NOT only_listed)";
        Ok(self.expansions_where(condition)?.pop())
    }

    fn expansions_where(&self, condition: &str) -> Result<Vec<Expansion>> {
        let sql = format!(
            "SELECT *, (SELECT count(*) FROM sources
                        WHERE expansion = number AND code AND read_at NOT NULL) AS read
             FROM expansions WHERE {condition} ORDER BY number"
        );
        self.db.rows(&sql, [], |row| {
            Ok(Expansion {
                expansion: row.get("number")?,
                after_round: row.get("after_round")?,
                wanted: row.get("wanted")?,
                read: row.get("read")?,
                only_listed: row.get("only_listed")?,
                closed_at: row.get("closed_at")?,
                shortfall: row.get("shortfall")?,
            })
        })
    }

    /// Every source, in the order of reading.
    pub fn sources(&self) -> Result<Vec<Source>> {
        self.sources_where("true", [])
    }

    pub fn sources_of(&self, expansion: u32) -> Result<Vec<Source>> {
        self.sources_where("expansion = ?", [expansion])
    }

    /// The source with this key that has been read, or else one that a proposer has cited.
    pub fn source(&self, key: &str) -> Result<Option<Source>> {
        let condition = "key = ? COLLATE NOCASE AND (read_at NOT NULL OR expansion IS NULL)";
        let sources = self.sources_where(condition, [key])?;
        Ok(sources.into_iter().max_by_key(|source| source.read))
    }

    /// The key and the fingerprints of each source whose code has been read.
    pub fn marks(&self) -> Result<Vec<(String, Vec<u32>)>> {
        let sql = "SELECT key, marks FROM sources WHERE length(marks) > 0 ORDER BY id";
        self.db.rows(sql, [], |row| {
            let (words, _) = row.get_ref(1)?.as_blob()?.as_chunks();
            let marks = words.iter().copied().map(u32::from_le_bytes).collect();
            Ok((row.get(0)?, marks))
        })
    }

    /// Every idea, with the number of the attempt that took it.
    pub fn ideas(&self) -> Result<Vec<(u32, Idea)>> {
        let sql = "SELECT attempt, source, files, delta FROM ideas ORDER BY attempt, source";
        self.db.rows(sql, [], |row| {
            let idea = Idea {
                source: row.get(1)?,
                files: json(row, 2)?,
                delta: row.get(3)?,
            };
            Ok((row.get(0)?, idea))
        })
    }

    fn sources_where(&self, condition: &str, params: impl Params) -> Result<Vec<Source>> {
        let sql = format!(
            "SELECT *, read_at NOT NULL AS read FROM sources WHERE {condition} ORDER BY id"
        );
        self.db.rows(&sql, params, |row| {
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
        })
    }
}
