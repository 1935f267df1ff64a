//! Workloads' sizes, from a flag or from a CSV file.

use std::path::Path;

use csv::StringRecord;
use hone_core::{Error, Result, Task, text};
use hone_fs::files;
use indexmap::IndexMap;

/// The file may be a log, with a row for each call.
const MAX_CSV_BYTES: u64 = 256 << 20;
const CSV_HINT: &str = "it needs a row of sizes' names, then rows of whole numbers";
const WEIGHT_NAMES: [&str; 3] = ["weight", "count", "calls"];

/// One workload: its sizes, and how often it is called.
#[derive(Clone, Debug, PartialEq)]
pub struct Sizes {
    pub values: IndexMap<String, u64>,
    pub weight: f64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            values: IndexMap::new(),
            weight: 1.0,
        }
    }
}

impl Sizes {
    fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut sizes = Self::default();
        for (name, value) in pairs {
            sizes.set(name.trim(), value.trim())?;
        }
        Ok(sizes)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let must_be = |wanted: &str| {
            let value = text::clip(value, 40);
            Error::input(format!("`{name}` is `{value}`, and must be {wanted}"))
        };
        if WEIGHT_NAMES.contains(&name.to_lowercase().as_str()) {
            self.weight = match value.parse::<f64>() {
                Ok(weight) if weight.is_finite() && weight > 0.0 => weight,
                _ => return Err(must_be("a positive number, with a point for decimals")),
            };
            return Ok(());
        }
        if !text::is_identifier(name) {
            let message = format!("`{}` cannot name a size", text::clip(name, 40));
            return Err(Error::input(message)
                .hint("use letters, digits and `_`, as the kernel's parameter does"));
        }
        // Spreadsheets write whole numbers as 4096.0.
        let digits = value.strip_suffix(".0").unwrap_or(value);
        let size = digits
            .parse()
            .map_err(|_| must_be("a whole number, without separators"))?;
        self.values.insert(name.to_owned(), size);
        Ok(())
    }
}

/// Reads `rows=16,cols=4096,weight=100`.
impl std::str::FromStr for Sizes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let pairs = text
            .split(',')
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Self::from_pairs(pairs)
    }
}

/// Reads a file with a column for each size, and perhaps one for the weight. Equal rows add up.
pub fn sizes_in_csv(path: &Path) -> Result<Vec<Sizes>> {
    let text = files::read_text(path, MAX_CSV_BYTES)?;
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(guess_delimiter(&text))
        .from_reader(text.as_bytes());
    let mut table = SizeTable::default();
    for row in reader.into_records() {
        let row = row.map_err(|error| Error::input(error).at(path.display()).hint(CSV_HINT))?;
        let line = row.position().map_or(0, |position| position.line());
        table
            .add(&row)
            .map_err(|error| error.at(format!("{}:{line}", path.display())))?;
    }
    if table.workloads.is_empty() {
        return Err(Error::input("it holds no sizes")
            .at(path.display())
            .hint(CSV_HINT));
    }
    Ok(table.workloads.into_values().collect())
}

/// Looks at the last row, since the first may be a title.
fn guess_delimiter(text: &str) -> u8 {
    let last_row = text
        .lines()
        .rfind(|line| line.contains(char::is_alphanumeric));
    let last_row = last_row.unwrap_or_default().as_bytes();
    b";\t|"
        .iter()
        .copied()
        .find(|delimiter| last_row.contains(delimiter))
        .unwrap_or(b',')
}

#[derive(Default)]
struct SizeTable {
    header: StringRecord,
    /// By their sizes.
    workloads: IndexMap<Vec<u64>, Sizes>,
}

impl SizeTable {
    fn add(&mut self, row: &StringRecord) -> Result<()> {
        if row.iter().all(str::is_empty) {
            return Ok(());
        }
        // The last row before the numbers is the header. Any above it are titles.
        let is_data = !self.header.is_empty() && row.iter().any(|cell| cell.parse::<f64>().is_ok());
        if self.workloads.is_empty() && !is_data {
            self.header = row.clone();
            return Ok(());
        }
        if row
            .iter()
            .skip(self.header.len())
            .any(|cell| !cell.is_empty())
        {
            return Err(Error::input("this row has more cells than the header")
                .hint("write numbers without separators"));
        }
        let cells = row.iter().chain(std::iter::repeat(""));
        let pairs = self
            .header
            .iter()
            .zip(cells)
            .filter(|(name, _)| !name.is_empty());
        let sizes = Sizes::from_pairs(pairs).map_err(|error| error.hint(CSV_HINT))?;
        self.workloads
            .entry(sizes.values.values().copied().collect())
            .and_modify(|same| same.weight += sizes.weight)
            .or_insert(sizes);
        if self.workloads.len() > Task::MAX_WORKLOADS {
            let message = format!("past the limit of {} workloads", Task::MAX_WORKLOADS);
            return Err(Error::input(message).hint("group similar sizes, and add up their weights"));
        }
        Ok(())
    }
}
