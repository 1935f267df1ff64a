//! Renders the Markdown templates of an export.

use hone_core::{Context, Result, text};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

const MAX_CELL_LENGTH: usize = 300;

pub fn render(template: &str, variables: &Value) -> Result<String> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .build()
        .doing("setting up templates")?;
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_syntax(syntax);
    engine
        .render_str(template, Serde(variables))
        .doing("writing the export")
}

/// Escapes text from a model or a task, so that it stays plain text in one cell of a table.
pub fn cell(text: &str) -> String {
    let mut escaped = String::new();
    for character in text::printable(&text::gist(text, MAX_CELL_LENGTH)).chars() {
        if "\\|<>[]`*@&".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_holds_no_markup() {
        assert_eq!(cell("a | <b> @c"), r"a \| \<b\> \@c");
        assert_eq!(cell("a\u{1b}[2J\nb"), "a\u{fffd}\\[2J");
    }
}
