//! Whether the kernel's `nn.Module` can stand in for the user's. The guard gives it the user's
//! tensors by name, and keeps no other state between the two.

use std::collections::BTreeSet;

use hone_core::{Error, Result};
use hone_syntax::python::{Method, SimpleStatement, Statement};

/// `old` and `new` are the statements that the user's entry and the kernel's need.
pub fn check(old: &[&Statement], new: &[&Statement]) -> Result<()> {
    let before = module_methods(old);
    let after = module_methods(new);
    for (whose, methods) in [("your", &before), ("the kernel's", &after)] {
        let mut targets = run_by_forward(methods)
            .into_iter()
            .flat_map(|it| &it.targets);
        if let Some(target) = targets.find(|target| target.starts_with("self.")) {
            return Err(Error::input(format!(
                "{whose} module sets `{target}` during a call, which a guard cannot keep"
            )));
        }
    }
    let is_new = |line: &SimpleStatement| {
        let mut known = before.iter().flat_map(|method| &method.body);
        !known.any(|known| known.tokens == line.tokens)
    };
    let constructors = after.iter().filter(|method| method.name == "__init__");
    for line in constructors.flat_map(|method| &method.body) {
        if line.tokens.iter().any(|it| handles_tensors(it))
            && line.tokens[0] != "def"
            && is_new(line)
        {
            return Err(Error::input(format!(
                "the kernel's module builds `{}` otherwise than yours, so it cannot take your \
                 weights",
                line.tokens[0]
            )));
        }
    }
    Ok(())
}

/// Whether a dotted name may create a tensor or read a weight.
fn handles_tensors(name: &str) -> bool {
    let creators = ["torch.", "nn.", "self.register_"];
    let creates = creators.iter().any(|it| name.starts_with(it)) && !name.starts_with("torch.cuda");
    let attributes = [".weight", ".bias", ".data"];
    creates || attributes.iter().any(|it| name.contains(it))
}

/// The methods of the classes that have a `forward`.
fn module_methods<'a>(statements: &[&'a Statement<'a>]) -> Vec<&'a Method<'a>> {
    let modules = statements
        .iter()
        .filter(|it| it.method("forward").is_some());
    modules.flat_map(|class| &class.methods).collect()
}

/// The statements of `forward`, and of the methods that it calls, directly or not.
fn run_by_forward<'a>(methods: &[&'a Method<'a>]) -> Vec<&'a SimpleStatement<'a>> {
    let mut statements = Vec::new();
    let mut seen = BTreeSet::new();
    let mut pending = vec!["forward"];
    while let Some(name) = pending.pop() {
        if !seen.insert(name) {
            continue;
        }
        let named = methods.iter().filter(|method| method.name == name);
        for line in named.flat_map(|method| &method.body) {
            pending.extend(line.tokens.iter().filter_map(|it| it.strip_prefix("self.")));
            statements.push(line);
        }
    }
    statements
}
