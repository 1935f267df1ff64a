//! The prompts' templates. A user's own are frozen with the run's settings.

use std::collections::BTreeMap;
use std::path::Path;

use hone_core::{Context, Error, Result, text};
use hone_fs::files;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const MAX_BYTES: u64 = 1 << 20;

/// The user's templates, by file name. Each replaces the built-in one of that name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prompts(BTreeMap<String, String>);

impl Prompts {
    pub const BUILT_IN: [(&str, &str); 5] = [
        ("system.md", include_str!("../prompts/system.md")),
        ("task.md", include_str!("../prompts/task.md")),
        ("brief.md", include_str!("../prompts/brief.md")),
        ("review.md", include_str!("../prompts/review.md")),
        ("read.md", include_str!("../prompts/read.md")),
    ];

    pub fn read(folder: &Path) -> Result<Self> {
        let mut own = BTreeMap::new();
        for (name, _) in Self::BUILT_IN
            .iter()
            .filter(|(name, _)| folder.join(name).is_file())
        {
            let path = folder.join(name);
            let template = files::read_text(&path, MAX_BYTES)?;
            engine()?
                .template_from_named_str(&path.display().to_string(), &template)
                .map_err(mistake)?;
            own.insert((*name).to_owned(), template);
        }
        if own.is_empty() {
            let names = text::join(Self::BUILT_IN.map(|(name, _)| name), ", ");
            return Err(
                Error::input(format!("`{}` holds none of {names}", folder.display()))
                    .hint("`hone prompts DIR` writes them, for you to edit"),
            );
        }
        Ok(Self(own))
    }

    pub(crate) fn render(&self, name: &str, context: &Value) -> Result<String> {
        let built_in = Self::BUILT_IN
            .iter()
            .find(|(known, _)| *known == name)
            .map_or("", |(_, template)| template);
        engine()?
            .render_named_str(
                name,
                self.0.get(name).map_or(built_in, String::as_str),
                Serde(context),
            )
            .map_err(mistake)
    }
}

fn engine() -> Result<Environment<'static>> {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_syntax(
        SyntaxConfig::builder()
            .trim_blocks(true)
            .build()
            .doing("setting up templates")?,
    );
    Ok(engine)
}

fn mistake(error: minijinja::Error) -> Error {
    Error::input(format!("a prompt's template is faulty: {error}"))
        .hint("`hone prompts DIR` writes the built-in ones, which use every variable")
}
