//! Python as a list of top-level statements, with the names that each binds and uses. It takes any
//! word for a use, so it sees too many dependencies rather than too few.

use std::collections::BTreeSet;

use hone_core::dependency::tokens;
use hone_core::text;

use super::offset_in;

pub type Names<'a> = BTreeSet<&'a str>;

/// A logical line.
#[derive(Clone, PartialEq, Eq)]
pub struct Line<'a> {
    pub indent: usize,
    pub tokens: Vec<&'a str>,
}

pub struct Statement<'a> {
    /// With the blank lines and comments above it.
    pub text: &'a str,
    pub lines: Vec<Line<'a>>,
}

pub struct Module<'a> {
    pub source: &'a str,
    pub statements: Vec<Statement<'a>>,
}

impl<'a> Module<'a> {
    pub fn read(source: &'a str) -> Self {
        let mut statements: Vec<Statement> = Vec::new();
        let mut end = 0;
        for line in lines_of(source) {
            let is_decorated =
                |last: &Statement| last.lines.iter().all(|line| line.tokens[0] == "@");
            let goes_on =
                line.indent > 0 || ["else", "elif", "except", "finally"].contains(&line.tokens[0]);
            if statements
                .last()
                .is_none_or(|last| !goes_on && !is_decorated(last))
            {
                statements.push(Statement {
                    text: &source[end..end],
                    lines: Vec::new(),
                });
            }
            let last = line.tokens[line.tokens.len() - 1];
            end = offset_in(source, last) + last.len();
            end = source[end..]
                .find('\n')
                .map_or(source.len(), |at| end + at + 1);
            if let Some(statement) = statements.last_mut() {
                statement.text = &source[offset_in(source, statement.text)..end];
                statement.lines.push(line);
            }
        }
        Self { source, statements }
    }

    /// The last statement that binds `name`.
    pub fn binding(&self, name: &str) -> Option<&Statement<'a>> {
        self.statements
            .iter()
            .rfind(|statement| statement.binds().contains(name))
    }

    pub fn has(&self, other: &Statement) -> bool {
        self.statements
            .iter()
            .any(|statement| statement.lines == other.lines)
    }

    /// In their order, the statements for which `is_root` holds, and those that bind or alter what
    /// these use.
    pub fn reached_from(&self, is_root: impl Fn(&Statement) -> bool) -> Vec<&Statement<'a>> {
        let imported = Names::from_iter(
            self.statements
                .iter()
                .filter(|it| it.is_import())
                .flat_map(Statement::binds),
        );
        let affected = Vec::from_iter(self.statements.iter().map(|statement| {
            let mut names = statement.binds();
            names.extend(statement.alters().difference(&imported));
            names
        }));
        let mut is_reached = Vec::from_iter(self.statements.iter().map(is_root));
        let mut wanted = Vec::from_iter((0..is_reached.len()).filter(|place| is_reached[*place]));
        while let Some(place) = wanted.pop() {
            let used = self.statements[place].uses();
            for (other, names) in affected.iter().enumerate() {
                if !is_reached[other]
                    && !names.is_disjoint(&used)
                    && !self.statements[other].is_script()
                {
                    is_reached[other] = true;
                    wanted.push(other);
                }
            }
        }
        self.statements
            .iter()
            .zip(is_reached)
            .filter(|(_, is_reached)| *is_reached)
            .map(|(it, _)| it)
            .collect()
    }
}

impl<'a> Statement<'a> {
    /// Its first line that is no decorator.
    pub fn head(&self) -> &[&'a str] {
        &self
            .lines
            .iter()
            .find(|line| line.tokens[0] != "@")
            .unwrap_or(&self.lines[0])
            .tokens
    }

    pub fn is_import(&self) -> bool {
        matches!(self.head()[0], "import" | "from")
    }

    pub fn is_class(&self) -> bool {
        self.head()[0] == "class"
    }

    pub fn is_definition(&self) -> bool {
        matches!(self.head()[0], "def" | "class")
    }

    /// `if __name__ == "__main__":`
    pub fn is_script(&self) -> bool {
        self.head().starts_with(&["if", "__name__"])
    }

    pub fn is_docstring(&self) -> bool {
        matches!(self.head(), [text] | ["r" | "u", text] if text.starts_with(['"', '\'']))
    }

