//! C, C++ and CUDA as a list of top-level items, with the names that each defines and uses. It is
//! no compiler: it takes any word for a use, so it sees too many dependencies rather than too few.

use std::collections::BTreeSet;

use hone_core::dependency::tokens;
use hone_core::{Error, Files, Result, text};

use super::{offset_in, split_path};

/// Words whose brackets hold no parameters.
const ATTRIBUTES: [&str; 8] = [
    "__launch_bounds__",
    "__cluster_dims__",
    "__maxnreg__",
    "__attribute__",
    "__align__",
    "alignas",
    "__declspec",
    "decltype",
];
const RESTRICTS: [&str; 3] = ["restrict", "__restrict", "__restrict__"];

pub type Names<'a> = BTreeSet<&'a str>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    Declaration,
    Macro,
    Include,
    Pragma,
    /// `#if`, or the start of a namespace or of `extern "C"`.
    Open,
    /// `#else` or `#elif`.
    Branch,
    Close,
}

pub struct Item<'a> {
    pub file: &'a str,
    /// With the comments above it.
    pub text: &'a str,
    pub tokens: Vec<&'a str>,
    pub kind: Kind,
    pub names: Vec<&'a str>,
    /// The tokens of the conditions and namespaces that it stands within.
    pub context: Vec<&'a str>,
}

/// A main file, with its own headers' items in place of their `#include`s.
pub struct Unit<'a> {
    pub items: Vec<Item<'a>>,
}

pub struct Parameter<'a> {
    pub name: &'a str,
    /// Without `restrict`, and with an array as a pointer.
    pub kind: Vec<&'a str>,
    pub default: Vec<&'a str>,
}

impl<'a> Unit<'a> {
    pub fn read(files: &'a Files, main: &str) -> Result<Self> {
        let mut unit = Self { items: Vec::new() };
        unit.add(files, main, &mut Vec::new())?;
        // `extern "C" {` opens within one condition and closes within another.
        let mut conditions: Vec<Vec<&str>> = Vec::new();
        let mut scopes = Vec::new();
        for item in &mut unit.items {
            item.context = [conditions.concat(), scopes.concat()].concat();
            let open = if item.tokens[0] == "#" {
                &mut conditions
            } else {
                &mut scopes
            };
            match item.kind {
                Kind::Open => open.push(item.tokens.clone()),
                Kind::Branch => open
                    .last_mut()
                    .ok_or_else(|| unreadable(item.file))?
                    .extend(&item.tokens),
                Kind::Close => drop(open.pop().ok_or_else(|| unreadable(item.file))?),
                _ => {}
            }
        }
        Ok(unit)
    }

    fn add(&mut self, files: &'a Files, path: &str, seen: &mut Vec<&'a str>) -> Result<()> {
        let Some((path, source)) = files
            .get_key_value(path)
            .filter(|(path, _)| !seen.contains(&path.as_str()))
        else {
            return Ok(());
        };
        seen.push(path);
        let mut items = items_of(path, source).ok_or_else(|| unreadable(path))?;
        if has_include_guard(&items) {
            items.pop();
            items.drain(..2);
        }
        for item in items {
            match item.included().map(|header| resolved(path, header)) {
                Some(header) if files.contains_key(&header) => self.add(files, &header, seen)?,
                _ if item.tokens == ["#", "pragma", "once"] => {}
                _ => self.items.push(item),
            }
        }
        Ok(())
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Item<'a>> {
        self.items
            .iter()
            .filter(move |item| item.names.contains(&name))
    }

