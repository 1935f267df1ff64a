//! Workloads' sizes, from a flag or from a CSV file.

use std::path::Path;

use hone_core::{Error, Result, Task, files, text};
use indexmap::IndexMap;

/// It may be a log, with a row for each call.
const MAX_CSV_BYTES: u64 = 256 << 20;

/// One workload: its sizes, and how often it is called.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    pub values: IndexMap<String, u64>,
    pub weight: f64,
}

impl Sizes {
    fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut sizes = Self {
            values: IndexMap::new(),
            weight: 1.0,
        };
        for (name, value) in pairs.map(|(name, value)| (name.trim(), value.trim())) {
            let mistake = |wanted: &str| {
                Error::input(format!(
                    "`{name}` is `{}`, and must be {wanted}",
                    text::clip(value, 40)
                ))
            };
            if ["weight", "count", "calls"].contains(&name.to_lowercase().as_str()) {
                let weight = value
                    .parse()
                    .ok()
                    .filter(|weight: &f64| weight.is_finite() && *weight > 0.0);
                sizes.weight = weight
                    .ok_or_else(|| mistake("a positive number, with a point for decimals"))?;
            } else if !text::is_identifier(name) {
                return Err(
                    Error::input(format!("`{}` cannot name a size", text::clip(name, 40)))
                        .hint("use letters, digits and `_`, as the kernel's parameter does"),
                );
            } else {
                // Spreadsheets write whole numbers as 4096.0.
                let size = value.strip_suffix(".0").unwrap_or(value).parse().ok();
                sizes.values.insert(
                    name.to_owned(),
                    size.ok_or_else(|| mistake("a whole number, without separators"))?,
                );
            }
        }
        Ok(sizes)
    }
}

/// Reads `rows=16,cols=4096,weight=100`.
impl std::str::FromStr for Sizes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_pairs(
            text.split(',')
                .map(|pair| pair.split_once('=').unwrap_or((pair, ""))),
        )
    }
}

/// A column for each size, and perhaps one called `weight`, `count` or `calls`. Equal rows add up.
pub fn sizes_in_csv(path: &Path) -> Result<Vec<Sizes>> {
    let hint = "it needs a row of sizes' names, then rows of whole numbers";
    let text = files::read_text(path, MAX_CSV_BYTES)?;
    let is_filled = |line: &&str| line.contains(char::is_alphanumeric);
    let last = text.lines().rfind(is_filled).unwrap_or_default();
    let delimiter = [b';', b'\t', b'|']
        .into_iter()
        .find(|delimiter| last.as_bytes().contains(delimiter))
        .unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());

    let (mut names, mut all): (Vec<String>, IndexMap<Vec<u64>, Sizes>) = Default::default();
    for row in reader.into_records() {
        let row = row.map_err(|error| Error::input(error).at(path.display()).hint(hint))?;
        let place = format!(
            "{}:{}",
            path.display(),
            row.position().map_or(0, |position| position.line())
        );
        let filled = || row.iter().filter(|cell| !cell.is_empty());
        let is_data = !names.is_empty() && filled().any(|cell| cell.parse::<f64>().is_ok());
        if filled().next().is_none() {
            continue;
        } else if all.is_empty() && !is_data {
            // The last row before the numbers is the header; any above it are titles.
            names = row.iter().map(str::to_owned).collect();
            continue;
        }
        if row.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            return Err(Error::input("this row has more cells than the header")
                .at(place)
                .hint("write numbers without separators"));
        }
        let cells = names
            .iter()
            .map(String::as_str)
            .zip(row.iter().chain(std::iter::repeat("")))
            .filter(|(name, _)| !name.is_empty());
        let sizes = Sizes::from_pairs(cells).map_err(|error| error.at(&place).hint(hint))?;
        all.entry(sizes.values.values().copied().collect())
            .and_modify(|same| same.weight += sizes.weight)
            .or_insert(sizes);
        if all.len() > Task::MAX_WORKLOADS {
            return Err(Error::input(format!(
                "past the limit of {} workloads",
                Task::MAX_WORKLOADS
            ))
            .at(place)
            .hint("group similar sizes, and add up their weights"));
        }
    }
    if all.is_empty() {
        return Err(Error::input("it holds no sizes")
            .at(path.display())
            .hint(hint));
    }
    Ok(all.into_values().collect())
}
