//! GitHub's API: the descriptions of merged pull requests, and those that are open.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hone_core::{Context, Error, Result};
use reqwest::header::HeaderMap;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::store::{Header, Mined};
use crate::mine::{KernelFilter, ListedFile};
use crate::pack::plain_description;
use crate::{Entry, Key, Kind, http};

/// If a rate limit lifts later than this, the work is left for the next sync.
const LONGEST_WAIT: Duration = Duration::from_secs(65);
const MAX_TRIES: u32 = 4;
const MAX_PAGE_BYTES: usize = 64 << 20;
const MAX_PAGES: usize = 5000;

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
        header: &Header,
        mined: &mut Mined,
        tell: &dyn Fn(&str),
    ) -> Result<()> {
        tell("reading descriptions");
        self.descriptions(header, mined, tell).await?;
        tell("reading open pull requests");
        self.open(&header.repository, mined, tell).await
    }

    fn address(&self, repository: &str, rest: &str) -> String {
        format!("{}repos/{repository}/pulls{rest}per_page=100", self.server)
    }

    async fn descriptions(
        &self,
        header: &Header,
        mined: &mut Mined,
        tell: &dyn Fn(&str),
    ) -> Result<()> {
        let selected =
            HashSet::<String>::from_iter(mined.changes.iter().map(|change| change.key.clone()));
        let query = "?state=closed&sort=updated&direction=desc&";
        let first = self.address(&header.repository, query);
        let progress = &mut mined.github;
        let (mut address, mut newest) = progress
            .unfinished
            .clone()
            .unwrap_or((first, String::new()));
        for _ in 0..MAX_PAGES {
            let (pulls, next): (Vec<Pull>, _) = self.page(&address, tell).await?;
            for pull in &pulls {
                newest = newest.max(pull.updated_at.clone());
                let key = Key::Pull(header.repository.clone(), pull.number);
                // One that the clone does not have yet may be selected later.
                let is_newer = pull
                    .merged_at
                    .as_ref()
                    .is_some_and(|merged| *merged >= header.head_date);
                if !is_newer && !selected.contains(&key.to_string()) {
                    continue;
                }
                let description = plain_description(pull.body.as_deref().unwrap_or_default());
                if !description.is_empty() {
                    progress.descriptions.insert(pull.number, description);
                }
            }
            let has_caught_up = pulls
                .iter()
                .any(|pull| pull.updated_at < progress.done_until);
            let Some(next) = next.filter(|_| !has_caught_up) else {
                break;
            };
            progress.unfinished = Some((next.clone(), newest.clone()));
            address = next;
        }
        progress.done_until = newest.max(progress.done_until.clone());
        progress.unfinished = None;
        Ok(())
    }

    async fn open(&self, repository: &str, mined: &mut Mined, tell: &dyn Fn(&str)) -> Result<()> {
        let pulls: Vec<Pull> = self
            .pages(self.address(repository, "?state=open&"), tell)
            .await?;
        let numbers = HashSet::<u32>::from_iter(pulls.iter().map(|pull| pull.number));
        let key = |number| Key::Pull(repository.into(), number);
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
            let text = plain_description(&body.unwrap_or_default());
            let date = Some(format!("{updated_at:.10}"));
            let entry =
                KernelFilter::new(repository).change(&key(number), Kind::OpenPr, &title, &files);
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
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        let mut next = Some(first);
        while let Some(address) = next {
            if seen.len() >= MAX_PAGES || !seen.insert(address.clone()) {
                break;
            }
            let (items, following) = self.page::<T>(&address, tell).await?;
            all.extend(items);
            next = following;
        }
        Ok(all)
    }

    /// Returns one page's items, and the next page's address.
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
            let mut request = self
                .client
                .get(address.clone())
                .header("accept", "application/vnd.github+json");
            if let Some(token) = &self.token {
                request = request.bearer_auth(token);
            }
            let response = request.send().await.map_err(unreached)?;
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            let wait = match status {
                200 => {
                    let body = http::body(response, MAX_PAGE_BYTES)
                        .await
                        .map_err(unreached)?;
                    let items = serde_json::from_slice(&body)
                        .map_err(|error| failed(format!("sent what cannot be read: {error}")))?;
                    return Ok((items, next_page(&headers)));
                }
                401 => {
                    return Err(Error::input("GitHub refuses the token").hint("check GITHUB_TOKEN"));
                }
                403 | 429 => {
                    rate_limit_wait(&headers).or((status == 429).then_some(Duration::from_secs(60)))
                }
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
fn rate_limit_wait(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str| {
        let value = headers.get(name)?.to_str().ok()?;
        value.trim().parse::<u32>().ok().map(u64::from)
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
