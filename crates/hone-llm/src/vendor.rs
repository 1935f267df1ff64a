//! A company that serves models, and which servers are its own.

use reqwest::Url;

#[derive(Debug, PartialEq, Eq)]
pub struct Vendor {
    /// The value of `--agent`, and the prefix of a proposer's name in the ledger.
    pub name: &'static str,
    /// The line that `--help` shows beside the name.
    pub description: &'static str,
    pub base_url: &'static str,
    /// Whether subdomains of `base_url`, such as `eu.api.openai.com`, serve the same models.
    pub has_regional_hosts: bool,
    /// The environment variable that replaces `base_url`.
    pub base_url_variable: &'static str,
    /// The environment variables that may hold the key, in order of preference.
    pub key_variables: &'static [&'static str],
    pub default_model: &'static str,
    /// How the names of this vendor's models begin.
    pub model_prefix: &'static str,
}

impl Vendor {
    pub fn is_hosted_at(&self, base_url: &str) -> bool {
        is_same_host(base_url, self.base_url)
    }

    /// Whether the default model goes by its own name at that server. At Azure, for example, a
    /// model has its deployment's name.
    pub fn has_default_model_at(&self, base_url: &str) -> bool {
        self.is_hosted_at(base_url) || self.is_regional_host(base_url)
    }

    pub(crate) fn is_regional_host(&self, base_url: &str) -> bool {
        self.has_regional_hosts && self.is_subdomain(base_url)
    }

    /// Whether the vendor's usual key is meant for that server. Exporting `OPENAI_BASE_URL` beside
    /// `OPENAI_API_KEY` says that it is.
    pub fn key_belongs_to(&self, base_url: &str) -> bool {
        let origin = |url: &str| Url::parse(url).ok().map(|url| url.origin());
        let exported = self.exported_base_url().as_deref().and_then(origin);
        self.is_hosted_at(base_url)
            || self.is_subdomain(base_url)
            || (exported.is_some() && exported == origin(base_url))
    }

    pub(crate) fn exported_base_url(&self) -> Option<String> {
        let url = std::env::var(self.base_url_variable).ok()?;
        (!url.is_empty()).then_some(url)
    }

    fn is_subdomain(&self, base_url: &str) -> bool {
        host(self.base_url).is_some_and(|own| host_ends_with(base_url, &format!(".{own}")))
    }
}

pub fn is_same_host(one: &str, other: &str) -> bool {
    host(one) == host(other)
}

pub fn host_ends_with(url: &str, suffix: &str) -> bool {
    host(url).is_some_and(|host| host.ends_with(suffix))
}

fn host(url: &str) -> Option<String> {
    Some(Url::parse(url).ok()?.host_str()?.to_owned())
}