    pub fn names(&self) -> Names<'a> {
        self.items
            .iter()
            .flat_map(|item| item.names.iter().copied())
            .collect()
    }

    /// The one definition of a function.
    pub fn function(&self, name: &str) -> Result<&Item<'a>> {
        match Vec::from_iter(self.named(name).filter(|item| item.kind == Kind::Function))[..] {
            [only] => Ok(only),
            _ => Err(Error::input(format!("`{name}` is not one plain function"))),
        }
    }

    /// Whether both define `name` alike, comments and layout aside.
    pub fn agrees_on(&self, other: &Unit, name: &str) -> bool {
        let ours = Vec::from_iter(self.named(name).map(|item| (&item.tokens, &item.context)));
        ours == Vec::from_iter(other.named(name).map(|item| (&item.tokens, &item.context)))
    }

    /// The defined names among `roots`, and all that they lead to other than through `barrier`.
    pub fn reached_from<'r>(
        &self,
        roots: impl IntoIterator<Item = &'r str>,
        barrier: Option<&str>,
    ) -> Names<'a> {
        let defined = self.names();
        let mut wanted = Vec::from_iter(
            roots
                .into_iter()
                .filter_map(|name| defined.get(name).copied()),
        );
        let mut reached = Names::new();
        while let Some(name) = wanted.pop() {
            if Some(name) != barrier && reached.insert(name) {
                wanted.extend(
                    self.named(name)
                        .flat_map(Item::uses)
                        .filter(|used| defined.contains(used)),
                );
            }
        }
        reached
    }

    /// The tokens of a function and of all that it uses.
    pub fn code_of(&self, name: &str) -> Vec<&'a str> {
        let reached = self.reached_from([name], None);
        let items = self
            .items
            .iter()
            .filter(|item| item.names.iter().any(|name| reached.contains(name)));
        items.flat_map(|item| item.tokens.iter().copied()).collect()
    }
}

impl<'a> Item<'a> {
    pub fn uses(&self) -> impl Iterator<Item = &'a str> {
        self.tokens
            .iter()
            .chain(&self.context)
            .map(|token| first_name(token))
            .chain(self.names.iter().copied())
    }

    pub fn is_structure(&self) -> bool {
        matches!(self.kind, Kind::Open | Kind::Branch | Kind::Close)
    }

    /// The header that it includes in quotes.
    fn included(&self) -> Option<&'a str> {
        self.tokens
            .get(2)
            .filter(|_| self.kind == Kind::Include)?
            .strip_prefix('"')?
            .strip_suffix('"')
    }

    /// A function's tokens before its name, other than attributes and template parameters.
    pub fn specifiers(&self) -> Vec<&'a str> {
        let mut outer = outermost(&self.tokens);
        outer.truncate(
            outer
                .iter()
                .position(|place| self.tokens[*place] == "(")
                .unwrap_or(0)
                .saturating_sub(1),
        );
        outer.into_iter().map(|place| self.tokens[place]).collect()
    }

    pub fn parameters(&self) -> Vec<Parameter<'a>> {
        let open = outermost(&self.tokens)
            .into_iter()
            .find(|place| self.tokens[*place] == "(");
        open.map(|open| parameters(&self.tokens[open..]))
            .unwrap_or_default()
    }

    pub fn template_parameters(&self) -> Vec<Parameter<'a>> {
        if self.tokens[0] == "template" {
            parameters(&self.tokens[1..])
        } else {
            Vec::new()
        }
    }

    /// The brace that opens a function's body.
    pub fn opening_brace(&self) -> Option<&'a str> {
        outermost(&self.tokens)
            .into_iter()
            .map(|place| self.tokens[place])
            .find(|token| *token == "{")
    }
}

/// `tile` of `tile.rows`.
pub fn first_name(token: &str) -> &str {
    token.split('.').next().unwrap_or_default()
}

/// Where a file's licence, opening comment and include guard end.
pub fn header_end(source: &str) -> usize {
    let items = items_of("", source).unwrap_or_default();
    let guards = match items.first() {
        _ if has_include_guard(&items) => 2,
        Some(first) if first.tokens == ["#", "pragma", "once"] => 1,
        _ => 0,
    };
    let Some(first) = items.get(guards) else {
        return 0;
    };
    let start = offset_in(source, first.text);
    let above = &source[start..offset_in(source, first.tokens[0])];
    let line = above.rfind('\n').map_or(0, |at| at + 1);
    // The comment just above a function is the function's, if another stands apart from it.
    let is_outside_comments =
        |at: &usize| above[..*at].matches("/*").count() <= above[..*at].matches("*/").count();
    let gap = above
        .rfind("\n\n")
        .map(|at| at + 2)
        .filter(|_| first.tokens[0] != "#");
    start
        + gap
            .into_iter()
            .chain([line])
            .find(is_outside_comments)
            .unwrap_or(0)
}

/// The comments that open a file, if they hold a licence.
pub fn licence_of(source: &str) -> &str {
    let header = &source[..header_end(source)];
    let header = &header[..header
        .find("#pragma once")
        .or(header.find("#ifndef"))
        .unwrap_or(header.len())];
    if ["Copyright", "Licen", "SPDX"]
        .iter()
        .any(|word| header.contains(word))
    {
        header
    } else {
        ""
    }
}

