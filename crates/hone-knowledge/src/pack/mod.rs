//! Reading packs. The built-in pack and kernel-pilot's first have the routing layout. Its second is
//! a KernelWiki. Notes and lessons are loose pages.

pub mod blocks;
mod citations;
pub mod page;
mod routing;
pub mod storage;
pub mod tables;
pub mod walk;
mod wiki;

use std::path::Path;

use hone_core::{Error, Result};
use rayon::prelude::*;

pub use self::citations::Citation;
use self::page::Page;
pub use self::storage::Storage;
pub use self::wiki::{drop_boilerplate, plain_description};
use crate::vocabulary::Group;
use crate::{Entry, Kind, catalog};

#[derive(Clone, Debug)]
pub enum Layout {
    Routing,
    Wiki,
    /// Pages of one kind, whose keys begin with this.
    Loose(Kind, String),
}

#[derive(Clone, Debug)]
pub struct Pack {
    pub storage: Storage,
    pub layout: Layout,
}

/// What was read, and why anything was not.
#[derive(Default)]
pub struct Contents {
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

impl Pack {
    pub const BUILT_IN: Self = Self {
        storage: Storage::BuiltIn,
        layout: Layout::Routing,
    };

    /// `folder` is the pack's own, or the checkout that holds it as `knowledge/`.
    pub fn open(folder: &Path) -> Result<Self> {
        let unknown = |why: &str| {
            Error::input(format!("`{}` {why}", folder.display())).hint(
                "a pack holds `index.json`, or `sources/` or `wiki/`; for plain pages, use \
                 `--notes`",
            )
        };
        let folder = folder
            .canonicalize()
            .map_err(|error| unknown(&format!("cannot be opened: {error}")))?;
        let detect = |root: std::path::PathBuf| {
            let is_wiki = wiki::FOLDERS.iter().any(|inner| root.join(inner).is_dir());
            let layout = if root.join(catalog::FILE).is_file() {
                Layout::Routing
            } else if is_wiki {
                Layout::Wiki
            } else {
                return None;
            };
            Some(Self {
                storage: Storage::Folder(root),
                layout,
            })
        };
        [folder.clone(), folder.join("knowledge")]
            .into_iter()
            .find_map(detect)
            .ok_or_else(|| unknown("is no pack"))
    }

    pub fn loose(folder: &Path, kind: Kind) -> Self {
        let name = folder
            .file_name()
            .unwrap_or("notes".as_ref())
            .to_string_lossy()
            .into_owned();
        Self {
            storage: Storage::Folder(folder.into()),
            layout: Layout::Loose(kind, name),
        }
    }

    fn folders(&self) -> &'static [&'static str] {
        if matches!(self.layout, Layout::Wiki) {
            &wiki::FOLDERS
        } else {
            &[""]
        }
    }

    /// A hash that changes whenever a page or an index of the pack does. An empty folder's is 0.
    pub fn stamp(&self) -> Result<u64> {
        let counts = |name: &Path| {
            storage::is_page(name) || name.extension().is_some_and(|found| found == "json")
        };
        match self.layout {
            Layout::Routing => self.storage.stamp(self.folders(), counts),
            Layout::Wiki => {
                let watchlist = self
                    .storage
                    .stamp(&["data"], |name| Path::new(wiki::WATCHLIST).ends_with(name))?;
                Ok(self
                    .storage
                    .stamp(self.folders(), storage::is_page)?
                    .wrapping_add(watchlist))
            }
            Layout::Loose(..) => self.storage.stamp(self.folders(), storage::is_page),
        }
    }

    /// Every page, and why any could not be read.
    pub fn pages(&self) -> Result<(Vec<Page>, Vec<String>)> {
        let mut paths = self.storage.pages(self.folders())?;
        if matches!(self.layout, Layout::Routing) {
            paths.push(storage::SOURCE_CATALOG.into());
        }
        let read = |path: &String| {
            Ok::<_, Error>(
                self.storage
                    .read(path)?
                    .map(|text| Page::parse(path, &text)),
            )
        };
        let mut pages = Vec::new();
        let mut warnings = Vec::new();
        for page in paths.par_iter().map(read).collect::<Vec<_>>() {
            match page {
                Ok(page) => pages.extend(page),
                Err(error) => warnings.push(error.message),
            }
        }
        for page in &pages {
            if let Some(fault) = &page.fault {
                let place = self.storage.place(&page.path);
                warnings.push(format!(
                    "{place}: its front matter is read as text: {fault}"
                ));
            }
        }
        Ok((pages, warnings))
    }

    pub fn contents(&self) -> Result<Contents> {
        let (pages, warnings) = self.pages()?;
        let entries = match &self.layout {
            Layout::Routing => routing::entries(&self.storage, &pages)?,
            Layout::Wiki => wiki::entries(&self.storage, &pages),
            Layout::Loose(kind, name) => pages
                .iter()
                .map(|page| Entry {
                    key: format!("{name}/{}", page.path),
                    ..page.entry(*kind)
                })
                .collect(),
        };
        Ok(Contents {
            entries: entries.into_par_iter().map(Entry::labelled).collect(),
            warnings,
        })
    }

    /// The synonyms that this pack adds to the built-in ones.
    pub fn aliases(&self) -> Vec<Group> {
        if matches!(self.layout, Layout::Wiki) {
            wiki::aliases(&self.storage)
        } else {
            Vec::new()
        }
    }
}
