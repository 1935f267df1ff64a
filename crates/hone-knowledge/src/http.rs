//! Finding the server that knowledge is fetched from, and reading its answers within a limit.

use reqwest::{Response, Url};

/// The first `limit` bytes of a response.
pub(crate) async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() < limit) {
        bytes.extend_from_slice(&chunk);
    }
    bytes.truncate(limit);
    Ok(bytes)
}

/// The server that `variable` names, or else `default`, unless `HONE_OFFLINE` forbids the network.
pub(crate) fn server(variable: &str, default: &str) -> hone_core::Result<Url> {
    use hone_core::Error;
    let set = |variable| {
        std::env::var(variable)
            .ok()
            .filter(|value| !value.is_empty())
    };
    if set("HONE_OFFLINE").is_some_and(|value| value != "0") {
        return Err(
            Error::machine("HONE_OFFLINE is set").hint("unset it, or sync from local clones")
        );
    }
    let address = set(variable).unwrap_or_else(|| default.into());
    Url::parse(&format!("{}/", address.trim_end_matches('/'))).map_err(|_| {
        Error::input(format!("{variable} is not a URL")).hint(format!("write, say, {default}"))
    })
}
