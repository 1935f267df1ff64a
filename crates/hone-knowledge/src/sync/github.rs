//! GitHub's API: the descriptions of merged pull requests, and those that are open.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hone_core::{Context, Error, Result};
use reqwest::header::HeaderMap;
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::store::{Heading, Mined};
use crate::mine::{ListedFile, Sieve};
use crate::pack::plain_description;
use crate::{Entry, Key, Kind, http};

/// For a limit that lifts later, the work is left for the next sync.
const LONGEST_WAIT: Duration = Duration::from_secs(65);
const MAX_TRIES: u32 = 4;
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_PAGES: usize = 5000;

/// What has been read, so that the next sync goes on from there.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub descriptions: BTreeMap<u32, String>,
    /// Every closed one that was last updated before this has been read.
    done_until: String,
    /// Of a pass that was cut short: its next page, and the time that it began from.
    unfinished: Option<(String, String)>,
    /// When each open one whose files have been looked at was last updated.
    pub looked_at: BTreeMap<u32, String>,
}

#[derive(Deserialize)]
struct Pull {
    number: u32,
    title: String,
    body: Option<String>,
    updated_at: String,
    merged_at: Option<String>,
}

pub struct GitHub {
    client: Client,
    server: Url,
    token: Option<String>,
}

impl GitHub {
    pub fn token() -> Option<String> {
        let mut set = ["GITHUB_TOKEN", "GH_TOKEN"]
            .into_iter()
            .filter_map(|variable| std::env::var(variable).ok());
        set.find(|token| !token.trim().is_empty())
            .map(|token| token.trim().to_owned())
    }

    pub fn new() -> Result<Self> {
        let server = http::server("GITHUB_API_URL", "https://api.github.com")?;
        let client = hone_http::builder(&server)
            .timeout(Duration::from_secs(120))
            .build()
            .doing("setting up HTTP")?;
        let token = Self::token();
        if token.is_some() {
            hone_http::check_private(&server, "GitHub's token")?;
        }
        Ok(Self {
            client,
            server,
            token,
        })
    }

    /// After an error, `mined` holds all that was read before it.
    pub(super) async fn refresh(
        &self,
        heading: &Heading,
        mined: &mut Mined,
        tell: &dyn Fn(&str),
    ) -> Result<()> {
        tell("reading descriptions");
        self.descriptions(heading, mined, tell).await?;
        tell("reading open pull requests");
        self.open(&heading.repository, mined, tell).await
    }

    fn address(&self, repository: &str, rest: &str) -> String {
        format!("{}repos/{repository}/pulls{rest}per_page=100", self.server)
    }

    async fn descriptions(
        &self,
        heading: &Heading,
        mined: &mut Mined,
        tell: &dyn Fn(&str),
    ) -> Result<()> {
        let selected =
            HashSet::<String>::from_iter(mined.changes.iter().map(|change| change.key.clone()));
        let (first, progress) = (
            self.address(
                &heading.repository,
                "?state=closed&sort=updated&direction=desc&",
            ),
            &mut mined.github,
        );
        let (mut address, mut newest) = progress
            .unfinished
            .clone()
            .unwrap_or((first, String::new()));
        for _ in 0..MAX_PAGES {
            let (pulls, next): (Vec<Pull>, _) = self.page(&address, tell).await?;
            for Pull {
                number,
                body,
                updated_at,
                merged_at,
                ..
            } in &pulls
            {
                newest = newest.max(updated_at.clone());
                // One that the clone does not have yet may be selected later.
                let is_selected =
                    selected.contains(&Key::Pull(heading.repository.clone(), *number).to_string());
                let is_wanted = is_selected
                    || merged_at
                        .as_ref()
                        .is_some_and(|merged| *merged >= heading.head_date);
                let description = body
                    .as_deref()
                    .filter(|_| is_wanted)
                    .map(plain_description)
                    .filter(|text| !text.is_empty());
                progress
                    .descriptions
                    .extend(description.map(|description| (*number, description)));
            }
            let Some(next) = next.filter(|_| {
                pulls
                    .iter()
                    .all(|pull| pull.updated_at >= progress.done_until)
            }) else {
                break;
            };
            (progress.unfinished, address) = (Some((next.clone(), newest.clone())), next);
        }
        (progress.done_until, progress.unfinished) =
            (newest.max(progress.done_until.clone()), None);
        Ok(())
    }

