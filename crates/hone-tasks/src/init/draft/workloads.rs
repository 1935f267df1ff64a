//! A draft's `sizes` and `workloads`.

use hone_core::expr::SM_COUNT;
use hone_core::task::SizeRange;
use hone_core::{Result, text};
use indexmap::{IndexMap, IndexSet};

use super::param::DraftParam;
use crate::init::hint::{ArgHint, RangeHint};
use crate::init::sizes::Sizes;

type SizeNames<'a> = IndexSet<&'a str>;

/// Returns the sizes that every workload must give.
pub fn size_names<'a>(params: &'a [DraftParam], hints: &'a [ArgHint]) -> SizeNames<'a> {
    let in_params = params
        .iter()
        .filter(|param| param.is_size())
        .map(|param| &param.declared.name);
    let in_hints = hints
        .iter()
        .flat_map(ArgHint::names)
        .filter(|name| *name != SM_COUNT);
    in_params.chain(in_hints).map(String::as_str).collect()
}

pub fn lines(needed: &SizeNames, ranges: &[RangeHint], workloads: &[Sizes]) -> Result<String> {
    let ranges: IndexMap<&str, SizeRange> = ranges
        .iter()
        .map(|hint| (as_needed(&hint.name, needed), hint.range))
        .collect();
    let mut toml = String::new();
    for (name, range) in &ranges {
        let SizeRange {
            min,
            max,
            multiple_of,
        } = range;
        toml += &format!(
            "sizes.{name} = {{ min = {min}, max = {max}, multiple_of = {multiple_of} }}\n"
        );
    }
    let blank = [Sizes::default()];
    toml += "workloads = [\n";
    for workload in if workloads.is_empty() {
        &blank
    } else {
        workloads
    } {
        toml += &workload_line(workload, needed, &ranges)?;
    }
    Ok(toml + "]\n")
}

fn workload_line(
    workload: &Sizes,
    needed: &SizeNames,
    ranges: &IndexMap<&str, SizeRange>,
) -> Result<String> {
    let mut values: IndexMap<&str, String> = IndexMap::new();
    for (name, size) in &workload.values {
        values.insert(as_needed(name, needed), size.to_string());
    }
    for name in needed {
        values.entry(name).or_insert_with(|| "\"?\"".into());
    }
    if let Some(unknown) = ranges.keys().find(|name| !values.contains_key(*name)) {
        return Err(text::unknown("size", unknown, values.keys()));
    }
    let sizes = values
        .iter()
        .map(|(name, value)| format!("{name} = {value}, "));
    Ok(format!(
        "    {{ {}weight = {:?} }},\n",
        text::join(sizes, ""),
        workload.weight
    ))
}

/// Spells a size as the kernel does. A spreadsheet's headings are often in another case.
fn as_needed<'a>(name: &'a str, needed: &SizeNames<'a>) -> &'a str {
    if needed.contains(name) {
        return name;
    }
    let other_case = needed.iter().find(|known| known.eq_ignore_ascii_case(name));
    other_case.copied().unwrap_or(name)
}