fn unreadable(path: &str) -> Error {
    Error::input(format!(
        "the functions of `{path}` cannot be told apart, as its braces or conditions do not \
         balance"
    ))
}

fn resolved(from: &str, header: &str) -> String {
    let mut parts = Vec::new();
    for part in split_path(from).0.split('/').chain(header.split('/')) {
        match part {
            "" | "." => {}
            ".." if !parts.is_empty() => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn has_include_guard(items: &[Item]) -> bool {
    let [first, second, inner @ .., last] = items else {
        return false;
    };
    let mut depth = 0;
    let stays_open = inner
        .iter()
        .filter(|item| item.tokens[0] == "#")
        .all(|item| {
            depth += i32::from(item.kind == Kind::Open) - i32::from(item.kind == Kind::Close);
            depth >= 0
        });
    let is_opened = matches!(first.tokens[..], ["#", "ifndef", name] if second.names == [name]);
    is_opened && stays_open && last.tokens == ["#", "endif"] && !inner.is_empty()
}

fn items_of<'a>(file: &'a str, source: &'a str) -> Option<Vec<Item<'a>>> {
    let all = Vec::from_iter(
        tokens::of(source, false)
            .into_iter()
            .map(|token| token.text),
    );
    let mut rest = &all[..];
    let mut items = Vec::new();
    let mut start = 0;
    while let Some(first) = rest.iter().position(|token| *token != "\n") {
        let (length, kind) = extent(&rest[first..])?;
        let (own, after) = rest[first..].split_at(length);
        let last = after
            .first()
            .filter(|token| **token == "\n")
            .or(own.last())?;
        let end = offset_in(source, last) + last.len();
        let tokens = Vec::from_iter(own.iter().copied().filter(|token| *token != "\n"));
        let names = match kind {
            Kind::Macro => Vec::from_iter(tokens.get(2).copied()),
            Kind::Function | Kind::Declaration => declared_names(&tokens),
            _ => Vec::new(),
        };
        items.push(Item {
            file,
            text: &source[start..end],
            tokens,
            kind,
            names,
            context: Vec::new(),
        });
        start = end;
        rest = after;
    }
    Some(items)
}

/// How many tokens the first item has, and what it is.
fn extent(tokens: &[&str]) -> Option<(usize, Kind)> {
    let line_end = |from: usize| {
        tokens[from..]
            .iter()
            .position(|token| *token == "\n")
            .map_or(tokens.len(), |at| from + at)
    };
    if tokens[0] == "#" {
        let kind = match tokens.get(1).copied().unwrap_or_default() {
            "if" | "ifdef" | "ifndef" => Kind::Open,
            "else" | "elif" | "elifdef" | "elifndef" => Kind::Branch,
            "endif" => Kind::Close,
            "define" | "undef" => Kind::Macro,
            "include" => Kind::Include,
            _ => Kind::Pragma,
        };
        return Some((line_end(0), kind));
    }
    let mut kind = Kind::Declaration;
    let mut depth = 0;
    let mut place = 0;
    while let Some(token) = tokens.get(place) {
        match *token {
            "#" => place = line_end(place),
            "}" if place == 0 => return Some((1, Kind::Close)),
            "{" if depth == 0 => {
                let head = Vec::from_iter(
                    tokens[..place]
                        .iter()
                        .copied()
                        .filter(|token| *token != "\n"),
                );
                if matches!(
                    head[..],
                    ["namespace", ..] | ["inline", "namespace", ..] | ["extern", _]
                ) {
                    return Some((place + 1, Kind::Open));
                }
                if function_name(&head).is_some() {
                    kind = Kind::Function;
                }
                depth += 1;
            }
            "{" | "(" | "[" => depth += 1,
            "}" if depth == 1 && kind == Kind::Function => return Some((place + 1, kind)),
            "}" | ")" | "]" => depth -= 1,
            ";" if depth == 0 => return Some((place + 1, kind)),
            _ => {}
        }
        place += 1;
    }
    (depth == 0).then_some((tokens.len(), kind))
}

/// The places of the tokens outside all brackets, opening ones included, but for attributes and
/// template parameters.
fn outermost(tokens: &[&str]) -> Vec<usize> {
    let mut places = Vec::new();
    let mut place = 0;
    while let Some(token) = tokens.get(place) {
        if *token == "template" || ATTRIBUTES.contains(token) {
            place += 1 + bracketed(&tokens[place + 1..]);
        } else {
            places.push(place);
            place += if ["(", "[", "{"].contains(token) {
                bracketed(&tokens[place..])
            } else {
                1
            };
        }
    }
    places
}

/// How many tokens the brackets at the start span.
fn bracketed(tokens: &[&str]) -> usize {
    let pairs = [("(", ")"), ("[", "]"), ("{", "}"), ("<", ">")];
    let Some((open, close)) = pairs
        .into_iter()
        .find(|(open, _)| tokens.first() == Some(open))
    else {
        return 0;
    };
    let mut depth = 0;
    let closes = |token: &&str| {
        depth += i32::from(*token == open) - i32::from(*token == close);
        depth == 0
    };
    tokens
        .iter()
        .position(closes)
        .map_or(tokens.len(), |place| place + 1)
}

/// A method that is defined outside its class goes by the class's name.
fn function_name<'a>(tokens: &[&'a str]) -> Option<&'a str> {
    let outer = Vec::from_iter(outermost(tokens).into_iter().map(|place| tokens[place]));
    if outer.contains(&"operator") {
        return Some("operator");
    }
    let first = outer
        .iter()
        .position(|token| ["(", "=", "{"].contains(token))
        .filter(|place| outer[*place] == "(")?;
    let mut before = &outer[..first];
    // A specialization's arguments.
    if before.last() == Some(&">") {
        before = &before[..before.iter().position(|token| *token == "<")?];
    }
    match before {
        [.., class, ":", ":", _] => Some(class),
        _ => before.last().copied(),
    }
}