    pub fn binds(&self) -> Names<'a> {
        match self.head() {
            ["def" | "class", name, ..] => Names::from([*name]),
            _ if self.is_script() => Names::new(),
            _ => self.lines.iter().flat_map(Line::binds).collect(),
        }
    }

    /// `table` of `table[0] = 1`, of `table.append(1)`, and of a decorator `@table.register`.
    fn alters(&self) -> Names<'a> {
        let altered = |line: &Line<'a>| match line.tokens[..] {
            ["@", name, ..] => name.split_once('.').map(|(owner, _)| owner),
            _ if self.is_definition() => None,
            [name, "[", ..] => name.split('.').next(),
            [name, ..] => name.split_once('.').map(|(owner, _)| owner),
            [] => None,
        };
        self.lines.iter().filter_map(altered).collect()
    }

    /// Words in strings count, since an f-string or an annotation may name things.
    pub fn uses(&self) -> Names<'a> {
        if self.is_import() {
            return Names::new();
        }
        let is_docstring =
            |line: &&Line| matches!(line.tokens[..], [text] if text.starts_with(['"', '\'']));
        let tokens = self
            .lines
            .iter()
            .filter(|line| !is_docstring(line))
            .flat_map(|line| &line.tokens);
        let named = |token: &&'a str| match token.starts_with(['"', '\'']) {
            true => Vec::from_iter(text::names_in(token)),
            false => Vec::from_iter(token.split('.').next()),
        };
        tokens.flat_map(named).collect()
    }

    /// A class's lines, each with the name of the method that it is in.
    pub fn method_lines(&self) -> Vec<(&'a str, &Line<'a>)> {
        let indent = self
            .lines
            .iter()
            .map(|line| line.indent)
            .find(|indent| *indent > 0);
        let mut method = "";
        let mut found = Vec::new();
        for line in &self.lines {
            if Some(line.indent) == indent {
                method = if let ["def", name, ..] = line.tokens[..] {
                    name
                } else {
                    ""
                };
            }
            found.push((method, line));
        }
        found
    }

    /// Of a function, or of a class's `forward`.
    pub fn parameters(&self) -> Option<Vec<Parameter<'a>>> {
        let tokens = match self.head() {
            ["def", ..] => self.head(),
            ["class", ..] => {
                &self
                    .method_lines()
                    .into_iter()
                    .find(|(method, _)| *method == "forward")?
                    .1
                    .tokens
            }
            _ => return None,
        };
        let inside = outside_brackets(tokens.get(3..)?);
        let parameters = inside
            .split(|token| *token == ",")
            .filter(|tokens| !tokens.is_empty());
        Some(
            parameters
                .map(|tokens| Parameter {
                    name: tokens[0],
                    has_default: tokens.contains(&"="),
                })
                .collect(),
        )
    }
}

pub struct Parameter<'a> {
    /// `*` or `/` for those that are no plain parameters.
    pub name: &'a str,
    pub has_default: bool,
}

impl<'a> Line<'a> {
    fn binds(&self) -> Vec<&'a str> {
        match self.tokens[..] {
            ["def" | "class" | "for", name, ..] => vec![name],
            ["import" | "from", ..] => {
                let names = self
                    .tokens
                    .split(|token| *token == "import")
                    .nth(1)
                    .unwrap_or_default();
                let bound = |item: &[&'a str]| {
                    item.iter()
                        .rfind(|token| !["(", ")"].contains(token))?
                        .split('.')
                        .next()
                };
                names
                    .split(|token| *token == ",")
                    .filter_map(bound)
                    .collect()
            }
            _ => self
                .targets()
                .into_iter()
                .filter(|target| text::is_identifier(target))
                .collect(),
        }
    }

    /// What it assigns to, such as `rows` or `self.cache`.
    pub fn targets(&self) -> Vec<&'a str> {
        let outer = outside_brackets(&self.tokens);
        let is_assignment = |place: &usize| {
            outer[*place] == "="
                && outer.get(place + 1) != Some(&"=")
                && !["=", "!", "<", ">"].contains(&outer[place - 1])
        };
        let Some(last) = (1..outer.len()).rfind(is_assignment) else {
            return Vec::new();
        };
        let annotation = outer[..last]
            .iter()
            .position(|token| *token == ":")
            .filter(|place| *place == 1);
        outer[..annotation.unwrap_or(last)].to_vec()
    }
}

/// Up to a bracket that closes one from before them.
fn outside_brackets<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let mut depth = 0;
    let mut outer = Vec::new();
    for token in tokens {
        match *token {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" if depth == 0 => break,
            ")" | "]" | "}" => depth -= 1,
            _ if depth == 0 => outer.push(*token),
            _ => {}
        }
    }
    outer
}

fn lines_of(source: &str) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    let mut line: Vec<&str> = Vec::new();
    let mut depth = 0;
    for token in tokens::of(source, true)
        .into_iter()
        .map(|token| token.text)
        .chain(["\n"])
    {
        depth += i32::from(["(", "[", "{"].contains(&token))
            - i32::from([")", "]", "}"].contains(&token));
        if token != "\n" {
            line.push(token);
        } else if depth <= 0 && !line.is_empty() {
            let before = &source[..offset_in(source, line[0])];
            let indent = before.len() - before.rfind('\n').map_or(0, |at| at + 1);
            lines.push(Line {
                indent,
                tokens: std::mem::take(&mut line),
            });
        }
    }
    lines
}

/// Where a file's opening comments, its docstring and its first imports end.
pub fn header_end(source: &str) -> usize {
    let module = Module::read(source);
    let header = module
        .statements
        .iter()
        .take_while(|statement| statement.is_import() || statement.is_docstring());
    match (header.last(), module.statements.first()) {
        (Some(last), _) => offset_in(source, last.text) + last.text.len(),
        (None, Some(first)) => offset_in(source, first.lines[0].tokens[0]),
        (None, None) => source.len(),
    }
}
