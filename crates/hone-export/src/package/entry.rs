//! The Python package's `__init__.py`.

use hone_core::{Result, text};

use super::Subject;
use super::rules::{IMPORTS, Rules};

pub fn source(subject: &Subject) -> Result<String> {
    let mut rules = String::new();
    for signature in &subject.signatures {
        rules += &Rules {
            signature,
            target: subject.order.task.target,
        }
        .source(&subject.parts)?;
    }
    let names = common_names(subject);
    Ok(format!(
        include_str!("../../templates/package/entry.py.in"),
        imports = IMPORTS,
        function = subject.function,
        parameters = String::from_iter(names.iter().map(|name| format!("{name}, "))),
        named = String::from_iter(names.iter().map(|name| format!("\"{name}\": {name}, "))),
        rules = rules,
        all_rules = text::join(
            subject
                .signatures
                .iter()
                .map(|signature| format!("_rules{}", signature.suffix)),
            ", "
        ),
    ))
}

/// A call of the function, with its parameters' names.
pub fn call(subject: &Subject) -> String {
    format!("{}({})", subject.function, common_names(subject).join(", "))
}

/// The arguments that every signature has. Any others are passed by keyword.
fn common_names(subject: &Subject) -> Vec<String> {
    let target = subject.order.task.target;
    let all = Vec::from_iter(
        subject
            .signatures
            .iter()
            .map(|signature| Rules { signature, target }.names()),
    );
    all[0]
        .iter()
        .filter(|name| all.iter().all(|names| names.contains(name)))
        .cloned()
        .collect()
}