fn declared_names<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    // A pointer to a function.
    if let Some(["(", "*", name, ")"]) = tokens
        .iter()
        .position(|token| *token == "(")
        .and_then(|at| tokens.get(at..at + 4))
    {
        return vec![name];
    }
    if matches!(
        tokens,
        ["using", "namespace", ..] | ["static_assert" | "_Static_assert", ..]
    ) {
        return Vec::new();
    }
    if let Some(name) = function_name(tokens) {
        return vec![name];
    }
    let outer = Vec::from_iter(outermost(tokens).into_iter().map(|place| tokens[place]));
    let mut names = Vec::new();
    let mut is_in_value = false;
    let mut angles = 0;
    for pair in outer.windows(2) {
        angles +=
            i32::from(pair[0] == "<" && !is_in_value) - i32::from(pair[0] == ">" && !is_in_value);
        is_in_value = pair[0] == "=" || (is_in_value && pair[0] != ",");
        if ["struct", "class", "union", "enum"].contains(&pair[0]) {
            names.push(pair[1]);
        } else if !is_in_value && angles == 0 && ["=", ",", ";", "[", "{"].contains(&pair[1]) {
            names.push(pair[0]);
        }
    }
    if outer.contains(&"enum") {
        names.extend(
            tokens
                .windows(2)
                .filter(|pair| ["{", ","].contains(&pair[0]))
                .map(|pair| pair[1]),
        );
    }
    names.retain(|name| {
        text::is_identifier(name) && !["class", "int", "unsigned", "char"].contains(name)
    });
    names
}

/// `tokens` start with the list's opening bracket.
fn parameters<'a>(tokens: &[&'a str]) -> Vec<Parameter<'a>> {
    let inside = tokens
        .get(1..bracketed(tokens).saturating_sub(1))
        .unwrap_or_default();
    let mut depth = 0;
    let is_separator = |token: &&str| {
        depth +=
            i32::from(["(", "<", "["].contains(token)) - i32::from([")", ">", "]"].contains(token));
        depth == 0 && *token == ","
    };
    let parameter = |tokens: &[&'a str]| {
        let mut sides = tokens.splitn(2, |token| *token == "=");
        let declared = sides.next()?;
        let array = declared.iter().position(|token| *token == "[");
        let (name, kind) = declared[..array.unwrap_or(declared.len())].split_last()?;
        let mut kind = Vec::from_iter(
            kind.iter()
                .copied()
                .filter(|token| !RESTRICTS.contains(token)),
        );
        kind.extend(array.map(|_| "*"));
        Some(Parameter {
            name,
            kind,
            default: sides.next().unwrap_or_default().to_vec(),
        })
    };
    inside
        .split(is_separator)
        .filter(|tokens| *tokens != ["void"])
        .filter_map(parameter)
        .collect()
}
