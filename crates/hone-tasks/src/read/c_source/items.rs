//! A file's top level, cut into directives, declarations and functions.

use hone_core::text;

use super::tokens;

/// Words that may stand where a declared name does, and declare nothing.
const NOT_NAMES: &str = "__align__ __attribute__ __cluster_dims__ __launch_bounds__ alignas bool \
                         char class const decltype double enum final float int long noexcept \
                         short sizeof static_assert struct union unsigned void";

pub struct Item<'a> {
    pub text: &'a str,
    /// Its tokens, without line ends.
    pub words: Vec<&'a str>,
    /// For a function that has a body, the places among `words` of its name and of its parameters'
    /// brackets.
    function: Option<[usize; 3]>,
}

/// The braces of a namespace or an `extern "C"` are items of their own, so that what they hold is
/// at the top level.
pub fn items(source: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    let mut tokens = tokens(source).peekable();
    while let Some(first) = tokens.find(|token| token.as_str() != "\n") {
        let mut item = Item {
            text: "",
            words: Vec::new(),
            function: None,
        };
        let mut depth = 0usize;
        let mut end = first.end();
        let mut next = Some(first);
        while let Some(token) = next {
            let word = token.as_str();
            let is_last = match word {
                _ if first.as_str() == "#" => word == "\n",
                // A directive amid a declaration stays with its fellows: what stands before it is
                // mostly an attribute.
                "\n" => {
                    depth == 0
                        && tokens.peek().is_some_and(|next| next.as_str() == "#")
                        && item.has_closed_brackets()
                }
                "{" if depth == 0 && item.opens_scope() => true,
                "{" => {
                    if depth == 0 {
                        item.function = function_in(&item.words);
                    }
                    depth += 1;
                    false
                }
                "}" => {
                    let closes_scope = depth == 0;
                    depth = depth.saturating_sub(1);
                    let has_more = tokens.peek().is_some_and(|after| after.as_str() == ";");
                    closes_scope || (depth == 0 && item.function.is_some() && !has_more)
                }
                _ => word == ";" && depth == 0,
            };
            if word != "\n" {
                item.words.push(word);
                end = token.end();
            }
            next = if is_last { None } else { tokens.next() };
        }
        items.push(Item {
            text: &source[first.start()..end],
            ..item
        });
    }
    items
}

/// The functions called `name`, or if the top level has none, the classes' members of that name.
pub fn definitions<'a>(source: &'a str, name: &str) -> Vec<Item<'a>> {
    let is_it = |item: &Item| item.function_name() == Some(name);
    let (found, others): (Vec<_>, Vec<_>) = items(source).into_iter().partition(is_it);
    if !found.is_empty() {
        return found;
    }
    let classes = others
        .into_iter()
        .filter(|item| item.function.is_none() && item.words.contains(&name));
    classes
        .filter_map(|class| class.text.split_once('{'))
        .flat_map(|(_, body)| items(body))
        .filter(is_it)
        .collect()
}

/// Where the name and the parameters are, if a body follows `head`.
fn function_in(head: &[&str]) -> Option<[usize; 3]> {
    let close = head.iter().rposition(|word| *word == ")")?;
    let ends_well = head
        .get(close + 1)
        .is_none_or(|word| ["const", "noexcept", "->"].contains(word));
    if !ends_well || head[0] == "typedef" {
        return None;
    }
    let mut depth = 0;
    let open = head[..=close].iter().rposition(|word| {
        depth += i32::from(*word == ")") - i32::from(*word == "(");
        depth == 0
    })?;
    let before = &head[..open];
    // A specialization has its template arguments between the two.
    let after_name = if before.last() == Some(&">") {
        before.iter().rposition(|word| *word == "<")?
    } else {
        open
    };
    Some([after_name.checked_sub(1)?, open, close])
}

impl<'a> Item<'a> {
    pub fn function_name(&self) -> Option<&'a str> {
        self.function.map(|[name, ..]| self.words[name])
    }

    /// What stands before a function's name, and what between its brackets.
    pub fn head_and_parameters(&self) -> Option<(String, String)> {
        let [name, open, close] = self.function?;
        Some((
            self.words[..name].join(" "),
            self.words[open + 1..close].join(" "),
        ))
    }

    fn has_closed_brackets(&self) -> bool {
        let count = |bracket| self.words.iter().filter(|word| **word == bracket).count();
        count("(") == count(")")
    }

    fn opens_scope(&self) -> bool {
        matches!(
            self.words[..],
            ["namespace", ..] | ["inline", "namespace", ..] | ["extern", "\"C\"" | "\"C++\""]
        )
    }

    pub fn is_scope_brace(&self) -> bool {
        self.words[0] == "}" || (self.words[0] != "#" && self.words.last() == Some(&"{"))
    }

    /// The names by which other code may use it, and perhaps a few more.
    pub fn declared(&self) -> Vec<&'a str> {
        match self.words[..] {
            ["#", "define" | "undef", name, ..] => return vec![name],
            ["#", ..] => return Vec::new(),
            _ => {}
        }
        if let Some(name) = self.function_name() {
            return vec![name];
        }
        let declares_at_depth = i32::from(self.words.iter().take(2).any(|word| *word == "enum"));
        let is_typedef = self.words[0] == "typedef";
        let mut names = Vec::new();
        let mut depth = 0;
        let mut in_initializer = false;
        for pair in self.words.windows(2) {
            let (word, next) = (pair[0], pair[1]);
            match word {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" => depth -= 1,
                "=" if depth == 0 => in_initializer = true,
                "," | ">" if depth == 0 => in_initializer = false,
                _ if !text::is_identifier(word)
                    || NOT_NAMES.split_whitespace().any(|known| known == word) => {}
                _ if in_initializer => {}
                _ if depth <= declares_at_depth && "(=;,[{:}".contains(next) => names.push(word),
                // As in `typedef float (*name)(float)`.
                _ if is_typedef && depth == 1 && next == ")" => names.push(word),
                _ => {}
            }
        }
        names
    }
}
