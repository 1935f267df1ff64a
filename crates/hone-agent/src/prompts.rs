//! The prompts' templates. A user's own are frozen with the run's settings.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use hone_core::{Error, Result, text};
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
            ENGINE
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
        let rendered = match self.0.get(name) {
            Some(own) => ENGINE.render_named_str(name, own, Serde(context)),
            None => ENGINE
                .get_template(name)
                .and_then(|template| template.render(Serde(context))),
        };
        rendered.map_err(mistake)
    }
}

/// It holds the built-in templates, since compiling one takes longer than rendering it.
static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    let syntax = SyntaxConfig::builder().trim_blocks(true).build();
    engine.set_syntax(syntax.expect("the default delimiters are valid"));
    for (name, template) in Prompts::BUILT_IN {
        let added = engine.add_template(name, template);
        added.expect("the built-in templates are valid");
    }
    engine
});

fn mistake(error: minijinja::Error) -> Error {
    Error::input(format!("a prompt's template is faulty: {error}"))
        .hint("`hone prompts DIR` writes the built-in ones, which use every variable")
}
