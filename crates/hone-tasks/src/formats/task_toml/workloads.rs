//! The `[sizes]` table and the list of `workloads`.

use hone_core::expr::SM_COUNT;
use hone_core::task::{DtypeSpec, SizeRange, Workload};
use hone_core::{Dtype, Expr, Precision, Result, Scope, Task, text};
use indexmap::IndexMap;

use super::args::Args;
use crate::toml_document::Node;

type Ranges = IndexMap<String, SizeRange>;

pub fn ranges(table: Node) -> Result<Ranges> {
    table
        .entries()?
        .into_iter()
        .map(|node| Ok((node.key.to_owned(), range(node)?)))
        .collect()
}

fn range(node: Node) -> Result<SizeRange> {
    let name = node.key;
    if !node.is_table() {
        return Err(node.mistake(
            format!("`{name}` is not a range"),
            "`[sizes]` holds ranges, such as `n = { min = 1, max = 8192 }`; values go in \
             `workloads`",
        ));
    }
    let fields = node.fields(&["min", "max", "multiple_of"])?;
    let integer = |field: Node| field.placed(field.expr()?.integer(&Scope::new()));
    let multiple_of = fields.read("multiple_of", integer)?.unwrap_or(1);
    let Some(max) = fields.read("max", integer)? else {
        return Err(node.mistake(
            format!("`{name}` has no `max`"),
            "add the largest size that is served",
        ));
    };
    let min = fields.read("min", integer)?.unwrap_or(multiple_of);
    if multiple_of < 1 || min < 0 || min > max {
        return Err(node.mistake(
            format!("the range of `{name}` is empty"),
            "keep 0 <= min <= max, and multiple_of >= 1",
        ));
    }
    Ok(SizeRange {
        min,
        max,
        multiple_of,
    })
}

pub fn read(
    list: Node,
    args: &Args,
    ranges: &Ranges,
    precision: Option<Precision>,
) -> Result<Vec<Workload>> {
    let items = list.items();
    if !(1..=Task::MAX_WORKLOADS).contains(&items.len()) {
        return Err(list.mistake(
            format!("there must be 1 to {} workloads", Task::MAX_WORKLOADS),
            "group similar sizes, and add up their weights",
        ));
    }
    let mut workloads: Vec<Workload> = Vec::new();
    for node in items {
        let workload = WorkloadKeys::read(node, args, ranges)?.into_workload(args, precision)?;
        if !args.is_empty() && !workload.has_outputs() {
            return Err(node.mistake("this workload's outputs are empty", "give sizes above zero"));
        }
        if workloads
            .iter()
            .any(|earlier| earlier.name == workload.name)
        {
            return Err(node.mistake(
                format!("the workload `{}` is given twice", workload.name),
                "keep one, and add up their weights",
            ));
        }
        if let Some(first) = workloads.first()
            && !floating_args(first).eq(floating_args(&workload))
        {
            return Err(node.mistake(
                "an argument is floating in one workload and an integer in another",
                "make two tasks",
            ));
        }
        workloads.push(workload);
    }
    let is_given = |size: &String| workloads.iter().any(|it| it.sizes.contains_key(size));
    if let Some(missing) = ranges.keys().find(|size| !is_given(size)) {
        return Err(list.mistake(
            format!("no workload gives `{missing}`, which `[sizes]` declares"),
            format!("add `{missing} = …`"),
        ));
    }
    Ok(workloads)
}

fn floating_args(workload: &Workload) -> impl Iterator<Item = bool> {
    workload.args.iter().map(|arg| arg.dtype.is_float())
}

/// What one item of `workloads` says.
#[derive(Default)]
struct WorkloadKeys {
    name: Option<String>,
    weight: Option<f64>,
    sizes: Scope,
    derived: IndexMap<String, Expr>,
    dtypes: IndexMap<String, Dtype>,
}

