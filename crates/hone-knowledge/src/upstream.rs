//! Fetching a diff or a file from GitHub, through a cache on disk.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use hone_core::{Context, Digest, Error, Result, text};
use reqwest::Url;

use crate::http;
use crate::key::GITHUB;

const MAX_BYTES: usize = 8 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Upstream {
    /// Set once GitHub is unreachable or refuses requests, after which it is not asked again.
    down: OnceLock<Error>,
    /// Tells the user of the first download.
    log: OnceLock<fn(&str)>,
    announced: OnceLock<()>,
}

impl Upstream {
    pub fn announce_with(&self, log: fn(&str)) {
        self.log.get_or_init(|| log);
    }

    /// Why GitHub cannot be asked, once that is known.
    pub fn offline(&self) -> Option<Error> {
        let server = http::server("GITHUB_SERVER_URL", GITHUB);
        server.err().or_else(|| self.down.get().cloned())
    }

    /// Only what `is_pinned` to a commit is cached, since anything else may change.
    pub async fn fetch(&self, path: &str, is_pinned: bool) -> Result<String> {
        let server = http::server("GITHUB_SERVER_URL", GITHUB)?;
        let address = server.join(path).doing("making an address")?;
        let cache_file = cache_file(&address).filter(|_| is_pinned);
        if let Some(file) = &cache_file
            && let Ok(text) = std::fs::read_to_string(file)
        {
            return Ok(text);
        }
        if let Some(error) = self.down.get() {
            return Err(error.clone());
        }
        let text = self.download(&server, address).await?;
        if let Some(file) = &cache_file {
            // It is only a cache.
            let _ = hone_fs::files::write_whole(file, &text);
        }
        Ok(text)
    }

    async fn download(&self, server: &Url, address: Url) -> Result<String> {
        let host = server.host_str().unwrap_or_default();
        if let Some(log) = self.log.get() {
            self.announced.get_or_init(|| {
                log(&format!(
                    "fetching code from {host}, since it is in no synced clone; HONE_OFFLINE=1 \
                     prevents this"
                ));
            });
        }
        let give_up = |why: String| {
            let error = Error::machine(format!("{host} {why}"));
            self.down.get_or_init(|| error).clone()
        };
        let unreached = |error| {
            let cause = hone_http::root_cause(&error);
            give_up(format!("cannot be reached: {cause}"))
        };
        let client = hone_http::builder(server)
            .timeout(TIMEOUT)
            .build()
            .map_err(unreached)?;
        let response = client.get(address).send().await.map_err(unreached)?;
        let content_type = response.headers().get("content-type");
        let is_html = content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let status = response.status().as_u16();
        if matches!(status, 403 | 429) {
            return Err(give_up(format!("refuses more requests ({status})")));
        }
        if status != 200 || is_html {
            return Err(Error::machine(format!(
                "{host} does not have it ({status})"
            )));
        }
        let body = http::body(response, MAX_BYTES + 1)
            .await
            .map_err(unreached)?;
        if body.len() > MAX_BYTES {
            let limit = text::size(MAX_BYTES as u64);
            return Err(Error::machine(format!("it is over {limit}")));
        }
        text::decode(&body)
    }
}

fn cache_file(address: &Url) -> Option<PathBuf> {
    let folder = hone_fs::folders::cache()?.join("upstream");
    Some(folder.join(Digest::of(&address.as_str()).as_str()))
}