    async fn open(&self, repository: &str, mined: &mut Mined, tell: &dyn Fn(&str)) -> Result<()> {
        let pulls: Vec<Pull> = self
            .pages(self.address(repository, "?state=open&"), tell)
            .await?;
        let (numbers, key) = (
            HashSet::<u32>::from_iter(pulls.iter().map(|pull| pull.number)),
            |number| Key::Pull(repository.into(), number),
        );
        mined.open.retain(
            |open| matches!(open.parsed_key(), Key::Pull(_, number) if numbers.contains(&number)),
        );
        mined
            .github
            .looked_at
            .retain(|number, _| numbers.contains(number));
        for Pull {
            number,
            title,
            body,
            updated_at,
            ..
        } in pulls
        {
            if mined.github.looked_at.get(&number) == Some(&updated_at) {
                continue;
            }
            let files: Vec<ListedFile> = self
                .pages(self.address(repository, &format!("/{number}/files?")), tell)
                .await?;
            let files = Vec::from_iter(files.into_iter().map(Into::into));
            let (text, date) = (
                plain_description(&body.unwrap_or_default()),
                Some(format!("{updated_at:.10}")),
            );
            let entry = Sieve::new(repository).change(&key(number), Kind::OpenPr, &files);
            mined.open.retain(|open| open.parsed_key() != key(number));
            mined.open.extend(entry.map(|entry| Entry {
                title,
                text,
                date,
                ..entry
            }));
            mined.github.looked_at.insert(number, updated_at);
        }
        Ok(())
    }

    async fn pages<T: DeserializeOwned>(
        &self,
        first: String,
        tell: &dyn Fn(&str),
    ) -> Result<Vec<T>> {
        let (mut all, mut next, mut seen) = (Vec::new(), Some(first), HashSet::new());
        while let Some(address) =
            next.filter(|address| seen.len() < MAX_PAGES && seen.insert(address.clone()))
        {
            let items: Vec<T>;
            (items, next) = self.page(&address, tell).await?;
            all.extend(items);
        }
        Ok(all)
    }

    /// With the next page's address.
    async fn page<T: DeserializeOwned>(
        &self,
        address: &str,
        tell: &dyn Fn(&str),
    ) -> Result<(Vec<T>, Option<String>)> {
        let failed = |why: String| {
            Error::machine(format!("GitHub's API {why}"))
                .hint("what was read is kept; sync again to go on")
        };
        // The token goes to no other server.
        let address = Url::parse(address)
            .ok()
            .filter(|address| address.origin() == self.server.origin());
        let address = address.ok_or_else(|| failed("points to another server".into()))?;
        let unreached = |error| {
            failed(format!(
                "cannot be reached: {}",
                hone_http::root_cause(&error)
            ))
        };
        for tries in 1.. {
            let request = self
                .client
                .get(address.clone())
                .header("accept", "application/vnd.github+json");
            let request = self
                .token
                .iter()
                .fold(request, |request, token| request.bearer_auth(token));
            let response = request.send().await.map_err(unreached)?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            let wait = match status {
                200 => {
                    let items = serde_json::from_slice(
                        &http::body(response, MAX_PAGE_BYTES)
                            .await
                            .map_err(unreached)?,
                    );
                    return Ok((
                        items.map_err(|error| {
                            failed(format!("sent what cannot be read: {error}"))
                        })?,
                        next_page(&headers),
                    ));
                }
                401 => {
                    return Err(Error::input("GitHub refuses the token").hint("check GITHUB_TOKEN"));
                }
                403 | 429 => limit(&headers).or((status == 429).then_some(Duration::from_secs(60))),
                500.. => Some(Duration::from_millis(500 << tries)),
                _ => None,
            };
            match wait {
                Some(wait) if wait > LONGEST_WAIT => {
                    let more = if self.token.is_none() {
                        "; GITHUB_TOKEN raises it"
                    } else {
                        ""
                    };
                    return Err(failed(format!(
                        "has reached its rate limit, which lifts in {} minutes{more}",
                        wait.as_secs().div_ceil(60)
                    )));
                }
                Some(wait) if tries < MAX_TRIES => {
                    tell(&format!(
                        "GitHub answered {status}; waiting {} s",
                        wait.as_secs()
                    ));
                    tokio::time::sleep(wait).await;
                }
                _ => return Err(failed(format!("answered {status} for {}", address.path()))),
            }
        }
        unreachable!("the tries run out first")
    }
}

/// How long a rate limit asks us to wait, if one does.
fn limit(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| {
        headers
            .get(name)?
            .to_str()
            .ok()?
            .trim()
            .parse::<u32>()
            .ok()
            .map(u64::from)
    };
    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    let until_reset = reset.map(|reset| {
        (UNIX_EPOCH + Duration::from_secs(reset + 1))
            .duration_since(SystemTime::now())
            .unwrap_or_default()
    });
    number("retry-after")
        .map(Duration::from_secs)
        .or(until_reset)
}

fn next_page(headers: &HeaderMap) -> Option<String> {
    let next = headers
        .get("link")?
        .to_str()
        .ok()?
        .split(',')
        .find(|link| link.contains(r#"rel="next""#))?;
    Some(next.split_once('<')?.1.split_once('>')?.0.into())
}