impl WorkloadKeys {
    fn read(node: Node, args: &Args, ranges: &Ranges) -> Result<Self> {
        let mut keys = Self::default();
        for entry in node.entries()? {
            match entry.key {
                "name" => keys.name = Some(entry.string()?),
                "weight" => keys.weight = Some(weight(entry)?),
                key if is_dtype_variable(key, args) => {
                    keys.dtypes.insert(key.to_owned(), entry.parse()?);
                }
                _ => keys.add_size(entry, args, ranges)?,
            }
        }
        // With `inputs`, a range applies to the workloads that give its size.
        if !args.is_empty()
            && let Some(missing) = ranges.keys().find(|size| !keys.sizes.contains_key(*size))
        {
            return Err(node.mistake(
                format!("this workload gives no `{missing}`, which `[sizes]` declares"),
                format!("add `{missing} = …`"),
            ));
        }
        Ok(keys)
    }

    /// A size may be an expression over those before it.
    fn add_size(&mut self, entry: Node, args: &Args, ranges: &Ranges) -> Result<()> {
        let name = entry.key;
        if !text::is_identifier(name) || name == SM_COUNT || name.starts_with("hone_") {
            return Err(entry.mistake(
                format!("`{name}` cannot name a size"),
                "use letters, digits and `_`; SMS and hone_* are taken",
            ));
        }
        if is_misspelt_weight(name, args) {
            return Err(entry.mistake(
                format!("no argument uses a size `{name}`"),
                "did you mean `weight`?",
            ));
        }
        let expr = entry.expr()?;
        let size = entry.placed(expr.integer(&self.sizes))?;
        if let Some(range) = ranges.get(name).filter(|range| !range.contains(size)) {
            return Err(entry.mistake(
                format!("{name} = {size} is outside its range, {range}"),
                "change it, or its line in `[sizes]`",
            ));
        }
        if !expr.names().is_empty() {
            self.derived.insert(name.to_owned(), expr);
        }
        self.sizes.insert(name.to_owned(), size);
        Ok(())
    }

    fn name(&self) -> String {
        let sizes = self
            .sizes
            .iter()
            .map(|(name, size)| format!("{name}={size}"));
        let dtypes = self.dtypes.values().map(ToString::to_string);
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| text::join(sizes.chain(dtypes), " "));
        if name.is_empty() {
            "default".into()
        } else {
            name
        }
    }

    fn into_workload(self, args: &Args, precision: Option<Precision>) -> Result<Workload> {
        let name = self.name();
        let weight = self.weight.unwrap_or(1.0);
        if args.is_empty() {
            let case = serde_json::json!(self.sizes);
            return Ok(Workload {
                derived: self.derived,
                ..Workload::scripted(name, weight, self.sizes, case)
            });
        }
        let args = args.resolve(&name, &self.sizes, &self.dtypes)?;
        Ok(Workload {
            name,
            weight,
            precision: precision.unwrap_or_else(|| Workload::default_precision(&args)),
            sizes: self.sizes,
            derived: self.derived,
            args,
            flops: None,
            scripted: None,
        })
    }
}

fn is_dtype_variable(key: &str, args: &Args) -> bool {
    args.params()
        .any(|param| matches!(&param.dtype, DtypeSpec::Variable(name) if name == key))
}

/// An unknown key is taken for a size, so a misspelt `weight` would be ignored without a message.
fn is_misspelt_weight(key: &str, args: &Args) -> bool {
    let is_near = text::nearest(key, ["weight"]).is_some() && key != "height";
    is_near && !args.params().any(|param| param.to_string().contains(key))
}

fn weight(node: Node) -> Result<f64> {
    let weight = node.placed(node.expr()?.real(&Scope::new()))?;
    if !(1e-12..=1e18).contains(&weight) {
        return Err(node.mistake(
            format!("a weight cannot be {weight}"),
            "it is how often the workload is called, a positive number",
        ));
    }
    Ok(weight)
}
