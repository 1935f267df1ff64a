//! Reading packs. Ours and kernel-pilot's first share the routing layout; its second is a
//! KernelWiki; notes have no layout.

mod citations;
pub mod page;
mod routing;
pub mod shelf;
pub mod tables;
pub mod walk;
mod wiki;

use std::path::Path;

use hone_core::{Error, Result};
use rayon::prelude::*;

pub use self::citations::Citation;
use self::page::Page;
pub use self::shelf::Shelf;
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
    pub shelf: Shelf,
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
        shelf: Shelf::BuiltIn,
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
            let layout = root
                .join(catalog::FILE)
                .is_file()
                .then_some(Layout::Routing)
                .or(is_wiki.then_some(Layout::Wiki));
            layout.map(|layout| Self {
                shelf: Shelf::Folder(root),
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
            shelf: Shelf::Folder(folder.into()),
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

    /// It changes whenever a page or an index of the pack does. An empty folder's is 0.
    pub fn stamp(&self) -> Result<u64> {
        let counts = |name: &Path| {
            shelf::is_page(name) || name.extension().is_some_and(|found| found == "json")
        };
        match self.layout {
            Layout::Routing => self.shelf.stamp(self.folders(), counts),
            Layout::Wiki => {
                let watchlist = self
                    .shelf
                    .stamp(&["data"], |name| Path::new(wiki::WATCHLIST).ends_with(name))?;
                Ok(self
                    .shelf
                    .stamp(self.folders(), shelf::is_page)?
                    .wrapping_add(watchlist))
            }
            Layout::Loose(..) => self.shelf.stamp(self.folders(), shelf::is_page),
        }
    }

    /// Every page, and why any could not be read.
    pub fn pages(&self) -> Result<(Vec<Page>, Vec<String>)> {
        let mut paths = self.shelf.pages(self.folders())?;
        paths.extend(matches!(self.layout, Layout::Routing).then(|| shelf::SOURCE_CATALOG.into()));
        let read = |path: &String| {
            Ok::<_, Error>(self.shelf.read(path)?.map(|text| Page::parse(path, &text)))
        };
        let (mut pages, mut warnings) = (Vec::new(), Vec::new());
        for page in paths.par_iter().map(read).collect::<Vec<_>>() {
            match page {
                Ok(page) => pages.extend(page),
                Err(error) => warnings.push(error.message),
            }
        }
        let faulty = pages
            .iter()
            .filter_map(|page| Some((self.shelf.place(&page.path), page.fault.as_ref()?)));
        warnings.extend(
            faulty.map(|(place, fault)| {
                format!("{place}: its front matter is read as text: {fault}")
            }),
        );
        Ok((pages, warnings))
    }

    pub fn contents(&self) -> Result<Contents> {
        let (pages, warnings) = self.pages()?;
        let entries = match &self.layout {
            Layout::Routing => routing::entries(&self.shelf, &pages)?,
            Layout::Wiki => wiki::entries(&self.shelf, &pages),
            Layout::Loose(kind, name) => pages
                .iter()
                .map(|page| Entry {
                    key: format!("{name}/{}", page.path),
                    ..page.entry(*kind)
                })
                .collect(),
        };
        let entries = entries.into_par_iter().map(Entry::labelled);
        let divide = |entry: Entry| {
            if entry.kind.is_code() {
                vec![entry]
            } else {
                page::divided(entry)
            }
        };
        Ok(Contents {
            entries: entries.flat_map_iter(divide).collect(),
            warnings,
        })
    }

    /// Those that it brings, beyond ours.
    pub fn aliases(&self) -> Vec<Group> {
        if matches!(self.layout, Layout::Wiki) {
            wiki::aliases(&self.shelf)
        } else {
            Vec::new()
        }
    }
}
