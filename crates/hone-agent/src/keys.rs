//! Which key goes to which server. A vendor's key goes to that vendor, unless the user names it for
//! another.

use hone_core::{Error, Result};
use hone_knowledge::http;
use reqwest::Url;

use crate::{Api, ModelSettings};

pub struct Key {
    pub variable: String,
    pub secret: String,
}

/// Whether the vendor's usual key is for this server. Whoever exports `OPENAI_BASE_URL` beside
/// `OPENAI_API_KEY` has said so.
pub fn is_own_service(api: Api, base_url: &str) -> bool {
    let Ok(url) = Url::parse(base_url) else {
        return false;
    };
    let vendor = if api == Api::Messages {
        "api.anthropic.com"
    } else {
        "api.openai.com"
    };
    let is_vendor = url
        .domain()
        .is_some_and(|host| host == vendor || host.ends_with(&format!(".{vendor}")));
    let exported = std::env::var(api.variable("BASE_URL"))
        .ok()
        .and_then(|exported| Url::parse(&exported).ok());
    is_vendor || exported.is_some_and(|exported| exported.origin() == url.origin())
}

/// The variables that may hold the key for a server, in order.
fn variables(api: Api, base_url: &str, named: Option<&str>) -> Vec<String> {
    match named {
        Some(named) => vec![named.to_owned()],
        None if !is_own_service(api, base_url) => Vec::new(),
        None if api == Api::Messages => vec![api.variable("API_KEY"), api.variable("AUTH_TOKEN")],
        None => vec![api.variable("API_KEY")],
    }
}

/// The key to send to a server, if there is one. `named` is the variable that the user has named
/// for it.
pub fn for_server(api: Api, base_url: &str, named: Option<&str>) -> Result<Option<Key>> {
    let url = crate::model::server(base_url)?;
    let read = |variable: String| {
        Some(Key {
            secret: std::env::var(&variable).ok()?.trim().to_owned(),
            variable,
        })
    };
    let key = variables(api, base_url, named)
        .into_iter()
        .filter_map(read)
        .find(|key| !key.secret.is_empty());
    match &key {
        Some(key) if !key.secret.chars().all(|letter| letter.is_ascii_graphic()) => {
            return Err(
                Error::input(format!("{} holds characters that no key has", key.variable))
                    .hint("paste it again"),
            );
        }
        Some(key) => http::check_private(&url, &key.variable)?,
        None if !url.username().is_empty() => http::check_private(&url, "the URL's credentials")?,
        None => {}
    }
    match named {
        Some(variable) if key.is_none() => Err(unset(variable)),
        _ => Ok(key),
    }
}

fn unset(variable: &str) -> Error {
    Error::input(format!("{variable} is not set"))
        .hint("set it, or name a server that needs no key with `--base-url`")
}

impl ModelSettings {
    /// Whether a key of the user's pays for its calls.
    pub fn uses_key(&self) -> bool {
        !variables(self.api, &self.base_url, self.key_variable.as_deref()).is_empty()
    }

    pub(crate) fn key(&self) -> Result<Option<Key>> {
        let key = for_server(self.api, &self.base_url, self.key_variable.as_deref())?;
        if key.is_none() && self.uses_key() && self.api.is_hosted_at(&self.base_url) {
            return Err(unset(&self.api.variable("API_KEY")));
        }
        Ok(key)
    }
}

/// What to do when a server turns a request away that carried `key`.
pub fn hint(key: Option<&Key>) -> String {
    match key {
        Some(key) => format!("check {}", key.variable),
        None => "no key was sent, since a vendor's key goes only to that vendor; name this \
                 server's with `--key-variable` (or `--reviewer-key-variable`, \
                 `--reader-key-variable`)"
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendors_key_is_for_its_own_hosts() {
        for url in ["https://api.openai.com/v1", "https://eu.api.openai.com/v1"] {
            assert_eq!(variables(Api::Responses, url, None), ["OPENAI_API_KEY"]);
            assert!(variables(Api::Messages, url, None).is_empty());
        }
        for url in [
            "https://api.openai.com.test/v1",
            "https://api.openai.com@other.test",
            "https://myapi.openai.com",
        ] {
            assert!(variables(Api::Chat, url, None).is_empty(), "{url}");
            assert_eq!(
                variables(Api::Chat, url, Some("OPENAI_API_KEY")),
                ["OPENAI_API_KEY"]
            );
        }
    }
}
